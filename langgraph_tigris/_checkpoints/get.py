"""Reading one checkpoint: a LIST, then its manifest and writes, then its bases."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple, writes_sort_key

from langgraph_tigris._checkpoints import sightings
from langgraph_tigris._checkpoints.config import NamespaceRef, config_of, locate
from langgraph_tigris._checkpoints.cursor import Cursor, find
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, needs, values_of
from langgraph_tigris._errors import ConflictError, MissingObjectError, damaged, missing
from langgraph_tigris._format import keys
from langgraph_tigris._format.records import Manifest, Typed, Write, Writes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op

T = TypeVar("T")


def get_tuple(ctx: Context, config: Any) -> Op[CheckpointTuple | None]:
    namespace, _, checkpoint_id = locate(ctx, config)
    started = ctx.clock()

    def read(checkpoint: CheckpointObjects) -> Op[CheckpointTuple]:
        reader = ObjectReader(ctx, namespace.thread)
        loaded = yield from load(reader, checkpoint)
        sightings.note(
            ctx, namespace, checkpoint.checkpoint_id, sightings.Sighting(checkpoint.manifest.seq, started, False)
        )
        manifest = reader.manifest(checkpoint)
        if manifest.anchors and manifest.parent_id:
            sightings.note_replayed_by(ctx, namespace, manifest.parent_id, checkpoint.checkpoint_id)
        if manifest.delta_channels:
            sightings.note_writes(ctx, namespace, checkpoint.checkpoint_id, *(part.seq for part in checkpoint.pending))
        return loaded

    loaded = yield from reading(ctx, namespace, checkpoint_id, read)
    # LangGraph's server replays a DeltaChannel by id, and takes None for the start of the thread.
    if loaded is None and checkpoint_id and (child_id := sightings.replayed_by(ctx, namespace, checkpoint_id)):
        yield from _refuse_a_gap(ctx, namespace, child_id, checkpoint_id)
    return loaded


def _refuse_a_gap(ctx: Context, namespace: NamespaceRef, child_id: str, parent_id: str) -> Op[None]:
    """Raise if the parent is gone although its child, which replays it, can still be read."""
    # The child is checked after the parent. A prune that takes both is then not mistaken for a gap.
    parent = yield from Cursor.open(namespace, only=parent_id).pop()
    # One look is two listings. A removal that runs between them can show us the child's manifest without the
    # marker that hid it, so the child must show twice.
    for _ in range(2):
        if (parent and parent.readable) or (yield from find(ctx, namespace, child_id)) is None:
            return
    if parent and parent.manifests:
        raise ConflictError(
            f"Checkpoint {parent_id!r} of thread {namespace.thread_id!r} is being removed, and a DeltaChannel of "
            f"{child_id!r} needs it. Read the latest checkpoint, or run the removal again."
        )
    raise missing(keys.checkpoint(namespace.folder, parent_id))


def reading(
    ctx: Context,
    namespace: NamespaceRef,
    checkpoint_id: str | None,
    read: Callable[[CheckpointObjects], Op[T]],
    checkpoint: CheckpointObjects | None = None,
) -> Op[T | None]:
    """Find a checkpoint and read it. An object may vanish under the reader only if the checkpoint did."""
    checkpoint = checkpoint or (yield from find(ctx, namespace, checkpoint_id))
    retried = False
    while checkpoint is not None:
        try:
            return (yield from read(checkpoint))
        except MissingObjectError:
            failed, checkpoint = checkpoint, (yield from find(ctx, namespace, checkpoint_id))
            if checkpoint is not None and checkpoint.manifest.key == failed.manifest.key:
                # Once more, in case the thread was deleted and copied back in between.
                if retried:
                    raise
                retried = True
    return None


def fetch_whole(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[Manifest]:
    yield from reader.fetch([checkpoint.manifest, *checkpoint.pending])
    manifest = reader.manifest(checkpoint)
    yield from reader.fetch(needs(checkpoint.namespace, values_of(manifest)))
    return manifest


def load(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[CheckpointTuple]:
    manifest = yield from fetch_whole(reader, checkpoint)
    namespace, codec = checkpoint.namespace, reader.ctx.codec
    body = _mapping(reader.ctx, namespace, manifest, manifest.checkpoint)
    body["channel_values"] = {
        channel: codec.loads(value.type, reader.decode(namespace, channel, value))
        for channel, value in manifest.values.items()
    }
    writes = merge(map(reader.writes, checkpoint.pending))
    parent_id = manifest.parent_id
    return CheckpointTuple(
        config=config_of(namespace.thread_id, manifest.checkpoint_ns, manifest.checkpoint_id),
        checkpoint=body,
        metadata=metadata_of(reader.ctx, namespace, manifest),
        parent_config=config_of(namespace.thread_id, manifest.checkpoint_ns, parent_id) if parent_id else None,
        pending_writes=[(call.task_id, w.channel, codec.loads(w.type, w.data)) for call, w in writes],
    )


def metadata_of(ctx: Context, namespace: NamespaceRef, manifest: Manifest) -> Any:
    metadata = _mapping(ctx, namespace, manifest, manifest.metadata)
    if manifest.names_thread:
        metadata["thread_id"] = namespace.thread_id
    return metadata


def _mapping(ctx: Context, namespace: NamespaceRef, manifest: Manifest, typed: Typed) -> Any:
    if not isinstance(loaded := ctx.codec.loads(*typed), dict):
        raise damaged(keys.checkpoint(namespace.folder, manifest.checkpoint_id), "it holds no checkpoint and metadata")
    return loaded


def merge(calls: Iterable[Writes]) -> list[tuple[Writes, Write]]:
    """For one task and index, the first ordinary write wins, and the last special one."""
    kept: dict[tuple[str, int], tuple[Writes, Write]] = {}
    for call in calls:
        for write in call.writes:
            if write.idx < 0 or (call.task_id, write.idx) not in kept:
                kept[call.task_id, write.idx] = (call, write)
    return sorted(kept.values(), key=lambda pair: writes_sort_key(pair[0].task_path, pair[0].task_id, pair[1].idx))
