"""The items in which one namespace differs between two places that share a past."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from langgraph_tigris._errors import ConflictError, MissingObjectError
from langgraph_tigris._format import seqs
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.packs import DELETE, NEVER, Entry, Part, Record
from langgraph_tigris._io.context import Place
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both, gather
from langgraph_tigris._store import heralded
from langgraph_tigris._store.listing import WIDTH, ItemListing, Version, steadily
from langgraph_tigris._store.search import fetch_values

_ATTEMPTS = 4
_ERASED = "Its items were erased or deleted as they were being taken over. Run it again."
# By item key, what the first place holds and what the second does.
Pairs = dict[bytes, tuple[Record | None, Record | None]]


class Difference(NamedTuple):
    """What each side has under the keys at which they differ."""

    namespace: tuple[str, ...]
    items: Pairs


class PlacedNamespace(NamedTuple):
    """A namespace as one place has it."""

    place: Place
    listing: ItemListing
    # The items that had expired by then do not count.
    time: float


def difference(old: PlacedNamespace, new: PlacedNamespace) -> Op[Difference]:
    for attempt in range(_ATTEMPTS):
        try:
            return (yield from _difference(old, new))
        except MissingObjectError:
            if attempt == _ATTEMPTS - 1:
                raise
        # A merge has taken an object. A new listing shows the pack that has it.
        listings = yield from gather(side.place.do(side.listing.again()) for side in (old, new))
        old, new = old._replace(listing=listings[0]), new._replace(listing=listings[1])
    raise AssertionError


def _difference(old: PlacedNamespace, new: PlacedNamespace) -> Op[Difference]:
    # Only a log or pack that one side lacks can make them differ, unless their floors do.
    shared = {pack.name for pack in old.listing.active} & {pack.name for pack in new.listing.active}
    shared = shared if old.listing.floor == new.listing.floor else set()
    first, second = yield from both(*(side.place.do(_keys(side, shared, old.time != new.time)) for side in (old, new)))
    keys = sorted(first | second)
    olds, news = yield from both(*(side.place.do(_versions(side, keys)) for side in (old, new)))
    keys = [key for key in keys if _seq(olds.get(key)) != _seq(news.get(key))]
    was, now = yield from both(old.place.do(_records(olds, keys)), new.place.do(_records(news, keys)))
    pairs = {key: (was.get(key), now.get(key)) for key in keys}
    differing = {key: pair for key, pair in pairs.items() if _content(pair[0]) != _content(pair[1])}
    return Difference((old.listing.namespace or new.listing.namespace or ()) if differing else (), differing)


def _keys(side: PlacedNamespace, shared: set[PackName], may_expire: bool) -> Op[set[bytes]]:
    packs = [pack for pack in side.listing.packs if pack.name not in shared or (may_expire and not pack.name.is_plain)]
    yield from gather((pack.fetch_head(with_directory=True) for pack in packs), WIDTH)
    return set(side.listing.keys_in(packs))


def _versions(side: PlacedNamespace, keys: list[bytes]) -> Op[dict[bytes, Version]]:
    yield from gather((pack.fetch_keys(keys) for pack in side.listing.packs if keys), WIDTH)
    return {key: version for key in keys if (version := side.listing.live(key, side.time))}


def _records(versions: dict[bytes, Version], keys: list[bytes]) -> Op[dict[bytes, Record]]:
    wanted = {key: versions[key] for key in keys if key in versions}
    embedded = [version for version in wanted.values() if version.entry.vectors]
    yield from gather((pack.fetch_head(with_directory=True) for pack in {each.pack for each in embedded}), WIDTH)
    yield from both(fetch_values(wanted.values()), fetch_values(embedded, Part.VECTORS))
    return {
        key: Record(entry, pack.value(position), pack.vectors(position) if entry.vectors else b"")
        for key, (entry, pack, position) in wanted.items()
    }


def _seq(version: Version | None) -> str | None:
    return version and version.entry.seq


def _content(record: Record | None) -> object:
    return record and (record.value, record.vectors, record.entry.ttl)


def never_had(side: PlacedNamespace, seqs: Mapping[bytes, str]) -> Op[set[bytes]]:
    """The keys at which the side shows no trace of the put with that seq: no entry from then on, and no floor."""
    listing, newest = yield from side.place.do(_newest_now(side, seqs))
    return {key for key, seq in seqs.items() if max(newest[key], listing.floor) < seq}


def _was_erased(side: PlacedNamespace, seqs: Mapping[bytes, str]) -> Op[bool]:
    listing, newest = yield from side.place.do(_newest_now(side, seqs))
    has_risen = listing.floor != side.listing.floor
    return any(not newest[key] or (has_risen and newest[key] != seq) for key, seq in seqs.items())


def _newest_now(side: PlacedNamespace, seqs: Mapping[bytes, str]) -> Op[tuple[ItemListing, dict[bytes, str]]]:
    def read(listing: ItemListing) -> Op[tuple[ItemListing, dict[bytes, str]]]:
        yield from gather((pack.fetch_keys(seqs) for pack in listing.packs), WIDTH)
        return listing, {key: _seq(listing.newest(key)) or "" for key in seqs}

    if not seqs:
        return side.listing, {}
    return (yield from steadily((yield from side.listing.again()), read))


class TakeOver(NamedTuple):
    """Writing the source's items into the target, in one log, so that the namespace changes over at once.

    A put into the target must not be lost beneath that log:

    1. `take_over` stores a herald. A put that lists it goes above us.
    2. The caller waits for `limits.SLOW_WRITE_SECONDS`. A put that listed before the herald has landed by then, or
       was slow, and so lists again and goes above us.
    3. `overtaken` lists the target once more, and finds the puts that have landed since the comparison.
    4. The caller gives up with `withdraw`, or leaves those items out of `finish`.
    """

    target: PlacedNamespace
    source: PlacedNamespace
    items: Pairs
    announced: heralded.Announced

    def overtaken(self) -> Op[set[bytes]]:
        """The keys that have been put or deleted in the target since the comparison."""
        # Say that we read the items, and then they were erased. An erasure empties the forks and snapshots first.
        taken = {key: theirs.entry.seq for key, (_, theirs) in self.items.items() if theirs}
        compared = {key: ours.entry.seq if ours else "" for key, (ours, _) in self.items.items()}
        was_erased, (listing, newest) = yield from both(
            _was_erased(self.source, taken), _newest_now(self.target, compared)
        )
        if was_erased:
            yield from self.withdraw()
            raise ConflictError(_ERASED)

        def has_changed(key: bytes) -> bool:
            live = listing.live(key, self.target.time)
            if live:
                return live.entry.seq != compared[key]
            return bool(compared[key]) or newest[key] > self.target.listing.top

        return set(filter(has_changed, self.items))

    def withdraw(self) -> Op[None]:
        return self.announced.withdraw()

    def finish(self, leave_out: Container[bytes] = ()) -> Op[None]:
        if not (yield from self.announced.land(leave_out)):
            raise ConflictError(_ERASED)


def take_over(
    target: PlacedNamespace, source: PlacedNamespace, namespace: tuple[str, ...], items: Pairs
) -> Op[TakeOver]:
    """Begins it. An item keeps its times, and its TTL starts again."""
    ctx, records = target.place.ctx, []
    now = ctx.clock()
    for key, (_, record) in items.items():
        if record is None:
            records.append(Record(Entry(key, seqs.NONE, DELETE)))
        else:
            expires_at = NEVER if record.entry.ttl is None else now + record.entry.ttl
            records.append(record._replace(entry=record.entry._replace(expires_at=expires_at, settled=True)))
    return TakeOver(target, source, items, (yield from heralded.announce(ctx, {namespace: records})))
