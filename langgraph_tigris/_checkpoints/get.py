"""Reading one checkpoint: a LIST, then its manifest and writes, then its bases."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple, writes_sort_key

from langgraph_tigris._checkpoints import sightings
from langgraph_tigris._checkpoints.listing import Cursor, Group, find
from langgraph_tigris._checkpoints.reader import Objects, needs, values_of
from langgraph_tigris._errors import ConflictError, MissingObjectError, damaged, missing
from langgraph_tigris._format import keys
from langgraph_tigris._format.records import Manifest, Typed, Write, Writes
from langgraph_tigris._io.context import Context, Place, config_of, locate
from langgraph_tigris._io.requests import Op

T = TypeVar("T")


def get_tuple(ctx: Context, config: Any) -> Op[CheckpointTuple | None]:
    place, _, checkpoint_id = locate(ctx, config)
    started = ctx.clock()

    def read(group: Group) -> Op[CheckpointTuple]:
        objects = Objects(ctx, place.thread)
        found = yield from load(objects, group)
        sightings.note(ctx, place, group.checkpoint_id, sightings.Sighting(group.manifest.seq, started, False))
        manifest = objects.manifest(group)
        if manifest.anchors and manifest.parent_id:
            sightings.note_replayed_by(ctx, place, manifest.parent_id, group.checkpoint_id)
        if manifest.delta_channels:
            sightings.note_writes(ctx, place, group.checkpoint_id, *(part.seq for part in group.pending))
        return found

    found = yield from reading(ctx, place, checkpoint_id, read)
    # LangGraph's server replays a DeltaChannel by id, and takes None for the start of the thread.
    if found is None and checkpoint_id and (child_id := sightings.replayed_by(ctx, place, checkpoint_id)):
        yield from _refuse_a_gap(ctx, place, child_id, checkpoint_id)
    return found


def _refuse_a_gap(ctx: Context, place: Place, child_id: str, parent_id: str) -> Op[None]:
    # The child last: if it can still be read, it could when the parent could not.
    parent = yield from Cursor(place, only=parent_id).pop()
    # Twice, since one look can catch a manifest before a removal takes it, and the markers after.
    for _ in range(2):
        if (parent and parent.readable) or (yield from find(ctx, place, child_id)) is None:
            return
    if parent and parent.manifests:
        raise ConflictError(
            f"Checkpoint {parent_id!r} of thread {place.thread_id!r} is being removed, and a DeltaChannel of "
            f"{child_id!r} needs it. Read the latest checkpoint, or run the removal again."
        )
    raise missing(keys.checkpoint(place.folder, parent_id))


def reading(
    ctx: Context,
    place: Place,
    checkpoint_id: str | None,
    read: Callable[[Group], Op[T]],
    group: Group | None = None,
) -> Op[T | None]:
    """Find a checkpoint and read it. An object may vanish under the reader only if the checkpoint did."""
    group = group or (yield from find(ctx, place, checkpoint_id))
    retried = False
    while group is not None:
        try:
            return (yield from read(group))
        except MissingObjectError:
            failed, group = group, (yield from find(ctx, place, checkpoint_id))
            if group is not None and group.manifest.key == failed.manifest.key:
                # Once more, in case the thread was deleted and copied back in between.
                if retried:
                    raise
                retried = True
    return None


def fetch_whole(objects: Objects, group: Group) -> Op[Manifest]:
    yield from objects.fetch([group.manifest, *group.pending])
    manifest = objects.manifest(group)
    yield from objects.fetch(needs(group.place, values_of(manifest)))
    return manifest


def load(objects: Objects, group: Group) -> Op[CheckpointTuple]:
    manifest = yield from fetch_whole(objects, group)
    place, codec = group.place, objects.ctx.codec
    checkpoint = _mapping(objects.ctx, place, manifest, manifest.checkpoint)
    checkpoint["channel_values"] = {
        channel: codec.loads(value.type, objects.decode(place, channel, value))
        for channel, value in manifest.values.items()
    }
    writes = merge(objects[part.key].content for part in group.pending)
    parent_id = manifest.parent_id
    return CheckpointTuple(
        config=config_of(place.thread_id, manifest.checkpoint_ns, manifest.checkpoint_id),
        checkpoint=checkpoint,
        metadata=metadata_of(objects.ctx, place, manifest),
        parent_config=config_of(place.thread_id, manifest.checkpoint_ns, parent_id) if parent_id else None,
        pending_writes=[(call.task_id, w.channel, codec.loads(w.type, w.data)) for call, w in writes],
    )


def metadata_of(ctx: Context, place: Place, manifest: Manifest) -> Any:
    metadata = _mapping(ctx, place, manifest, manifest.metadata)
    if manifest.names_thread:
        metadata["thread_id"] = place.thread_id
    return metadata


def _mapping(ctx: Context, place: Place, manifest: Manifest, typed: Typed) -> Any:
    if not isinstance(loaded := ctx.codec.loads(*typed), dict):
        raise damaged(keys.checkpoint(place.folder, manifest.checkpoint_id), "it holds no checkpoint and metadata")
    return loaded


def merge(calls: Iterable[Writes]) -> list[tuple[Writes, Write]]:
    """For one task and index, the first ordinary write wins, and the last special one."""
    kept: dict[tuple[str, int], tuple[Writes, Write]] = {}
    for call in calls:
        for write in call.writes:
            if write.idx < 0 or (call.task_id, write.idx) not in kept:
                kept[call.task_id, write.idx] = (call, write)
    return sorted(kept.values(), key=lambda pair: writes_sort_key(pair[0].task_path, pair[0].task_id, pair[1].idx))
