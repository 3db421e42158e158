"""What a run checks before and beside its writes: that no fence has stopped it, and no other writer overtaken it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import filterfalse
from typing import NoReturn, TypeVar

from langgraph_tigris._checkpoints.cursor import Cursor, Finder, list_top
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._errors import LateError, StoppedError, ThreadBusyError, TigrisError
from langgraph_tigris._first_use import check as first_use
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import keys, limits, seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Head, Op, Put, Settle, Sleep
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete, each, one, raw
from langgraph_tigris._locks.holder import Tenure
from langgraph_tigris._locks.tickets import CLAIM, list_tickets
from langgraph_tigris._runs.run import Run, overtaken
from langgraph_tigris._threads import draft, fencing

T = TypeVar("T")
# How long a look at the bucket spares a write from looking first.
FRESH_SECONDS = 60
# For this long after a listing, a HEAD of the witness does in place of another. It is a tenth of the price.
_WITNESS_SECONDS = 2
# A run that has lost its lease waits out a reader's lock, but not another run.
_REGAIN_SECONDS = 2
_ATTEMPTS = 8


def again_if_late(write: Callable[[], Op[T]]) -> Op[T]:
    """A write that was held back starts again, and so looks at the thread afresh."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(LateError):
            return (yield from write())
    return (yield from write())


def before_writing(ctx: Context, run: Run, needs_the_lease: bool = True) -> Op[None]:
    run.raise_if_stopped()
    holder = run.holder
    holder.check_the_lock()
    if run.fences is None:
        at, top = ctx.clock(), (yield from list_top(run.root))
        ctx.sequencer.observe(top.fences.fence)
        run.has_listed(top, None, at)
    elif run.chain and not holder.holds and needs_the_lease:
        yield from _regain(ctx, run)
    elif holder.is_outwritten:
        holder.is_outwritten = False
        yield from look(ctx, run)
    elif not 0 <= ctx.clock() - run.checked_at < FRESH_SECONDS:
        # After a long sleep, the fence that stopped us may be gone, and what we wrote would count.
        yield from check(ctx, run)
    yield from first_use.before_writing(ctx, THREADS)
    holder.will_write()


def before_the_commit(ctx: Context, run: Run) -> Op[None]:
    """Building and uploading may have taken longer than the lease."""
    run.holder.check_the_lock()
    if run.holder.tenure and run.holder.tenure.lease.lapsed:
        yield from _regain(ctx, run)


def after_the_commit(ctx: Context, run: Run, storing: str | None, started: float) -> Op[None]:
    """1. Our check is answered at once. 2. Our PUT stalls. 3. Another writer comes and goes. 4. The PUT lands."""
    if run.holder.tenure and run.holder.tenure.lease.lapsed:
        yield from _regain(ctx, run, storing)
    elif storing and ctx.clock() - started > limits.SLOW_WRITE_SECONDS and not ctx.importing:
        yield from look(ctx, run, storing)


def _regain(ctx: Context, run: Run, storing: str | None = None) -> Op[None]:
    """The process stood still past its lease, or no one read the stream. It goes on if nothing has happened since."""
    while not _start_entering(ctx, run):
        yield [Sleep(0.01)]
    try:
        run.raise_if_stopped()
        if not run.holder.holds:
            run.has_lost_its_lease = True
            yield from look(ctx, run, storing)
            if storing:
                # At once, since the next holder would start from our checkpoint.
                yield from _look_for_others_writes(ctx, run, storing)
            if storing and run.is_followed:
                return
            lost = run.holder.tenure
            yield from run.holder.let_go(ctx, is_abandoned=True)
            yield from run.holder.enter(ctx, _REGAIN_SECONDS)
            run.holder.will_write()
            yield from look(ctx, run, storing)
            yield from _look_for_others_writes(ctx, run, storing)
            if storing and not run.is_followed and _has_a_rival_stalled(lost, run.holder.tenure):
                # Its checkpoint may yet land, and would make ours, from the earlier lease, a straggler.
                yield from _lose(run, [storing])
            if run.rested_at and not storing:
                yield from _look_for_writes_since_the_rest(ctx, run)
            run.rested_at = seqs.NONE
    except ThreadBusyError:
        if storing and (yield from _is_held_from(ctx, run, storing)):
            # The holder has started from our checkpoint, and its writes would be hidden with it.
            run.is_followed = True
        else:
            yield from _lose(run, [storing] if storing else [])
    finally:
        run.is_entering = False


