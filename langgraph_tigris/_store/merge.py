"""Merging logs and packs into one pack.

A merge takes no lock. Two pods that merge the same logs make two packs that agree. The pack lands before its inputs
go, and its key sorts after theirs, so a listing that misses a deleted input still meets the pack.

A delete has to be remembered while an older put could come back, in the pack of a merge that stalled or as a late
copy of a PUT. A merge of everything can forget it, by giving its pack a floor.
"""

import importlib.util
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from langgraph_tigris._errors import UNREADABLE, ConfigurationError, MissingObjectError, TigrisError
from langgraph_tigris._format import names, packs, seqs
from langgraph_tigris._format.limits import DEADLINE_SECONDS, GRACE_SECONDS
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.packs import DELETE, PUT, REFRESH, Entry, Record
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import both, delete, gather, one
from langgraph_tigris._store import versions
from langgraph_tigris._store.listing import SMALL_BYTES, WIDTH, ItemListing, authority_of, list_folder, steadily
from langgraph_tigris._store.pack import Pack

logger = logging.getLogger("langgraph_tigris")

# A writer merges this many objects or more, within these bounds on its work.
FEWEST, _MOST, MOST_BYTES = 8, 256, 64 << 20
# The pack is this many times as large as its largest input, so each byte is rewritten only a few times.
_GROWTH = 4
_CACHED_BYTES = 8 << 20
_BUSY_SECONDS = 60
# An emptied namespace keeps its floor for a week. After that, a late log or pack would bring its items back.
_SEND_SECONDS = 2 * 86400


class Merged(NamedTuple):
    expired: int
    # Why each of the inputs that were left alone did not open, by its key.
    unread: dict[str, Exception]


def draft(
    ctx: Context,
    folder: str,
    name: PackName,
    namespace: tuple[str, ...],
    records: Sequence[Record],
    load: Callable[[Record], Record] | None = None,
    read_at: float | None = None,
) -> tuple[Pack, Put]:
    """`read_at` is for records that come from other objects."""
    is_late = ctx.is_past((read_at or ctx.clock()) + _SEND_SECONDS)
    name, body = packs.encode(ctx.codec, ctx.keys.prefix, folder, name, namespace, records, _quantize, load)
    pack = Pack(ctx, folder, name, len(body))
    if len(body) <= _CACHED_BYTES:
        ctx.cache.set(pack.key, body, len(body))
    return pack, Put(pack.key, body, immutable=True, if_repeated=partial(_undo_late_copy, pack), is_late=is_late)


def _undo_late_copy(pack: Pack) -> Op[None]:
    """A PUT was sent twice. If an erasure took the object between the two, the second must not bring it back."""
    listing = yield from list_folder(pack.ctx, pack.folder)
    yield from remove([each for each in listing.covered if each.key == pack.key])


def _quantize(vectors: bytes, dims: int) -> bytes:
    # A pod without numpy may still merge what others embedded. Searches then use the exact vectors.
    if importlib.util.find_spec("numpy") is None:
        return b""
    from langgraph_tigris._store.distances import quantize

    return quantize(vectors, dims)


def pack_name(ctx: Context, seq: Seq, floor: Seq = seqs.NONE, generation: int = 1) -> PackName:
    return PackName(seq, floor, generation, ctx.sequencer.next()[-8:])


def merge_if_due(listing: ItemListing) -> Op[None]:
    """A writer's share of the upkeep. Its own write has landed, so nothing here may fail it."""
    cache, clock, paused = listing.ctx.cache, listing.ctx.clock, f"{listing.folder} paused"
    if len(listing.active) < FEWEST:
        return
    with cache.lock:
        if (cache.get(paused) or 0) > clock():
            return
        # Or each of a burst of puts would merge the same logs. Only they are claimed, since we may be cancelled.
        inputs = _choose(listing)
        for pack in inputs:
            cache.set(f"{pack.key} claimed", clock() + _BUSY_SECONDS)
    if not inputs:
        return
    try:
        for key, error in (yield from merge(listing, inputs)).unread.items():
            cache.set(f"{key} unreadable", True)
            logger.warning("A merge left out an object: %s", error)
    except MissingObjectError:
        # Another pod has merged them.
        pass
    except TigrisError as error:
        # A key that may not delete would only add a pack at each try.
        cache.set(paused, clock() + (GRACE_SECONDS if isinstance(error, ConfigurationError) else _BUSY_SECONDS))
        logger.warning("The logs in %r were not merged, so reads there get slower: %s", listing.folder, error)
    finally:
        for pack in inputs:
            cache.drop(f"{pack.key} claimed")


