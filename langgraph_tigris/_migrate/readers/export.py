"""Reading a bucket's thread whole, with what a checkpoint cannot say of it."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.lineage import Lineage
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import load, merge, reading
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.thread_record import Record
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import batches
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint

_AT_ONCE = 16
_SMALL_BYTES = 1 << 20


class Extras(NamedTuple):
    # They outlast the checkpoints that named a user, and erasure needs them.
    tags: list[Tag]
    # As keys relative to the thread.
    unlisted: set[str]
    is_held: bool
    # What `update_thread` has set. No listing gives it, so `extras_of` leaves it out.
    record: Record | None = None


class OldestFirst:
    """A thread's checkpoints, namespace by namespace, with a DeltaChannel's unlisted ancestors."""

    def __init__(self, ctx: Context, thread_id: str) -> None:
        self._ctx, self._thread_id = ctx, thread_id
        self._batches: Iterator[list[CheckpointObjects]] | None = None
        self._batch: deque[CheckpointObjects] = deque()
        self._reader = ObjectReader(ctx, ctx.keys.thread(thread_id))

    def next(self) -> Op[CarriedCheckpoint | None]:
        if not self._batch:
            yield from self._fetch_a_batch()
        if not self._batch:
            return None
        checkpoint = self._batch.popleft()
        finder = Finder(self._ctx, checkpoint.namespace)
        carried = yield from reading(finder, checkpoint.checkpoint_id, self._read, checkpoint)
        if carried is None:
            raise ConflictError(f"Thread {self._thread_id!r} was pruned or deleted as it was read. Run this again.")
        return carried

    def _fetch_a_batch(self) -> Op[None]:
        if self._batches is None:
            self._batches = batches((yield from self._checkpoints()), _AT_ONCE)
        self._batch.extend(next(self._batches, []))
        self._reader = ObjectReader(self._ctx, self._reader.thread)
        parts = (part for checkpoint in self._batch for part in (checkpoint.manifest, *checkpoint.pending))
        yield from self._reader.fetch(part for part in parts if part.meta.size < _SMALL_BYTES)

    def _checkpoints(self) -> Op[list[CheckpointObjects]]:
        listing = yield from list_thread(self._ctx, self._thread_id)
        checkpoints = {checkpoint for checkpoint in listing.checkpoints() if checkpoint.readable}
        if any(checkpoint.manifests and not checkpoint.readable for checkpoint in listing.checkpoints()):
            # A run may have built on a checkpoint just as a prune hid it. Its DeltaChannel still replays that one.
            lineage = Lineage(ObjectReader(self._ctx, listing.thread), listing)
            checkpoints |= yield from lineage.ancestors(checkpoint for checkpoint in checkpoints if checkpoint.listed)
        return sorted(checkpoints, key=lambda checkpoint: (checkpoint.namespace.folder, checkpoint.checkpoint_id))

    def _read(self, checkpoint: CheckpointObjects) -> Op[CarriedCheckpoint]:
        reader = self._reader.scratch()
        saved = yield from load(reader, checkpoint)
        writes = merge(map(reader.writes, checkpoint.pending))
        return CarriedCheckpoint(saved, {(call.task_id, write.channel): call.task_path for call, write in writes})


def extras_of(listing: ThreadListing) -> Extras:
    unlisted = {
        relative_key(checkpoint)
        for checkpoint in listing.checkpoints()
        if checkpoint.manifests and not checkpoint.listed
    }
    return Extras([tag for tag in listing.tags if tag.field != RUN_ID], unlisted, bool(listing.holds))


def relative_key(checkpoint: CheckpointObjects) -> str:
    return keys.checkpoint(checkpoint.namespace.folder, checkpoint.checkpoint_id)[len(checkpoint.namespace.thread) :]
