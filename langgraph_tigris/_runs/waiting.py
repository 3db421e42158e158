"""Whether a caller who has had to wait for a thread may still go ahead.

A new message just runs. An answer does not, if its question has been answered meanwhile: the second click on "approve"
would approve the next question.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Cursor
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import keys
from langgraph_tigris._index import stragglers
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._locks.holder import Arrival
from langgraph_tigris._locks.locks import Patience
from langgraph_tigris._locks.thread_lease import ThreadContender
from langgraph_tigris._locks.tickets import CLAIM, Top, read_top
from langgraph_tigris._runs.run import Run, overtaken


class _Question(NamedTuple):
    value: object
    # Two questions in one node have the same id. The second has an answer before it.
    earlier_answers: int


def _questions(saved: CheckpointTuple | None) -> dict[str, _Question]:
    """The interrupts that wait, by their ids."""
    by_task: dict[str, dict[str, Any]] = defaultdict(dict)
    for task_id, channel, value in (saved and saved.pending_writes) or ():
        by_task[task_id][channel] = value
    return {
        getattr(each, "id", ""): _Question(getattr(each, "value", each), len(writes.get(RESUME, ())))
        for writes in by_task.values()
        if INTERRUPT in writes and writes.keys() <= WRITES_IDX_MAP.keys()
        for each in (writes[INTERRUPT] if isinstance(writes[INTERRUPT], list | tuple) else [writes[INTERRUPT]])
    }


def check_the_question(
    thread_id: str, answers: frozenset[str], before: CheckpointTuple | None, now: CheckpointTuple | None
) -> None:
    """For a resume whose thread has changed since it arrived. Without an interrupt's id, it cannot be sure."""
    was_open, is_open = _questions(before), _questions(now)

    def is_still_open(interrupt_id: str) -> bool:
        if interrupt_id not in was_open:
            # Our caller saw it in a stream, before it was stored.
            return interrupt_id in is_open and not is_open[interrupt_id].earlier_answers
        # A subgraph's next question can look just like its last, so the other run must have answered another.
        return is_open.get(interrupt_id) == was_open[interrupt_id] and any(
            is_open.get(other) != question for other, question in was_open.items()
        )

    if not (answers and all(map(is_still_open, answers))):
        raise _moved_on(thread_id)


def subgraphs_at_a_pause(ctx: Context, root: NamespaceRef, saved: CheckpointTuple | None) -> Op[set[str] | None]:
    """The keys of the subgraphs' objects, if the thread may stand at a static pause."""
    if saved is None or _questions(saved) or not internals.has_work_left(saved.checkpoint["channel_values"]):
        return None
    return {meta.key for meta in (yield from Pager(root.thread + keys.SUBGRAPHS).rest())}


def check_the_subgraphs(
    ctx: Context, root: NamespaceRef, saved: CheckpointTuple | None, on_arrival: set[str]
) -> Op[None]:
    """For a resume that has waited, and finds the root unchanged.

    1. A subgraph is at a static pause, and two clicks come. 2. The first takes it to its next pause, which stores
    nothing in the root. 3. The second would pass that one too.
    """
    if not on_arrival.issuperset((yield from subgraphs_at_a_pause(ctx, root, saved)) or ()):
        raise _moved_on(root.thread_id)


def _moved_on(thread_id: str) -> ConflictError:
    return ConflictError(
        f"Thread {thread_id!r} has moved on while this resume waited for it, so its question may have been "
        "answered already. No node has run. Read the thread again."
    )


def check_the_claim(ctx: Context, run: Run, top: Top) -> Op[None]:
    """For a resume, whose first node may do what cannot be undone.

    1. We list the thread, and our claim is slow. 2. A rival claims, answers and leaves. 3. A delete takes its ticket,
    which would have lingered. 4. Our claim wins.
    """
    tenure = run.holder.tenure
    has_claimed = tenure and tenure.holders == [run.holder] and tenure.lease.ticket.endswith(CLAIM)
    if has_claimed and top.latest and (yield from read_top(ctx, run.root)).base != top.base:
        raise ConflictError(
            f"Thread {run.root.thread_id!r} was changed or deleted as this resume began. No node has run. Read the "
            "thread again."
        )


def retire_a_straggler(reader: ObjectReader, run: Run, arrival: Arrival) -> Op[bool]:
    """Gives whether there was one. The lease is named for the thread as it was, so the caller must take it anew."""
    latest = arrival.top.latest
    yield from reader.fetch([latest.manifest] if latest else [])
    if not (latest and (yield from stragglers.outranked(reader, latest))):
        return False
    yield [Put(latest.marker(keys.RETIRED))]
    if run.chain and run.chain.answers is not None and arrival.rival_base is not None:
        # The run that we waited for may have answered our question, out of sight below the straggler.
        raise _moved_on(run.root.thread_id)
    yield from run.holder.let_go(reader.ctx)
    return True


def check_the_checkpoint(run: Run, arrival: Arrival, checkpoint_id: str | None) -> Op[None]:
    """Naming an old checkpoint is time travel. But it was not old when the run that we waited for started from it."""
    latest = arrival.top.latest
    if arrival.rival_base is None or checkpoint_id is None or not latest or latest.checkpoint_id <= checkpoint_id:
        return
    cursor = Cursor.open(run.root)
    while (newer := (yield from cursor.pop())) and newer.checkpoint_id > checkpoint_id:
        if newer.listed and newer.manifest.seq <= arrival.rival_base:
            return
    raise ConflictError(
        f"Checkpoint {checkpoint_id!r} was the latest of thread {run.root.thread_id!r}, but another run has gone on "
        "from it while this call waited. Nothing was done. Read the thread again."
    )


def check_the_reading(run: Run, arrival: Arrival, checkpoint_id: str | None) -> Op[None]:
    """For a write outside any run, on that checkpoint."""
    reading, latest = run.reading, arrival.top.latest
    if reading and latest and latest.checkpoint_id == checkpoint_id and checkpoint_id in reading.writes:
        # 1. We read. 2. A run answers one of two questions, and so adds writes but no checkpoint. 3. Our checkpoint
        # would leave them behind, and the node would run again.
        known = reading.writes[latest.checkpoint_id]
        if any(part.seq not in known for part in latest.pending):
            raise overtaken(run.root.thread_id)
    if not (reading and reading.is_of_the_latest and reading.latest_id == checkpoint_id):
        return (yield from check_the_checkpoint(run, arrival, checkpoint_id))
    # An older one is the latest if ours was hidden, as a stalled run's is.
    if latest and latest.checkpoint_id != checkpoint_id:
        raise overtaken(run.root.thread_id)


def until_free(ctx: Context, run: Run) -> Op[Arrival]:
    """For the writes of `update_state`, which must not reach a checkpoint that a run is working on."""
    if any(holder.holds for holder in run.holder.outer):
        return Arrival((yield from read_top(ctx, run.root)), None)
    contender, patience = ThreadContender(ctx, run.root), Patience(ctx, run.root.thread_id, ctx.wait_seconds)
    while not (yield from contender.looks_free()):
        yield from patience.pause()
    return Arrival(contender.top, contender.rival_base)


def is_unchanged(before: Top, now: Top) -> bool:
    def parts(top: Top) -> list[str]:
        return [part.key for part in top.latest.parts] if top.latest else []

    return parts(before) == parts(now)
