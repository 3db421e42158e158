"""One row of `search_threads`, from a thread's latest checkpoint."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import metadata_of
from langgraph_tigris._checkpoints.reader import ObjectReader, needs
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import seqs
from langgraph_tigris._index import status
from langgraph_tigris._io.requests import Op
from langgraph_tigris._reports import Status, ThreadSummary


def summarize(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[ThreadSummary]:
    """All but the channel values, and but whether the thread is locked."""
    yield from reader.fetch([checkpoint.manifest, *checkpoint.pending])
    ctx, namespace, manifest = reader.ctx, checkpoint.namespace, reader.manifest(checkpoint)
    stops = status.stops(reader, checkpoint.pending)
    raised = [ctx.codec.loads(write.type, write.data) for write, _ in stops if write.channel == INTERRUPT]
    kind: Status = "error" if any(write.channel == ERROR for write, _ in stops) else "interrupted" if stops else "idle"
    entered = (seqs.seconds(each.seq) for each in checkpoint.listing.activity)
    return ThreadSummary(
        thread_id=namespace.thread_id,
        status=kind,
        updated_at=datetime.fromtimestamp(max([status.written_at(reader, checkpoint, stops), *entered]), UTC),
        metadata=metadata_of(ctx, namespace, manifest),
        interrupts=[each for value in raised for each in (value if isinstance(value, list | tuple) else [value])],
        values={},
        config=config_of(namespace.thread_id, "", checkpoint.checkpoint_id),
    )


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
