"""Writing: one PUT of a log, with a LIST beside it. For each key, the highest `seq` wins.

A seq comes from this host's clock. If the LIST shows a higher one, another pod's clock is ahead, and its put may have
returned before ours began. We then write once more, above it.
"""

from collections.abc import Iterator, Sequence

from langgraph_tigris._format import limits, pack_keys, packs, seqs
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.packs import DELETE, REFRESH, Entry, Record
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Later, Op, Put
from langgraph_tigris._io.waves import both, gather, one
from langgraph_tigris._store import merge
from langgraph_tigris._store.listing import ItemListing, Version, list_keys
from langgraph_tigris._store.pack import Pack
from langgraph_tigris._store.scrub import scrub

# A refresh that would add less than this share of the TTL is not worth a PUT.
_WORTHWHILE = 0.01
# A turn to merge must outlast a merge, which takes as long as several writes. Each length divides the next.
_TURN_SECONDS, _WRITES_A_TURN = (1, 4, 16), 8


def stamped(ctx: Context, record: Record) -> Record:
    # A search relies on no item being newer than its log's seq says.
    ctx.sequencer.observe(seqs.make(int(record.entry.updated_at * 1e6)))
    return record._replace(entry=record.entry._replace(seq=ctx.sequencer.next()))


def append(ctx: Context, namespace: tuple[str, ...], records: Sequence[Record]) -> Op[None]:
    """The records are `stamped`, and each has a key of its own."""
    appending = gather((_append(ctx, namespace, chunk) for chunk in chunks(records)), 2)
    yield from both(appending, _note_garbage(ctx, namespace, records))


def _note_garbage(ctx: Context, namespace: tuple[str, ...], records: Sequence[Record]) -> Op[None]:
    """One note, for the first. Whoever acts on it leaves the next."""
    waits = [record.entry.ttl for record in records if record.entry.ttl]
    waits += [limits.GRACE_SECONDS for record in records if record.entry.kind == DELETE]
    if waits:
        yield from notes.leave(ctx, notes.ITEMS, pack_keys.folder(ctx.keys.prefix, namespace), min(waits))


def chunks(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    start = size = 0
    for at, record in enumerate(records):
        size += (own := packs.size_of(record) + len(record.vectors))
        if size > merge.MOST_BYTES and at > start:
            yield records[start:at]
            start, size = at, own
    yield records[start:]


def _append(ctx: Context, namespace: tuple[str, ...], records: Sequence[Record]) -> Op[None]:
    folder, since, is_again = pack_keys.folder(ctx.keys.prefix, namespace), ctx.clock(), False
    item_keys = [record.entry.key for record in records]
    while True:
        started = ctx.clock()
        log, put = _draft(ctx, folder, namespace, records, max(record.entry.seq for record in records))
        _, listing = yield from both(one(put), list_keys(ctx, namespace, item_keys))
        # While our PUT stalled, a merge may have set a floor above it.
        is_late = abs(ctx.clock() - since) > limits.DEADLINE_SECONDS
        # A promotion or a restore that began after our LIST has waited only so long for our PUT.
        if is_late or ctx.clock() - started > limits.SLOW_WRITE_SECONDS:
            listing = yield from list_keys(ctx, namespace, item_keys)
        # This process's own logs are in order already. One that is higher began later.
        others = [pack.name.seq for pack in listing.packs if pack.key != log.key and not _is_own(pack)]
        is_behind = max(others, default="") >= min(record.entry.seq for record in records)
        if not is_behind or (is_again and not is_late):
            break
        records, since, is_again = [stamped(ctx, record) for record in records], started, True
    yield from _merge_in_turn(listing, log, ctx.clock() - started)
    if listing.is_small and any(record.entry.kind == DELETE for record in records):
        yield [Later(scrub(ctx, folder))]


def refresh(ctx: Context, listing: ItemListing, read: Sequence[Version]) -> Op[None]:
    now = ctx.clock()
    records = [
        Record(Entry(entry.key, entry.seq, REFRESH, expires_at=now + entry.ttl))
        for entry, *_ in read
        if entry.ttl is not None and now + entry.ttl - entry.expires_at > _WORTHWHILE * entry.ttl
    ]
    if records and (namespace := listing.namespace) is not None:
        log, put = _draft(ctx, listing.folder, namespace, records, ctx.sequencer.next())
        yield from one(put)
        # A namespace that is only read would otherwise fill up with refreshes.
        yield from _merge_in_turn(listing, log, ctx.clock() - now)


def _draft(
    ctx: Context, folder: str, namespace: tuple[str, ...], records: Sequence[Record], seq: Seq
) -> tuple[Pack, Put]:
    log, put = merge.draft(ctx, folder, PackName(seq), namespace, records)
    ctx.cache.set(f"{log.key} own", True)
    return log, put


def _is_own(pack: Pack) -> bool:
    return bool(pack.ctx.cache.get(f"{pack.key} own"))


def _merge_in_turn(listing: ItemListing, log: Pack, write_seconds: float) -> Op[None]:
    """Pods that write at once would each merge the same logs. So in each turn, the writer of its first log merges."""
    # A LIST that went beside the log's PUT may or may not show it.
    others = [pack for pack in listing.listed if pack.key != log.key]
    listing = ItemListing(log.ctx, log.folder, [*others, log], at=listing.at)
    turn = next((each for each in _TURN_SECONDS if each >= _WRITES_A_TURN * write_seconds), _TURN_SECONDS[-1])
    start = seqs.seconds(log.name.seq) // turn * turn
    # Seqs stand still after a clock that was ahead. Ages, which the server gives in whole seconds, do not.
    recent = (pack for pack in listing.active if not pack.name.generation and pack.age < turn + 2)
    first = min((pack for pack in recent if seqs.seconds(pack.name.seq) >= start), key=lambda it: it.key, default=log)
    # A process with no cache cannot tell which logs are its own.
    if _is_own(first) or not _is_own(log):
        yield from merge.merge_if_due(listing)