def _look_for_others_writes(ctx: Context, run: Run, storing: str | None) -> Op[None]:
    """A run that stops at a question adds writes and no checkpoint. Our next checkpoint would leave them behind."""

    def has_any(checkpoint_id: str) -> Op[bool]:
        found = yield from Finder(ctx, run.root).find(checkpoint_id)
        return bool(found and any(part.seq not in run.known_writes for part in found.pending))

    if storing and (run.is_followed or (yield from has_any(storing))):
        run.is_followed = True
    elif run.head and (yield from has_any(run.head.checkpoint_id)):
        yield from _lose(run, [storing] if storing else [])


def _has_a_rival_stalled(lost: Tenure | None, regained: Tenure | None) -> bool:
    return bool(lost and regained and regained.unreleased - lost.unreleased - {regained.lease.ticket})


def _look_for_writes_since_the_rest(ctx: Context, run: Run) -> Op[None]:
    """A run that goes from one question of a node or a subgraph to its next adds no checkpoint to the root."""
    listing = yield from list_thread(ctx, run.root.thread_id)
    readable = (checkpoint for checkpoint in listing.checkpoints() if checkpoint.readable)
    if any(part.seq > run.rested_at for found in readable for part in (found.manifest, *found.pending)):
        yield from _lose(run, [])


def _is_held_from(ctx: Context, run: Run, checkpoint_id: str) -> Op[bool]:
    if not ctx.leases.linger_seconds:
        # No claim tells where the holder has started. If that was before our checkpoint, its checks will stop it.
        yield from look(ctx, run, checkpoint_id)
        yield from _look_for_others_writes(ctx, run, checkpoint_id)
        return (yield from Finder(ctx, run.root).find(checkpoint_id)) is not None
    found = yield from list_tickets(ctx.keys.tickets(run.root.thread_id))
    return any(ticket.kind == CLAIM and ticket.seq == run.stored[checkpoint_id] for ticket in found.all)


def _start_entering(ctx: Context, run: Run) -> bool:
    with ctx.leases.lock:
        was_entering, run.is_entering = run.is_entering, True
    return not was_entering


def beside_a_put(ctx: Context, run: Run, storing: str | None, is_last: bool, is_input: bool) -> Op[None]:
    """`storing` is the id of a root's checkpoint. A run's last put always lists, since its caller then hears back."""
    is_recent = 0 <= ctx.clock() - run.listed_at < _WITNESS_SECONDS
    if storing and (is_last or not is_recent):
        yield from look(ctx, run, storing)
    elif not (storing and is_input):
        # Another put follows the input's at once.
        yield from check(ctx, run, storing)


def check(ctx: Context, run: Run, storing: str | None = None) -> Op[None]:
    """Raise if a delete or a restore of the thread ended before this call."""
    at = ctx.clock()
    if not (run.witness and (yield from one(Head(run.witness)))):
        yield from look(ctx, run, storing)
    run.checked_at = at