def _is_free(pack: Pack, now: float) -> bool:
    cache = pack.ctx.cache
    return not cache.get(f"{pack.key} unreadable") and (cache.get(f"{pack.key} claimed") or 0) <= now


def _choose(listing: ItemListing) -> list[Pack]:
    """As many of the smallest objects as make a pack that is much larger than any of them."""
    now = listing.ctx.clock()
    free = (pack for pack in listing.active if _is_free(pack, now))
    by_size, total, count = sorted(free, key=lambda pack: pack.size)[:_MOST], 0, 0
    for taken, pack in enumerate(by_size, 1):
        if (total := total + pack.size) > MOST_BYTES:
            break
        if taken >= FEWEST and pack.size * _GROWTH <= total:
            count = taken
    return by_size[:count]


def merge(listing: ItemListing, inputs: list[Pack], expire_at: float = 0, salvage: bool = False) -> Op[Merged]:
    """Puts that had expired at `expire_at` become deletes. A salvage keeps what opens of a damaged input."""
    ctx, unread = listing.ctx, dict[str, Exception]()
    yield from gather((pack.fetch_all() for pack in inputs), WIDTH)
    # The records have no values. A value can be far larger than it is stored, so each is opened as it is written.
    read: dict[Pack, list[Record]] = {}
    places: dict[tuple[bytes, Seq, float], tuple[Pack, int]] = {}
    for pack in inputs:
        try:
            placed = [(at, record._replace(value=None)) for at, record in pack.placed_records(salvage)]
        except UNREADABLE as error:
            unread[pack.key] = error
            continue
        read[pack] = [record for _, record in placed]
        places.update((_identity(entry), (pack, at)) for at, (entry, *_) in placed if entry.kind == PUT)
    if not read:
        return Merged(0, unread)
    floor = authority.name.floor if (authority := authority_of(read)) else seqs.NONE
    by_key: dict[bytes, list[Record]] = defaultdict(list)
    for pack, records in read.items():
        for record in records:
            is_dead = record.entry.seq <= floor and pack is not authority
            by_key[record.entry.key].append(Record(versions.under_floor(record.entry)) if is_dead else record)
    if len(read) == len(listing.active):
        # A put goes above every object that it saw, and lands within minutes. So once an object is an hour old, no
        # put that we missed can be below it.
        floor = max([floor, *(pack.name.seq for pack in read if pack.age >= GRACE_SECONDS)])
    between = yield from _entries_between(by_key, [pack for pack in listing.active if pack not in inputs])
    kept = [record for key, records in by_key.items() for record in _keep(records, between.get(key, []), floor)]
    closed = sorted(pack.name for pack in inputs if pack.key in unread)
    expired = [at for at, (entry, *_) in enumerate(kept) if entry.kind == PUT and _ends(entry, closed) <= expire_at]
    for at in expired:
        kept[at] = Record(Entry(kept[at].entry.key, kept[at].entry.seq, DELETE))
    if len(read) == 1 and not (expired or salvage) and unread:
        return Merged(0, unread)
    kept = [record for record in kept if record.entry.kind != DELETE or record.entry.seq > floor]

    seq = max(pack.name.seq for pack in read)
    name = pack_name(ctx, seq, floor, 1 + max(pack.name.generation for pack in read if pack.name.seq == seq))
    labels = next((pack.head.namespace for pack, records in read.items() if records), ())

    def with_value(record: Record) -> Record:
        if record.entry.kind != PUT:
            return record
        holder, position = places[_identity(record.entry)]
        return record._replace(value=holder.value(position))

    pack, put = draft(ctx, listing.folder, name, tuple(map(names.to_text, labels)), kept, with_value, listing.at)
    yield from one(put)
    _, after = yield from both(remove([*read, *listing.covered]), mind_erasures(pack, listing.floor))
    yield from _mind_deletes(pack, kept, listing, after)
    return Merged(len(expired), unread)


def _identity(put: Entry) -> tuple[bytes, Seq, float]:
    """What all the copies of a put have in common."""
    return put.key, put.seq, put.updated_at


