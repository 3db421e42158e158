"""`search`. Each namespace gives its own best items, from its directories, and fetches only the values it needs."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from langgraph.store.base import SearchItem, SearchOp

from langgraph_tigris._errors import DamagedObjectError
from langgraph_tigris._format import names
from langgraph_tigris._format.packs import Entry, Part
from langgraph_tigris._format.records import Typed
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both, gather
from langgraph_tigris._store import filters, log
from langgraph_tigris._store.keywords import Keywords
from langgraph_tigris._store.listing import WIDTH, ItemListing, Version, list_under, steadily
from langgraph_tigris._store.pack import Pack, recency
from langgraph_tigris._store.vectors import Index


class _Hit(NamedTuple):
    score: float | None
    version: Version
    listing: ItemListing
    namespace: tuple[str, ...]

    @property
    def rank(self) -> tuple[float, tuple[float, str]]:
        """An item with no vector comes after those that have one."""
        return -inf if self.score is None else self.score, recency(self.version.entry)


def fields_of(ctx: Context, namespace: tuple[str, ...], entry: Entry, value: Typed) -> dict[str, Any]:
    """The arguments of LangGraph's Item."""
    return {
        "namespace": namespace,
        "key": names.to_text(entry.key),
        "value": _load(ctx, entry, value),
        "created_at": datetime.fromtimestamp(entry.created_at, UTC),
        "updated_at": datetime.fromtimestamp(entry.updated_at, UTC),
    }


def _load(ctx: Context, entry: Entry, value: Typed) -> dict[str, Any]:
    if not isinstance(loaded := ctx.codec.loads(*value), dict):
        raise DamagedObjectError(f"The value of store item {names.to_text(entry.key)!r} is not a dict. Put it again.")
    return loaded


def _value_at(pack: Pack, position: int) -> dict[str, Any]:
    return _load(pack.ctx, pack.directory.entries[position], pack.value(position))


def fetch_values(versions: Iterable[Version], part: Part = Part.VALUES) -> Op[None]:
    by_pack = defaultdict(list)
    for version in versions:
        by_pack[version.pack].append(version.position)
    yield from gather((pack.fetch(pack.sections(part, positions)) for pack, positions in by_pack.items()), WIDTH)


def search(ctx: Context, index: Index | None, op: SearchOp) -> Op[list[SearchItem]]:
    embedding = gather([index.embed_query(op.query)] if index and op.query else [])
    listings, query = yield from both(list_under(ctx, tuple(op.namespace_prefix)), embedding)
    listings = [listing for listing in listings if not listing.is_surely_empty]
    searcher = _Searcher(op, ctx.clock(), index if query else None, b"".join(query))
    if searcher.keywords and op.limit:
        listings = yield from gather((steadily(each, searcher.count_words) for each in listings), WIDTH)
    listings.sort(key=lambda listing: listing.latest_possible)
    best: list[_Hit] = []
    size = WIDTH if op.query else min(WIDTH, searcher.count)
    while listings and op.limit:
        # Without a query, the namespaces that were last written before our oldest hit need not be read.
        if (
            not op.query
            and len(best) == searcher.count
            and best[-1].version.entry.updated_at > listings[-1].latest_possible
        ):
            break
        batch, size = [listings.pop() for _ in range(min(size, len(listings)))], WIDTH
        for hits in (yield from gather((steadily(listing, searcher.search) for listing in batch), WIDTH)):
            best += hits
        best = sorted(best, key=lambda hit: hit.rank, reverse=True)[: searcher.count]
    page = best[op.offset :]
    results = [
        SearchItem(**fields_of(ctx, hit.namespace, hit.version.entry, hit.version.value), score=hit.score)
        for hit in page
    ]
    read = defaultdict(list)
    for hit in page if op.refresh_ttl else ():
        read[hit.listing.folder].append(hit)
    yield from gather(
        (log.refresh(ctx, hits[0].listing, [hit.version for hit in hits]) for hits in read.values()), WIDTH
    )
    return results


@dataclass
class _Searcher:
    op: SearchOp
    now: float
    index: Index | None
    query: bytes

    def __post_init__(self) -> None:
        self.count, self._passes = self.op.offset + self.op.limit, filters.predicate(self.op.filter)
        self.keywords = Keywords(self.op.query, self.now, _value_at) if self.op.query and not self.index else None

    def count_words(self, listing: ItemListing) -> Op[ItemListing]:
        """The first pass of a search by keywords. It gives the listing that it read in the end."""
        if self.keywords and (yield from self._namespace(listing)) is not None:
            yield from _keep_values_if_few(listing)
            yield from self.keywords.add(listing)
        return listing

    def _namespace(self, listing: ItemListing) -> Op[tuple[str, ...] | None]:
        """None if it is empty, or is not under the prefix after all."""
        yield from listing.fetch_directories()
        namespace, prefix = listing.namespace, tuple(self.op.namespace_prefix)
        return namespace if namespace is not None and namespace[: len(prefix)] == prefix else None

    def search(self, listing: ItemListing) -> Op[list[_Hit]]:
        if (namespace := (yield from self._namespace(listing))) is None:
            return []

        def wanted(pack: Pack, position: int) -> Version | None:
            if self.op.filter and not self._passes(_value_at(pack, position)):
                return None
            return listing.live_at(pack, position, self.now)

        # Blocks are in the order of their keys' hashes, so the first few matches can be in any of them.
        values = gather((pack.fetch(pack.sections(Part.VALUES)) for pack in listing.packs if self.op.filter), WIDTH)
        scored: list[tuple[float | None, Version]] = []
        unranked = _newest_first(listing)
        if self.index:
            from langgraph_tigris._store.ranking import Ranking

            ranking = Ranking(self.index, self.query, listing.packs)
            yield from both(values if self.op.filter else _keep_values_if_few(listing), ranking.fetch())
            candidates = ranking.candidates(wanted, self.count)
            yield from both(fetch_values(candidates), fetch_values(ranking.inexact(candidates), Part.VECTORS))
            scored += ranking.scored(candidates)
            unranked = (place for place in unranked if not _has_vectors(*place))
        elif self.keywords:
            _, ranked = yield from both(values, self.keywords.ranked(listing))
            scored += islice(((score, it) for score, it in ranked if wanted(it.pack, it.position)), self.count)
            matching = {(version.pack, version.position) for _, version in ranked}
            unranked = (place for place in unranked if place not in matching)
        else:
            yield from values
        others = islice(filter(None, (wanted(*place) for place in unranked)), max(0, self.count - len(scored)))
        scored += [(0.0 if self.keywords else None, version) for version in others]
        yield from fetch_values(version for _, version in scored)
        return [_Hit(score, version, listing, namespace) for score, version in scored]


def _keep_values_if_few(listing: ItemListing) -> Op[list[None]]:
    are_few = sum(pack.values_end for pack in listing.packs) <= listing.ctx.cache.limit // 16
    return gather((pack.keep_values() for pack in listing.packs if are_few), WIDTH)


def _has_vectors(pack: Pack, position: int) -> bool:
    return pack.directory.entries[position].vectors > 0


def _newest_first(listing: ItemListing) -> Iterator[tuple[Pack, int]]:
    def puts(number: int, pack: Pack) -> Iterator[tuple[float, str, int, int]]:
        entries = pack.directory.entries
        return ((entries[at].updated_at, entries[at].seq, number, at) for at in pack.directory.newest_first)

    for *_, number, position in heapq.merge(*(puts(*pair) for pair in enumerate(listing.packs)), reverse=True):
        yield listing.packs[number], position
