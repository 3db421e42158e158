"""One row of `search_threads`, from a thread's latest checkpoint."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from langgraph_tigris._checkpoints import delta_channel, tombstones
from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import fetch_whole, metadata_of
from langgraph_tigris._checkpoints.reader import ObjectReader, needs, values_of
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import keys
from langgraph_tigris._index import status
from langgraph_tigris._io.requests import Op
from langgraph_tigris._reports import Status, ThreadSummary


def summarize(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[ThreadSummary]:
    """All but the channel values, and but whether the thread is locked."""
    yield from reader.fetch([checkpoint.manifest, *checkpoint.pending])
    ctx, namespace, manifest = reader.ctx, checkpoint.namespace, reader.manifest(checkpoint)
    yield from _raise_if_cut_off(reader, checkpoint)
    stops = status.stops(reader, checkpoint.pending)
    raised = [ctx.codec.loads(write.type, write.data) for write, _ in stops if write.channel == INTERRUPT]
    kind: Status = "error" if any(write.channel == ERROR for write, _ in stops) else "interrupted" if stops else "idle"
    entered = (keys.seconds(each.seq) for each in checkpoint.listing.activity)
    return ThreadSummary(
        thread_id=namespace.thread_id,
        status=kind,
        updated_at=datetime.fromtimestamp(max([status.written_at(reader, checkpoint, stops), *entered]), UTC),
        metadata=metadata_of(ctx, namespace, manifest),
        interrupts=[each for value in raised for each in (value if isinstance(value, list | tuple) else [value])],
        values={},
        config=config_of(namespace.thread_id, "", checkpoint.checkpoint_id),
    )


def _raise_if_cut_off(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[None]:
    """We fetch no bases, so we would not notice that a delete has taken them. Then the parent would be gone too."""
    manifest, older = reader.manifest(checkpoint), checkpoint.older
    bases = set(needs(checkpoint.namespace, values_of(manifest))) - {checkpoint.manifest.key}
    if (bases or manifest.anchors) and (checkpoint.hidden or not older or older.checkpoint_id != manifest.parent_id):
        up_to = yield from tombstones.deleted_up_to(reader.ctx, checkpoint.namespace.thread_id)
        if tombstones.builds_on_deleted(manifest, up_to):
            yield from fetch_whole(reader, checkpoint)
            yield from delta_channel.check(reader, checkpoint)
            for key in bases:
                reader[key]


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
