"""Bringing one namespace's items into a bucket."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import NamedTuple, TypeVar

from langgraph.store import base
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from langgraph_tigris._format import names, pack_keys, seqs
from langgraph_tigris._format.packs import DELETE, NEVER, PUT, Entry, Record
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Get, Head, Op, Put
from langgraph_tigris._io.waves import batches, each, gather, one
from langgraph_tigris._migrate.importers.copies import FallbackOrigin, digest_of, read_ledger
from langgraph_tigris._migrate.importers.exclusive import blocking, exclusively
from langgraph_tigris._migrate.readers import items as old_items
from langgraph_tigris._migrate.readers.carried import fingerprint, seconds
from langgraph_tigris._migrate.readers.checks import check_fallback
from langgraph_tigris._migrate.readers.items import Memory, Unread
from langgraph_tigris._store import batch as store_batch
from langgraph_tigris._store import heralded
from langgraph_tigris._store.listing import WIDTH, ItemListing, list_keys, steadily
from langgraph_tigris._store.namespaces import list_namespaces
from langgraph_tigris._store.search import fields_of
from langgraph_tigris._store.vectors import Index

T = TypeVar("T")
Namespace = tuple[str, ...]
_EMBEDDED_AT_ONCE = 64
# Redis tells only how many whole seconds an item has left.
_SAME_EXPIRY_SECONDS = 2


class Held(NamedTuple):
    """What the target has under a key."""

    item: base.Item
    # None unless it is a bucket.
    expires_at: float | None = None


def held(ctx: Context, memories: list[Memory]) -> Op[list[Held | None]]:
    keys: dict[Namespace, dict[int, str]] = defaultdict(dict)
    found: list[Held | None] = [None] * len(memories)
    for at, (item, *_) in enumerate(memories):
        store_batch.check(GetOp(item.namespace, item.key))
        keys[tuple(item.namespace)][at] = str(item.key)

    def look(namespace: Namespace) -> Op[None]:
        for at, version in (yield from store_batch.look_up(ctx, namespace, keys[namespace]))[1].items():
            item = base.Item(**fields_of(ctx, namespace, version.entry, version.value))
            found[at] = Held(item, version.entry.expires_at)

    yield from gather(map(look, keys), WIDTH)
    return found


def records_of(ctx: Context, index: Index | None, batch: list[Memory]) -> Op[list[Record]]:
    texts = [index.texts(each.item.value, None) if index and each.vectors is None else [] for each in batch]
    embedded = (yield from index.embed_each(texts)) if index else [[] for _ in batch]
    records = []
    for memory, vectors in zip(batch, embedded, strict=True):
        item = memory.item
        # The format has no times before 1970, and one in the future would drag this process's seqs along.
        created, updated = (min(max(seconds(moment), 0), time.time()) for moment in (item.created_at, item.updated_at))
        entry = Entry(
            names.to_bytes(item.key), seqs.NONE, PUT, created, updated, memory.ttl_seconds, memory.expires_at, True
        )
        record = Record(entry, ctx.codec.dumps(item.value, "The item's value"))
        records.append(store_batch.with_vectors(record, memory.vectors or vectors))
    return records


def has_arrived(memory: Memory, there: Held | None) -> bool:
    if memory.expires_at <= time.time():
        return True
    if there is None or fingerprint(there.item.value) != fingerprint(memory.item.value):
        return False
    if there.expires_at is None or is_newer(there, memory):
        return True
    # Since an earlier pass, the source may have refreshed it, or put the same value with another TTL.
    ends_early = there.expires_at + _SAME_EXPIRY_SECONDS < memory.expires_at
    return not (ends_early or there.expires_at == NEVER != memory.expires_at)


def is_newer(there: Held | None, memory: Memory) -> bool:
    # SQLite keeps whole seconds, so its item may be up to one second newer than it says.
    updated_at = seconds(memory.item.updated_at)
    latest = updated_at + 1 if updated_at % 1 == 0 else updated_at
    return there is not None and seconds(there.item.updated_at) > latest


def is_closed(ctx: Context, namespace: Namespace, only_erased: bool = False) -> Op[bool]:
    """Whether the namespace has moved for good, or has been erased, by itself or with one above it."""
    markers = [ctx.keys.moved_namespace(namespace[:depth], and_below=True) for depth in range(1, len(namespace) + 1)]
    return any(
        (yield from each(map(Head, markers if only_erased else [ctx.keys.moved_namespace(namespace), *markers])))
    )


def bring(ctx: Context, index: Index | None, namespace: Namespace, memories: list[Memory]) -> Op[int]:
    """Gives how many were new. Call it only under the lock of `exclusively`."""
    records = []
    for batch in batches(memories, 1000):
        pairs = zip(batch, (yield from held(ctx, batch)), strict=True)
        lacking = [it for it, there in pairs if not (has_arrived(it, there) or is_newer(there, it))]
        for few in batches(lacking, _EMBEDDED_AT_ONCE):
            records += yield from records_of(ctx, index, few)
    # An erasure takes no lock, nor does a pod that finds the old namespace empty. Each leaves its marker, then lists.
    is_written = yield from heralded.write(ctx, {namespace: records}, is_closed(ctx, namespace))
    return len(records) if is_written else 0


def written_since(ctx: Context, namespace: Namespace, memories: list[Memory]) -> Op[list[Memory]]:
    """Those that the old side got after the namespace had moved. Both times are the old side's own."""
    marker = yield from one(Get(ctx.keys.moved_namespace(namespace)))
    if marker is None or (yield from is_closed(ctx, namespace, only_erased=True)):
        return []
    return [memory for memory in memories if _time_of(memory) > marker.data]