def _mind_deletes(pack: Pack, kept: Sequence[Record], before: ItemListing, after: ItemListing) -> Op[None]:
    """Say that we read a put, another pod deleted it and freed its bytes, and only then our pack landed with them."""
    known = {pack.key, *(each.key for each in before.listed)}
    seqs = {record.entry.key: record.entry.seq for record in kept if record.entry.kind == PUT}

    def deletes_what_we_hold(rival: Pack) -> bool:
        entries = () if rival.error else rival.directory.entries
        return any(entry.kind == DELETE and entry.key in seqs and entry.seq > seqs[entry.key] for entry in entries)

    def mend(listing: ItemListing) -> Op[None]:
        ours = [each for each in listing.active if each.key == pack.key]
        rivals = [each for each in listing.active if each.key not in known and each.name.generation]
        if not ours or pack.size > SMALL_BYTES:
            return
        yield from gather((rival.fetch_head(with_directory=True) for rival in rivals), WIDTH)
        deleting = list(filter(deletes_what_we_hold, rivals))
        if deleting and sum(rival.size for rival in deleting) <= MOST_BYTES:
            yield from merge(listing, ours + deleting)

    yield from steadily(after, mend)


def _ends(entry: Entry, unread: Sequence[PackName]) -> float:
    """The latest that it can expire. Say that a pod with a newer encryption key has refreshed it, unseen by us."""
    ends = entry.expires_at
    for name in unread:
        # Only a live item is refreshed, but a pack may stand for a whole series of refreshes.
        if name.generation or seqs.seconds(name.seq) <= ends + DEADLINE_SECONDS:
            ends = max(ends, seqs.seconds(name.seq) + (entry.ttl or 0))
    return ends


def _entries_between(by_key: dict[bytes, list[Record]], left_out: list[Pack]) -> Op[dict[bytes, list[Entry]]]:
    """Say that we merge two puts of a key, and a pack that we leave out has a delete between them. Unless we look
    there, the second put takes the created_at of the first.
    """
    seqs = {key: [r.entry.seq for r in records if r.entry.kind != REFRESH] for key, records in by_key.items()}
    spans = {key: (min(each), max(each)) for key, each in seqs.items() if len(each) > 1}
    found: dict[bytes, list[Entry]] = defaultdict(list)

    def look_in(pack: Pack) -> Op[None]:
        if wanted := {key: span for key, span in spans.items() if span[0] < pack.name.seq}:
            with suppress(*UNREADABLE):
                yield from pack.fetch_keys(wanted)
                for key, (first, last) in wanted.items():
                    found[key] += (entry for _, entry in pack.find(key) if first <= entry.seq < last)

    yield from gather(map(look_in, left_out), WIDTH)
    return found


def _keep(records: list[Record], between: list[Entry], floor: Seq) -> list[Record]:
    """What stands for all these records of one key: the newest version, and a refresh of one that is elsewhere."""
    if len(records) == 1 and records[0].entry.kind != REFRESH:
        return records
    entries = [record.entry for record in records]
    folded = versions.fold(entries + between)
    kept = [records[folded[0]]._replace(entry=folded[1])] if folded else []
    here = {entry.seq for entry in entries if entry.kind != REFRESH}
    refreshes = [entry for entry in entries if entry.kind == REFRESH and entry.seq not in here and entry.seq > floor]
    if refresh := max(refreshes, key=lambda entry: (entry.seq, entry.expires_at), default=None):
        # An older version's expiry still decides whether the newest keeps its created_at.
        matters = not folded or refresh.seq > folded[1].seq or (folded[1].kind == PUT and not folded[1].settled)
        kept += [Record(refresh)] if matters else []
    return kept


def mind_erasures(pack: Pack, known_floor: str) -> Op[ItemListing]:
    """Say that we read some logs, an erasure took them, and only then our pack landed. It must not keep their bytes."""
    listing = yield from list_folder(pack.ctx, pack.folder)
    ours, authority = next((each for each in listing.listed if each.key == pack.key), None), listing.authority
    if ours is None or authority is None or authority is ours or listing.floor <= known_floor:
        return listing
    if ours in listing.covered:
        yield from remove([ours])
    elif authority.size <= MOST_BYTES:
        yield from merge(listing, [ours, authority])
    # An erasure takes old versions too.
    if not authority.size:
        yield from purge_keys(pack.folder, [pack.key])
    return (yield from list_folder(pack.ctx, pack.folder))


def remove(objects: Sequence[Pack]) -> Op[None]:
    yield from delete(pack.key for pack in objects)
    for pack in objects:
        pack.ctx.cache.drop_under(pack.key)