def look(ctx: Context, run: Run, storing: str | None = None) -> Op[None]:
    """List the root, from the top down to what the run saw last."""
    at, newest_id, head = ctx.clock(), run.newest_id, run.head
    # Outside a graph's run, only the fence matters here, for as long as the put's own lease keeps others out.
    has_rivals = run.runtime is not None or (run.reading is not None and run.has_lost_its_lease)
    cursor, listed, is_there = Cursor.open(run.root, 16), list[CheckpointObjects](), False
    while (checkpoint := (yield from cursor.pop())) and has_rivals:
        if checkpoint.manifests and checkpoint.checkpoint_id in (newest_id, head and head.checkpoint_id):
            is_there = True
        if newest_id is not None and checkpoint.checkpoint_id <= newest_id:
            break
        if checkpoint.listed and checkpoint.manifest.seq > run.expired:
            listed.append(checkpoint)
    yield from run.check_fence((yield from draft.after_its_commit(run.root, cursor.listing)))
    run.record_values = cursor.listing.record_values
    if has_rivals and head and not is_there:
        yield from run.stop(seqs.NONE)
    if run.runtime is not None and not (head or listed or is_there) and _may_have_missed_a_fence(ctx, run):
        run.stopped = StoppedError(
            f"This run stood still for an hour before its first checkpoint, and thread {run.root.thread_id!r} may have "
            "been deleted meanwhile. Nothing of the run is kept. A new run may use the thread."
        )
        raise run.stopped
    if foreign := [each for each in listed if each.checkpoint_id not in run.stored]:
        return (yield from _unless_successors(ctx, run, foreign, storing))
    if listed and listed[0].checkpoint_id > (run.newest_id or ""):
        run.newest_id, run.witness = listed[0].checkpoint_id, listed[0].manifest.key
    run.listed_at = run.checked_at = at


def _may_have_missed_a_fence(ctx: Context, run: Run) -> bool:
    """1. We read an empty thread, and freeze. 2. It is deleted. 3. A sweep takes the fence, and it is empty again."""
    tenure = run.holder.tenure
    has_kept_running = run.chain and tenure and not (tenure.lease.lapsed or run.is_entering)
    return not has_kept_running and ctx.clock() - run.checked_at >= limits.GRACE_SECONDS


def _unless_successors(ctx: Context, run: Run, foreign: list[CheckpointObjects], storing: str | None) -> Op[None]:
    """If our listing was slow, the next run may already have built on the checkpoint that we are storing."""
    reader, oldest = ObjectReader(ctx, run.root.thread), foreign[-1]
    yield from reader.fetch([oldest.manifest] if storing else [])
    with suppress(TigrisError):
        if storing and reader.manifest(oldest).parent_id == storing:
            run.is_followed = True
            return
    yield from _lose(run, [own for own in run.stored.copy() if own == storing or own > foreign[0].checkpoint_id])


def _lose(run: Run, checkpoint_ids: list[str]) -> Op[NoReturn]:
    """Hide these checkpoints of ours, which would be read as the latest in place of the other writer's."""
    run.stopped = overtaken(run.root.thread_id)
    yield from each(Put(keys.part(run.root.folder, own, keys.RETIRED, run.stored[own])) for own in checkpoint_ids)
    raise run.stopped from None


def take_back(ctx: Context, run: Run, sent: list[str]) -> Op[None]:
    """Remove what a stopped run has written since the fence. A sweep removes what this fails to."""
    with suppress(TigrisError):
        yield [Settle()]
        # By their keys first, since no listing leads to an index entry whose tag the delete took.
        # With no fence, a manifest can be read for as long as it is there, so it goes before what it names.
        yield from raw(delete(filter(fencing.is_manifest, sent)))
        yield from raw(delete(filterfalse(fencing.is_manifest, sent)))
        yield from purge_keys(run.root.thread, sent)
        for key in sent:
            yield from purge_keys(key, [] if key.startswith(run.root.thread) else [key])
        yield from fencing.clear_thread(ctx, run.root.thread_id)


def once(run: Run, is_late: Callable[[], bool], key: str, seq: Seq, body: bytes = b"") -> Put:
    """A PUT of an object that never changes, which the driver may therefore send twice."""

    def undo_if_ended() -> Op[None]:
        # Both copies created the object, so something deleted it in between.
        if not (yield from list_top(run.root)).fences.counts(seq, keys.MANIFEST):
            # It is no object that a snapshot taken meanwhile should keep.
            yield from raw(delete([key]))

    return Put(key, body, immutable=True, if_repeated=undo_if_ended, is_late=is_late)
