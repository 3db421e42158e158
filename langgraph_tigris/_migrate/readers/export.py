"""Reading a thread whole for a migration, and putting back what `put` cannot say."""

from functools import partial
from typing import NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.lineage import Lineage
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import load, merge, reading
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import status
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Emit, Op, Put, Stream
from langgraph_tigris._io.waves import batches, each
from langgraph_tigris._threads import holds

# By task id and channel.
TaskPaths = dict[tuple[str, str], str]


class Extras(NamedTuple):
    # They outlast the checkpoints that named a user, and erasure needs them.
    tags: list[Tag]
    # As keys relative to the thread.
    unlisted: set[str]
    is_held: bool


def oldest_first(ctx: Context, thread_id: str) -> Stream[tuple[CheckpointTuple, TaskPaths]]:
    """Emits each checkpoint with its task paths, oldest first, a DeltaChannel's unlisted ancestors included."""
    listing = yield from list_thread(ctx, thread_id)
    checkpoints = {checkpoint for checkpoint in listing.checkpoints() if checkpoint.readable}
    if any(checkpoint.manifests and not checkpoint.readable for checkpoint in listing.checkpoints()):
        # A run may have built on a checkpoint just as a prune hid it. Its DeltaChannel still replays that one.
        lineage = Lineage(ObjectReader(ctx, listing.thread), listing)
        checkpoints |= yield from lineage.ancestors(checkpoint for checkpoint in checkpoints if checkpoint.listed)
    for batch in batches(
        sorted(checkpoints, key=lambda checkpoint: (checkpoint.namespace.folder, checkpoint.checkpoint_id)), 16
    ):
        reader = ObjectReader(ctx, listing.thread)
        small = (
            part
            for checkpoint in batch
            for part in (checkpoint.manifest, *checkpoint.pending)
            if part.meta.size < 1 << 20
        )
        yield from reader.fetch(small)
        for checkpoint in batch:
            read = yield from reading(
                Finder(ctx, checkpoint.namespace), checkpoint.checkpoint_id, partial(_read, reader), checkpoint
            )
            if read is None:
                raise ConflictError(f"Thread {thread_id!r} was pruned or deleted as it was read. Run this again.")
            yield Emit(read)


def _read(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[tuple[CheckpointTuple, TaskPaths]]:
    loaded = yield from load(reader := reader.scratch(), checkpoint)
    writes = merge(map(reader.writes, checkpoint.pending))
    return loaded, {(call.task_id, write.channel): call.task_path for call, write in writes}


def extras(ctx: Context, thread_id: str) -> Op[Extras]:
    listing = yield from list_thread(ctx, thread_id)
    unlisted = {
        _relative(checkpoint) for checkpoint in listing.checkpoints() if checkpoint.manifests and not checkpoint.listed
    }
    return Extras([tag for tag in listing.tags if tag.field != RUN_ID], unlisted, bool(listing.holds))


def put_extras(ctx: Context, thread_id: str, source: Extras) -> Op[None]:
    if not any(source):
        return
    listing = yield from list_thread(ctx, thread_id)
    # One for each value, as it would be after a prune.
    lacking = {tag[:2]: tag for tag in source.tags if tag[:2] not in {known[:2] for known in listing.tags}}.values()
    tags = [tag._replace(seq=seqs.stamped(tag.seq, listing.fences.fence)) for tag in lacking]
    yield from each(Put(key) for tag in tags for key in (keys.tag(listing.thread, tag), ctx.keys.entry(thread_id, tag)))
    yield from each(
        Put(checkpoint.marker(keys.UNLISTED))
        for checkpoint in listing.checkpoints()
        if checkpoint.listed and _relative(checkpoint) in source.unlisted
    )
    if source.is_held:
        yield from holds.hold(ctx, thread_id)


def enter(ctx: Context, thread_id: str) -> Op[None]:
    """An imported put enters nothing for `search_threads`, since the thread's time is known only at the end."""
    yield from status.enter(ctx, (yield from list_thread(ctx, thread_id)))


def _relative(checkpoint: CheckpointObjects) -> str:
    return keys.checkpoint(checkpoint.namespace.folder, checkpoint.checkpoint_id)[len(checkpoint.namespace.thread) :]
