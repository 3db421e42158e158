"""Loading a listed checkpoint: its manifest and writes, then its bases."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple, writes_sort_key

from langgraph_tigris._checkpoints.config import NamespaceRef, config_of
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, needs, values_of
from langgraph_tigris._errors import MissingObjectError, damaged
from langgraph_tigris._format import keys
from langgraph_tigris._format.records import Manifest, Typed, Write, Writes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op

T = TypeVar("T")
# The key of a checkpoint's stored metadata that is ours. See _index/headline.py.
HEADLINE = "__thread"


def reading(
    finder: Finder,
    checkpoint_id: str | None,
    read: Callable[[CheckpointObjects], Op[T]],
    checkpoint: CheckpointObjects | None = None,
) -> Op[T | None]:
    """Find a checkpoint and read it. An object may vanish under the reader only if the listing has changed."""
    checkpoint = checkpoint or (yield from finder.find(checkpoint_id))
    while checkpoint is not None:
        try:
            return (yield from read(checkpoint))
        except MissingObjectError:
            failed, checkpoint = checkpoint, (yield from finder.find_again(checkpoint_id))
            if checkpoint is not None and _is_unchanged(failed, checkpoint):
                raise
    return None


def _is_unchanged(before: CheckpointObjects, now: CheckpointObjects) -> bool:
    """A draft that is abandoned takes its writes with it, and leaves the manifest."""
    kept = {part.key for part in now.pending}
    return now.manifest.key == before.manifest.key and all(part.key in kept for part in before.pending)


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
    metadata.pop(HEADLINE, None)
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
