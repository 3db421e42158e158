"""Writing items that were read elsewhere, as an import or a restore does. They must lose to whatever happens here next.

An ordinary write would go again above it, and a stalled one from a fast clock would land above it. So an empty log
with our seq, the *herald*, lands first, and only then do we ask whether to go on. A put, a delete or an erasure that
comes after that question lists the herald, and goes above our log, however late that lands.
"""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from langgraph_tigris._errors import TigrisError
from langgraph_tigris._format import pack_keys
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.packs import Record
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import each, gather, one
from langgraph_tigris._store import log, merge
from langgraph_tigris._store.listing import WIDTH, list_folder
from langgraph_tigris._store.pack import Pack

Namespace = tuple[str, ...]


class Announced(NamedTuple):
    """A write whose heralds have landed. It ends with `land` or `withdraw`."""

    ctx: Context
    records: dict[Namespace, list[Record]]
    heralds: dict[Namespace, Pack]

    def land(self, leave_out: Container[bytes] = ()) -> Op[bool]:
        """False if a floor has covered any of it."""
        landing = []
        for namespace, records in self.records.items():
            kept = [record for record in records if record.entry.key not in leave_out]
            if kept:
                landing.append(_land(self.ctx, namespace, kept, self.heralds[namespace].name.seq))
        # After an error the heralds stay, since a log may yet land. A merge takes them.
        landed = yield from gather(landing, WIDTH)
        yield from self.withdraw()
        return all(landed)

    def withdraw(self) -> Op[None]:
        with suppress(TigrisError):
            yield from merge.remove(list(self.heralds.values()))


def announce(ctx: Context, records: Mapping[Namespace, Sequence[Record]]) -> Op[Announced]:
    """The write goes above what this process has listed."""
    stamped = {namespace: [log.stamped(ctx, it) for it in own] for namespace, own in records.items() if own}
    # A herald sorts just before its log, so a listing that misses it because it has gone still meets the log.
    drafts = {namespace: _draft(ctx, namespace, own[-1].entry.seq, []) for namespace, own in stamped.items()}
    yield from each(put for _, put in drafts.values())
    return Announced(ctx, stamped, {namespace: herald for namespace, (herald, _) in drafts.items()})


def write(ctx: Context, records: Mapping[Namespace, Sequence[Record]], is_barred: Op[bool]) -> Op[bool]:
    """False if it was barred, or if a floor has covered any of it."""
    if not any(records.values()):
        return True
    announced = yield from announce(ctx, records)
    if (yield from is_barred):
        yield from announced.withdraw()
        return False
    return (yield from announced.land())


def _draft(ctx: Context, namespace: Namespace, seq: Seq, records: Sequence[Record]) -> tuple[Pack, Put]:
    return merge.draft(ctx, pack_keys.folder(ctx.keys.prefix, namespace), PackName(seq), namespace, records)


def _land(ctx: Context, namespace: Namespace, records: Sequence[Record], heralds_seq: Seq) -> Op[bool]:
    logs = []
    for chunk in log.chunks(records):
        seq = heralds_seq if chunk[-1] is records[-1] else chunk[-1].entry.seq
        stored, put = _draft(ctx, namespace, seq, chunk)
        yield from one(put)
        logs.append(stored)
    listing = yield from list_folder(ctx, logs[0].folder)
    # An erasure may have ended before they landed.
    if covered := [stored for stored in logs if stored.name.seq <= listing.floor]:
        yield from merge.remove(covered)
        yield from purge_keys(listing.folder, [stored.key for stored in covered])
        return False
    yield from merge.merge_if_due(listing)
    return True
