"""Making and dropping overlays and snapshots on any bucket. Each is a record and a pin, and copies nothing."""

from os.path import commonprefix

from langgraph_tigris._errors import ConflictError, TigrisError, UnavailableError, UnsupportedError
from langgraph_tigris._forks.pins import list_pins, pins_among, shows_a_rekey
from langgraph_tigris._forks.records import OVERLAYS, SNAPSHOTS, STARTED, Fork, ForkRecords, pin_of
from langgraph_tigris._format import limits, names, overlay_keys
from langgraph_tigris._format.overlay_keys import KEPT, OVERLAID, PINS, REKEYING, Pin
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, folders
from langgraph_tigris._io.requests import List, Op, Put, Sleep
from langgraph_tigris._io.versions import delete_for_good, purge_keys
from langgraph_tigris._io.waves import delete, gather, one

IGNORES_CONDITIONS = (
    "This server ignores or refuses create-only PUTs. A retried write would then change an object's time, on which "
    "overlays and snapshots rest. On this server, fork(name) makes a copy."
)


class NoCreateOnlyPutError(UnsupportedError):
    """The server cannot hold an overlay or a snapshot."""


def create(records: ForkRecords, name: str, at: Pin | None = None) -> Op[Fork]:
    """As things are now, or at the cut of that snapshot."""
    level, record = records.ctx.keys.prefix, records.new("snapshot" if records.area == SNAPSHOTS else "overlay", name)
    _check_depth(pin_of(record).prefix(level))
    token = pin_of(record).token
    key = level + PINS + token + (f".{at.cut:013x}" if at else "")
    try:
        pin = yield from _pin(level, key, token, at)
        record = record._replace(source=f"{pin.cut:x}")
        if record.kind == "overlay":
            yield [Put(pin.prefix(level) + STARTED)]
        yield from records.claim(record)
    except TigrisError as error:
        # While the bucket does not answer, the record may have landed. A sweep settles that later.
        if not isinstance(error, UnavailableError):
            yield from _drop(level, token, [key])
        raise
    return records.fork(record)


def _check_depth(prefix: str) -> None:
    if prefix[len(overlay_keys.root_of(prefix)) :].count(OVERLAID) > overlay_keys.DEPTH:
        raise UnsupportedError(f"Overlays can be {overlay_keys.DEPTH} deep. Fork this one with mode='copy'.")
    limits.check("The fork's prefix", len(names.to_bytes(prefix)), limits.PREFIX_BYTES, "Use a shorter prefix.")


def _pin(level: str, key: str, token: str, at: Pin | None) -> Op[Pin]:
    if at is None:
        # The gateway that stamped the caller's last write may be ahead of the one that will stamp the pin.
        yield [Sleep(limits.SKEW_SECONDS, if_remote=True)]
    yield [Put(key)]
    if (yield from one(Put(key))) is not None:
        raise NoCreateOnlyPutError(IGNORES_CONDITIONS)
    pager = Pager(level + PINS)
    objects = yield from pager.rest()
    if shows_a_rekey(level, objects, pager.now):
        raise ConflictError("rekey is at work here, or was a few minutes ago. Let it finish first.")
    pins = pins_among(level, objects)
    # The snapshot's pin must outlast the landing of ours, or something may have been freed in between.
    pin = next((each for each in pins if each.token == token), None)
    if pin is None or (at and at not in pins):
        raise ConflictError("The snapshot was dropped, or a sweep took this fork, while it was being made.")
    if at is None:
        # A write that follows us must get a later time than the cut, and S3 gives whole seconds.
        yield [Sleep(0.01 if pin.cut % 10**6 else 1.0)]
        # So must one through a gateway that is behind. And what has a time before the cut must have landed.
        yield [Sleep(limits.SKEW_SECONDS, if_remote=True)]
        yield [Sleep(limits.SLOW_WRITE_SECONDS, if_durable=True)]
    return pin


def drop(records: ForkRecords, name: str, pin: Pin | None) -> Op[None]:
    """The record goes last, so that a second call can finish the work. Without `pin`, a sweep does."""
    if pin:
        level = records.ctx.keys.prefix
        yield from _drop(level, pin.token, [meta.key for meta in (yield from list_pins(level, pin.token)).values()])
    yield from records.delete(name)


def _drop(level: str, token: str, pin_keys: list[str]) -> Op[None]:
    yield from delete(pin_keys)
    yield from delete_for_good(f"{level}{OVERLAID}{token}.")
    yield from _free(level, dry_run=False)


def _free(level: str, dry_run: bool) -> Op[int]:
    """Delete the kept objects that no cut sees. A pin is older than what is kept for it, so pins are listed second."""
    pager, count = Pager(level + KEPT), 0
    while page := (yield from pager.next()):
        cuts = [pin.cut for pin in (yield from list_pins(level))]
        kept = {meta.key: overlay_keys.parse_kept(level, meta.key) for meta in page}
        spent = [key for key, each in kept.items() if each and not any(map(each.is_seen_at, cuts))]
        if spent and not dry_run:
            yield from delete(spent)
            yield from purge_keys(commonprefix(spent), spent)
        count += len(spent)
    return count


def sweep(ctx: Context, grace: float, dry_run: bool) -> Op[int]:
    """Finish the drops that were cut short, and drop the pins that no record names and the markers of dead rekeys."""
    level = ctx.keys.prefix
    overlaid = yield from folders(level + OVERLAID)
    (rekeys, _, now), pins = (yield from one(List(level + REKEYING))), (yield from list_pins(level))
    read = yield from gather(ForkRecords(ctx, "", area).read_all() for area in (OVERLAYS, SNAPSHOTS) if pins)
    named = {pin_of(record).token for records, _ in read for record in records}
    # A record that does not open may name any of them.
    unnamed = [pin for pin in pins if pin.token not in named and not any(unreadable for _, unreadable in read)]
    spent = [pins.pop(pin).key for pin in unnamed if grace <= 0 or now - pins[pin].modified >= grace]
    spent += [meta.key for meta in rekeys if now - meta.modified >= limits.GRACE_SECONDS]
    yield from delete([] if dry_run else spent)
    count, tokens = len(spent), {pin.token for pin in pins}
    for prefix in overlaid:
        source = overlay_keys.source_of(prefix)
        if source and source[1].token not in tokens:
            count += len((yield from Pager(prefix).rest())) if dry_run else (yield from delete_for_good(prefix))
    return count + (yield from _free(level, dry_run))
