"""The end of a run: what it leaves to say how it ended, and the release of its thread."""

import time

from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import StoppedError
from langgraph_tigris._format import activity, seqs
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put, Sleep
from langgraph_tigris._io.waves import both, each
from langgraph_tigris._runs.indexing import enter_statuses
from langgraph_tigris._runs.run import Run

# A stream that nobody reads never ends. After this long with no node running and nothing saved, it lets the thread go.
IDLE_SECONDS = 20
_POLL_SECONDS, _POLLS = 0.01, 1000


def end(ctx: Context, run: Run, error: BaseException | None) -> Op[None]:
    # After a second cancellation, the chain ends before its puts have.
    for _ in range(_POLLS):
        if not run.calls:
            break
        yield [Sleep(_POLL_SECONDS)]
    if isinstance(run.stopped, StoppedError):
        return (yield from run.holder.give_up(ctx))
    statuses = _statuses(run)
    is_at_rest = not run.has_work_left or activity.INTERRUPTED in statuses
    # LangGraph also stores an error for a task that it cancels.
    has_failed = activity.ERROR in statuses and isinstance(error, Exception)
    needs_an_entry = not is_at_rest or (run.has_work_left and activity.ERROR in statuses)
    is_paused = error is None and needs_an_entry and run.holder.holds
    is_abandoned = error is not None and not (is_at_rest or has_failed)
    yield from both(_enter_a_pause(ctx, run) if is_paused else each([]), run.holder.leave(ctx, is_abandoned))


def _statuses(run: Run) -> set[str]:
    latest = run.head and activity.checkpoint_hash(run.head.checkpoint_id)
    return {each.status for each in run.activity.copy() if each.checkpoint == latest}


def _enter_a_pause(ctx: Context, run: Run) -> Op[list[str | None]]:
    """At `interrupt_before` or `interrupt_after`, LangGraph stores nothing. It just ends the run with work left."""
    assert run.head is not None
    seq = seqs.stamped(ctx.sequencer.next(), run.fence)
    entering = enter_statuses(ctx, run, run.tags, run.head.checkpoint_id, seq, {activity.INTERRUPTED})
    stored, top = yield from both(each(map(Put, entering.keys_to_put())), list_top(run.root))
    yield from entering.finish()
    if top.record_values != run.record_values:
        # `update_thread` has changed an indexed field during the run.
        run.record_values = top.record_values
        return (yield from _enter_a_pause(ctx, run))
    return stored


def is_idle(run: Run) -> bool:
    chain = run.chain
    if chain is None or run.calls or chain.running or chain.has_failed_node:
        return False
    return time.monotonic() - chain.active_at > IDLE_SECONDS


def rest(ctx: Context, run: Run) -> Op[None]:
    """If the stream is read again, the run takes the thread again, provided that no one has added to it."""
    run.rested_at = ctx.sequencer.next()
    is_abandoned = run.has_work_left and activity.INTERRUPTED not in _statuses(run)
    return run.holder.let_go(ctx, is_abandoned, with_locks=True)