def _time_of(memory: Memory) -> bytes:
    return b"%015x" % max(round(seconds(memory.item.updated_at) * 1e6), 0)


@dataclass
class ItemFallback:
    """Once a namespace has its marker under moved/, the bucket alone has the say over it."""

    old: base.BaseStore
    # Around each call to the old side. It explains that side's errors.
    guard: Callable[[], AbstractContextManager[object]]
    origin: FallbackOrigin
    _is_checked: bool = field(default=False, init=False)

    def before(self, ctx: Context, index: Index | None, ops: Iterable[base.Op]) -> Op[None]:
        """Move every namespace that these operations could touch."""
        wanted: dict[Namespace, bool] = {}
        prefixes = []
        for op in ops:
            if isinstance(op, GetOp | PutOp):
                wanted[tuple(op.namespace)] = wanted.get(tuple(op.namespace)) or isinstance(op, PutOp)
            elif not ctx.cache.get(f"{ctx.keys.moved_namespace(_prefix_of(op))} below"):
                prefixes.append(_prefix_of(op))
        for prefix in prefixes:
            found = yield from self._ask(ctx, old_items.namespaces, prefix)
            if (yield from self.origin.if_its_deletes_count(ctx)):
                # The old side may have emptied one since it was copied.
                under = (MatchCondition("prefix", prefix),)
                found += yield from list_namespaces(ctx, ListNamespacesOp(under, limit=sys.maxsize))
            for namespace in found:
                wanted.setdefault(namespace, False)
        yield from gather(self._move(ctx, index, *pair) for pair in wanted.items())
        for prefix in prefixes:
            ctx.cache.set(f"{ctx.keys.moved_namespace(prefix)} below", True)

    def _move(self, ctx: Context, index: Index | None, namespace: Namespace, for_good: bool) -> Op[None]:
        marker = ctx.keys.moved_namespace(namespace)

        def move(memories: list[Memory]) -> Op[None]:
            if not (yield from is_closed(ctx, namespace)):
                yield from bring(ctx, index, namespace, memories)
                yield [Put(marker, max(map(_time_of, memories)), immutable=True)]

        if not ctx.cache.get(marker) and not (yield from is_closed(ctx, namespace)):
            memories = yield from self._ask(ctx, partial(_read_whole, embeds=bool(index)), namespace)
            if (yield from self._copies_beyond(ctx, namespace, memories)):
                yield from exclusively(ctx, marker, self._delete_copies(ctx, namespace))
            if memories:
                yield from exclusively(ctx, marker, move(memories))
            elif for_good:
                yield [Put(marker)]
            else:
                return
        ctx.cache.set(marker, True)

    def _copies_beyond(self, ctx: Context, namespace: Namespace, memories: list[Memory]) -> Op[list[str]]:
        """The keys of the items that a migration copied from the old side, and that are not among these."""
        if (origin := (yield from self.origin.if_its_deletes_count(ctx))) is None:
            return []

        def live_keys(listing: ItemListing) -> Op[set[str]]:
            yield from listing.fetch_directories()
            return {names.to_text(version.entry.key) for version in listing.all_live(ctx.clock())}

        live = yield from steadily((yield from list_keys(ctx, namespace, [])), live_keys)
        if not (beyond := live.difference(memory.item.key for memory in memories)):
            return []
        ledger = yield from read_ledger(ctx, origin)
        _, versions = yield from store_batch.look_up(ctx, namespace, dict(enumerate(beyond)))
        items = (base.Item(**fields_of(ctx, namespace, each.entry, each.value)) for each in versions.values())
        return [item.key for item in items if ledger.get(digest_of(item)) == seconds(item.updated_at)]

    def _delete_copies(self, ctx: Context, namespace: Namespace) -> Op[None]:
        """Under the lock, no migration can copy an item that the old side has got since we read it."""
        memories = yield from self._ask(ctx, partial(_read_whole, embeds=True), namespace)
        # A database that was emptied once its data had moved must not take the only copy with it.
        if memories or (yield from self._ask(ctx, old_items.namespaces, ())):
            gone = yield from self._copies_beyond(ctx, namespace, memories)
            records = [Record(Entry(names.to_bytes(key), seqs.NONE, DELETE)) for key in gone]
            yield from notes.leave(ctx, notes.ITEMS, pack_keys.folder(ctx.keys.prefix, namespace))
            yield from heralded.write(ctx, {namespace: records}, is_closed(ctx, namespace))

    def _ask(self, ctx: Context, function: Callable[[base.BaseStore, Namespace], T], namespace: Namespace) -> Op[T]:
        def ask() -> T:
            with self.guard():
                if not self._is_checked:
                    check_fallback(self.old, "store", ctx.codec)
                    self._is_checked = True
                return function(self.old, namespace)

        return blocking(ask)


def _read_whole(store: base.BaseStore, namespace: Namespace, embeds: bool) -> list[Memory]:
    memories = []
    for memory in old_items.read(store, namespace):
        if isinstance(memory, Unread):
            raise memory.error
        memories.append(memory)
    # A namespace moves once, and a process with no index, such as a command, may be the first to touch it.
    if memories and not embeds and old_items.has_vectors(store):
        return [old_items.with_vectors(store, memory) for memory in memories]
    return memories


def _prefix_of(op: SearchOp | ListNamespacesOp) -> Namespace:
    if isinstance(op, SearchOp):
        return tuple(op.namespace_prefix)
    paths = (each.path for each in op.match_conditions or () if each.match_type == "prefix")
    return max((tuple(takewhile("*".__ne__, path)) for path in paths), key=len, default=())
