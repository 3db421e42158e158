"""Telling a deleted checkpoint from a damaged one.

Say that a run is saving checkpoint 6, a delta on 5, while delete_thread takes 1 to 5. If the put's HEAD comes before
the delete and its PUT after, 6 is left with nothing to build on. It is *cut off*, and counts as deleted.

An object that a lifecycle rule took looks the same, and must stay an error. So before delete_thread takes anything,
it leaves a tombstone, which names the highest `seq` that it may take.
"""

from functools import partial

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, values_of
from langgraph_tigris._errors import MissingObjectError
from langgraph_tigris._format import activity, keys
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete, raw


def deleted_up_to(ctx: Context, thread_id: str) -> Op[str]:
    """The highest `seq` that a delete may have taken from the thread, or "" if there was none."""
    tombstones = yield from Pager(ctx.keys.tombstones(thread_id)).rest()
    return max((keys.seq_of(meta.key) or "" for meta in tombstones), default="")


def lift(ctx: Context, thread_id: str) -> Op[int]:
    return delete_under(ctx.keys.tombstones(thread_id))


def _undo_late_copy(ctx: Context, thread_id: str, key: str) -> Op[None]:
    """A PUT was sent twice. If a delete took the object between the two, the second must not bring it back."""
    if (activity.seq_of(ctx.keys, key) or keys.END) <= (yield from deleted_up_to(ctx, thread_id)):
        # It is no object that a snapshot taken meanwhile should keep.
        yield from raw(delete([key]))


def builds_on_deleted(manifest: Manifest, up_to: str) -> bool:
    seqs = [link.seq for value in values_of(manifest) for link in value.chain]
    return any("" < seq <= up_to for seq in [*seqs, *(seq for _, seq in manifest.anchors.values())])


def explain(ctx: Context, checkpoint: CheckpointObjects, error: MissingObjectError) -> Op[bool]:
    """Whether a delete is why the checkpoint lacks that object."""
    if not (up_to := (yield from deleted_up_to(ctx, checkpoint.namespace.thread_id))):
        return False
    if (keys.seq_of(error.object_key) or keys.END) <= up_to:
        return True
    reader = ObjectReader(ctx, checkpoint.namespace.thread)
    yield from reader.fetch([checkpoint.manifest])
    try:
        return builds_on_deleted(reader.manifest(checkpoint), up_to)
    except MissingObjectError:
        return False


def once(ctx: Context, namespace: NamespaceRef, key: str, body: bytes = b"") -> Put:
    """A PUT of an object that never changes, which the driver may therefore send twice."""
    return Put(key, body, immutable=True, if_repeated=partial(_undo_late_copy, ctx, namespace.thread_id, key))
