"""The status of a thread that no one holds: from its latest checkpoint, and whether a ticket shows a cut-off run."""

from collections.abc import Sequence
from typing import NamedTuple

from langgraph.checkpoint.serde.types import ERROR

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.listing import CheckpointObjects, CheckpointPart
from langgraph_tigris._checkpoints.reader import ObjectReader, needs
from langgraph_tigris._format import activity, seqs
from langgraph_tigris._format.opaque import Foreign
from langgraph_tigris._format.records import Write
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index.recent import STATUSES
from langgraph_tigris._io.requests import Op
from langgraph_tigris._reports import Status


class Stop(NamedTuple):
    """The interrupt or the error at which a task stands."""

    write: Write
    seq: Seq
    # Not every error is. A task that is cancelled stores one, and so does a `@task` whose caller catches it.
    is_a_failure: bool

    @property
    def status(self) -> str:
        return STATUSES[self.write.channel]


def stops(reader: ObjectReader, pending: Sequence[CheckpointPart]) -> list[Stop]:
    """Of the tasks that have not finished, in LangGraph's order. The writes are fetched already."""
    last: dict[tuple[str, str], Stop] = {}
    finished, loads = set(), reader.ctx.codec.loads
    for part in pending:
        call = reader.writes(part)
        task = call.task_path, call.task_id
        for write in call.writes:
            is_an_error = write.channel == ERROR
            is_cancelled = is_an_error and internals.is_a_cancellation(loads(write.type, write.data))
            # A task that was cancelled while it resumed still has its question.
            if write.channel in STATUSES and not (is_cancelled and task in last):
                is_a_failure = is_an_error and not is_cancelled and not internals.is_a_call(call.task_path)
                last[task] = Stop(write, part.seq, is_a_failure)
        # A task that fails can leave ordinary writes beside its error.
        if any(write.idx >= 0 for write in call.writes) and not any(w.channel in STATUSES for w in call.writes):
            finished.add(call.task_id)
    return [stop for (_, task_id), stop in sorted(last.items()) if task_id not in finished]


def _entered_at(checkpoint: CheckpointObjects, status: str) -> Seq:
    wanted = status, activity.checkpoint_hash(checkpoint.checkpoint_id)
    entered = (each.seq for each in checkpoint.listing.activity if (each.status, each.checkpoint) == wanted)
    return max(entered, default=seqs.NONE)


def is_entered_as_paused(checkpoint: CheckpointObjects) -> bool:
    return bool(_entered_at(checkpoint, activity.INTERRUPTED))


def read_status(reader: ObjectReader, checkpoint: CheckpointObjects, is_cut_off: bool) -> Op[Status]:
    yield from reader.fetch([checkpoint.manifest, *checkpoint.pending])
    return (yield from status_of(reader, checkpoint, stops(reader, checkpoint.pending), is_cut_off))


def status_of(
    reader: ObjectReader, checkpoint: CheckpointObjects, stopped: Sequence[Stop], is_cut_off: bool
) -> Op[Status]:
    """`unfinished` needs evidence, since whoever finishes the run would otherwise approve a static pause."""
    # A question outranks an error, which the flow that asks may have caught.
    if any(stop.status == activity.INTERRUPTED for stop in stopped):
        return "interrupted"
    # An error stays stored when a subgraph that failed is run again, and goes on to a static pause.
    if any(stop.is_a_failure and stop.seq > _entered_at(checkpoint, activity.INTERRUPTED) for stop in stopped):
        return "error"
    is_paused = is_entered_as_paused(checkpoint)
    if not (yield from _has_work_left(reader, checkpoint, if_unknown=is_paused or is_cut_off)):
        return "error" if stopped else "idle"
    if is_paused:
        return "interrupted"
    if is_cut_off:
        return "unfinished"
    # A run that cancels its own task, as at a timeout, has failed. So has one whose retry saved no checkpoint.
    return "error" if stopped or _entered_at(checkpoint, activity.ERROR) else "interrupted"


def _has_work_left(reader: ObjectReader, checkpoint: CheckpointObjects, if_unknown: bool) -> Op[bool]:
    """`if_unknown` is the answer where it depends on a value that the command's serializer cannot look into."""
    namespace, stored = checkpoint.namespace, reader.manifest(checkpoint).values
    if any(map(internals.always_has_work, stored)):
        return True
    wanted = {channel: value for channel, value in stored.items() if internals.may_have_work(channel)}
    yield from reader.fetch(needs(namespace, wanted.values()))
    loads = reader.ctx.codec.loads
    values = {channel: loads(value.type, reader.decode(namespace, channel, value)) for channel, value in wanted.items()}
    known = {channel: value for channel, value in values.items() if not isinstance(value, Foreign)}
    return internals.has_work_left(known) or (if_unknown and len(known) < len(values))
