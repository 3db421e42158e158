"""Writing items that were read elsewhere, as an import or a restore does. They must lose to whatever happens here next.

An ordinary write would go again above it, and a stalled one from a fast clock would land above it. So an empty log
with our seq, the *herald*, lands first, and only then do we ask whether to go on. A put, a delete or an erasure that
comes after that question lists the herald, and goes above our log, however late that lands.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from langgraph_tigris._errors import TigrisError
from langgraph_tigris._format import pack_keys
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.packs import Record
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import each, gather, one
from langgraph_tigris._store import log, merge
from langgraph_tigris._store.listing import WIDTH, list_folder
from langgraph_tigris._store.pack import Pack

Namespace = tuple[str, ...]


def write(ctx: Context, records: Mapping[Namespace, Sequence[Record]], is_barred: Op[bool]) -> Op[bool]:
    """False if it was barred, or if a floor has covered any of it. It goes above what this process has listed."""
    stamped = {namespace: [log.stamped(ctx, it) for it in own] for namespace, own in records.items() if own}
    if not stamped:
        return True
    # A herald sorts just before its log, so a listing that misses it because it has gone still meets the log.
    heralds = [_draft(ctx, namespace, own[-1].entry.seq, []) for namespace, own in stamped.items()]
    yield from each(put for _, put in heralds)
    counts = not (yield from is_barred) and all((yield from gather((_land(ctx, *it) for it in stamped.items()), WIDTH)))
    # After an error they stay, since a log may yet land. A merge takes them.
    with suppress(TigrisError):
        yield from merge.remove([herald for herald, _ in heralds])
    return counts


def _draft(ctx: Context, namespace: Namespace, seq: str, records: Sequence[Record]) -> tuple[Pack, Put]:
    return merge.draft(ctx, pack_keys.folder(ctx.keys.prefix, namespace), PackName(seq), namespace, records)


def _land(ctx: Context, namespace: Namespace, records: Sequence[Record]) -> Op[bool]:
    logs = []
    for chunk in log.chunks(records):
        stored, put = _draft(ctx, namespace, chunk[-1].entry.seq, chunk)
        yield from one(put)
        logs.append(stored)
    listing = yield from list_folder(ctx, logs[0].folder)
    # An erasure may have ended before they landed.
    if covered := [stored for stored in logs if stored.name.seq <= listing.floor]:
        yield from merge.remove(covered)
        yield from purge_keys(listing.folder, [stored.key for stored in covered])
        return False
    yield from merge.merge_if_due(listing, upgraded=False)
    return True
