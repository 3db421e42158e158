"""Taking a thread again after its lease has lapsed."""

from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._errors import ThreadBusyError
from langgraph_tigris._format import seqs
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Sleep
from langgraph_tigris._locks.holder import Tenure
from langgraph_tigris._locks.tickets import CLAIM, list_tickets
from langgraph_tigris._runs.looks import look, lose
from langgraph_tigris._runs.run import Run

# A run that has lost its lease waits out a reader's lock, but not another run.
_REGAIN_SECONDS = 2


def regain(ctx: Context, run: Run, storing: str | None = None) -> Op[None]:
    """The process stood still past its lease, or no one read the stream. It goes on if nothing has happened since.

    `storing` is the id of a root's checkpoint that has just landed, and that the next holder may have built on.
    """
    while not _start_entering(ctx, run):
        yield [Sleep(0.01)]
    try:
        run.raise_if_stopped()
        if not run.holder.holds:
            yield from _enter_again(ctx, run, storing)
    except ThreadBusyError:
        if storing and (yield from _is_held_from(ctx, run, storing)):
            # The holder has started from our checkpoint, and its writes would be hidden with it.
            run.is_followed = True
        else:
            yield from lose(run, [storing] if storing else [])
    finally:
        run.is_entering = False


def _enter_again(ctx: Context, run: Run, storing: str | None) -> Op[None]:
    run.has_lost_its_lease = True
    yield from look(ctx, run, storing)
    if storing:
        # At once, since the next holder would start from our checkpoint.
        yield from _look_for_others_writes(ctx, run, storing)
        if run.is_followed:
            return

    lost = run.holder.tenure
    yield from run.holder.let_go(ctx, is_abandoned=True)
    yield from run.holder.enter(ctx, _REGAIN_SECONDS)
    run.holder.will_write()

    # Anyone may have had the thread in between.
    yield from look(ctx, run, storing)
    yield from _look_for_others_writes(ctx, run, storing)
    if storing and not run.is_followed and _has_a_rival_stalled(lost, run.holder.tenure):
        # Its checkpoint may yet land, and would make ours, from the earlier lease, a straggler.
        yield from lose(run, [storing])
    if run.rested_at and not storing:
        yield from _look_for_writes_since_the_rest(ctx, run)
    run.rested_at = seqs.NONE


def _look_for_others_writes(ctx: Context, run: Run, storing: str | None) -> Op[None]:
    """A run that stops at a question adds writes and no checkpoint. Our next checkpoint would leave them behind."""

    def has_any(checkpoint_id: str) -> Op[bool]:
        found = yield from Finder(ctx, run.root).find(checkpoint_id)
        return bool(found and any(part.seq not in run.known_writes for part in found.pending))

    if storing and (run.is_followed or (yield from has_any(storing))):
        run.is_followed = True
    elif run.head and (yield from has_any(run.head.checkpoint_id)):
        yield from lose(run, [storing] if storing else [])


def _has_a_rival_stalled(lost: Tenure | None, regained: Tenure | None) -> bool:
    return bool(lost and regained and regained.unreleased - lost.unreleased - {regained.lease.ticket})


def _look_for_writes_since_the_rest(ctx: Context, run: Run) -> Op[None]:
    """A run that goes from one question of a node or a subgraph to its next adds no checkpoint to the root."""
    listing = yield from list_thread(ctx, run.root.thread_id)
    readable = (checkpoint for checkpoint in listing.checkpoints() if checkpoint.readable)
    if any(part.seq > run.rested_at for found in readable for part in (found.manifest, *found.pending)):
        yield from lose(run, [])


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
