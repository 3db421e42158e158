"""One row of `search_threads`, from a thread's latest checkpoint."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import metadata_of
from langgraph_tigris._checkpoints.reader import ObjectReader, needs
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import seqs
from langgraph_tigris._index import status, verdict
from langgraph_tigris._index.verdict import Stop
from langgraph_tigris._io.requests import Op
from langgraph_tigris._locks import tickets
from langgraph_tigris._locks.tickets import Tickets, Top
from langgraph_tigris._reports import Status, ThreadSummary


def summarize(
    reader: ObjectReader, checkpoint: CheckpointObjects, found: Tickets, ours: Collection[str]
) -> Op[ThreadSummary]:
    """All but the channel values. `found` was listed before the checkpoint. For `ours`, see `Tickets.is_busy`."""
    yield from reader.fetch([checkpoint.manifest, *checkpoint.pending])
    ctx, namespace, manifest = reader.ctx, checkpoint.namespace, reader.manifest(checkpoint)
    stops = verdict.stops(reader, checkpoint.pending)
    raised = [ctx.codec.loads(stop.write.type, stop.write.data) for stop in stops if stop.write.channel == INTERRUPT]
    kind = yield from _status(reader, checkpoint, stops, found, ours)
    # A run enters its pause as it ends. Without that entry, we may have met a run between two steps.
    is_unexplained = kind == "interrupted" and not (stops or verdict.is_entered_as_paused(checkpoint))
    if is_unexplained:
        kind = yield from _look_again(reader, checkpoint, ours)
    entered = (seqs.seconds(each.seq) for each in checkpoint.listing.activity)
    return ThreadSummary(
        thread_id=namespace.thread_id,
        status=kind,
        updated_at=datetime.fromtimestamp(max([status.written_at(reader, checkpoint, stops), *entered]), UTC),
        metadata=metadata_of(ctx, namespace, manifest),
        interrupts=internals.interrupts_in(raised),
        values={},
        config=config_of(namespace.thread_id, "", checkpoint.checkpoint_id),
    )


def _status(
    reader: ObjectReader, checkpoint: CheckpointObjects, stops: Sequence[Stop], found: Tickets, ours: Collection[str]
) -> Op[Status]:
    top = Top(checkpoint.listing, checkpoint, 0)
    if found.is_busy(top, ours):
        return "busy"
    return (yield from verdict.status_of(reader, checkpoint, stops, bool(found.cut_off(top))))


def _look_again(reader: ObjectReader, checkpoint: CheckpointObjects, ours: Collection[str]) -> Op[Status]:
    """1. We list the tickets. 2. A run begins. 3. We list the thread. 4. The run may even end, and release."""
    found = yield from tickets.of_thread(reader.ctx, checkpoint.namespace.thread_id)
    top = yield from tickets.read_top(reader.ctx, checkpoint.namespace)
    if top.base != checkpoint.manifest.seq:
        return "busy"
    return (yield from _status(reader, checkpoint, (), found, ours))


def channel_values(reader: ObjectReader, checkpoint: CheckpointObjects, channels: Sequence[str]) -> Op[dict[str, Any]]:
    """A channel that holds nothing is left out."""
    manifest, namespace = reader.manifest(checkpoint), checkpoint.namespace
    if replayed := [channel for channel in channels if channel in manifest.delta_channels]:
        raise InvalidArgumentError(
            f"{replayed[0]!r} is a DeltaChannel, whose value only its graph can build. Leave it out of values, and "
            "call graph.get_state(summary.config) where you need it."
        )
    wanted = {channel: manifest.values[channel] for channel in channels if channel in manifest.values}
    yield from reader.fetch(needs(namespace, wanted.values()))
    loads = reader.ctx.codec.loads
    return {channel: loads(value.type, reader.decode(namespace, channel, value)) for channel, value in wanted.items()}


def unreadable(thread_id: str, time: float) -> ThreadSummary:
    updated_at = datetime.fromtimestamp(time, UTC)
    return ThreadSummary(thread_id, "unreadable", updated_at, {}, [], {}, {"configurable": {"thread_id": thread_id}})
