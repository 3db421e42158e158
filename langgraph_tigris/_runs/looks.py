"""A run's looks at its thread: has a fence stopped it, or another writer overtaken it?"""

from contextlib import suppress
from typing import NoReturn

from langgraph_tigris._checkpoints.cursor import Cursor
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._errors import StoppedError, TigrisError
from langgraph_tigris._format import keys, limits, seqs
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import each, one
from langgraph_tigris._runs.run import Run, overtaken
from langgraph_tigris._threads import draft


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
    yield from lose(run, [own for own in run.stored.copy() if own == storing or own > foreign[0].checkpoint_id])


def lose(run: Run, checkpoint_ids: list[str]) -> Op[NoReturn]:
    """Hide these checkpoints of ours, which would be read as the latest in place of the other writer's."""
    run.stopped = overtaken(run.root.thread_id)
    yield from each(Put(keys.part(run.root.folder, own, keys.RETIRED, run.stored[own])) for own in checkpoint_ids)
    raise run.stopped from None
