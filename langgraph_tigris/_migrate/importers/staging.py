"""Building a thread's objects in memory. A put waits for the one before, and an upload need not."""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar, cast

from langgraph_tigris._buckets.memory import MemoryBucket
from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import seqs
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.keys import Keys
from langgraph_tigris._io.byte_cache import ByteCache
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.requests import Emit, Op, Put
from langgraph_tigris._io.sequencer import Sequencer
from langgraph_tigris._migrate.readers import export
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._runs.put import CheckpointPut
from langgraph_tigris._runs.put_writes import put_writes

T = TypeVar("T")
_CACHE_BYTES = 32 << 20


class Staging:
    """Its seqs end as the draft's does, so that the objects can be uploaded as they are."""

    def __init__(self, ctx: Context, thread_id: str, draft: str) -> None:
        self.thread_id, self.size, self._bucket = thread_id, 0, MemoryBucket()
        sequencer = Sequencer(ctx.clock, lambda: int(seqs.stamped(ctx.sequencer.next()[14:], draft), 16))
        sequencer.observe(draft)
        codec, cache = Codec(ctx.codec.plain), ByteCache(_CACHE_BYTES)
        self.ctx = Context(Keys(""), codec, cache, sequencer, ctx.clock, ctx.index_fields, importing=True)
        self.place = Place(self.ctx, self._at_once)
        self._bucket.clock = ctx.clock
        self.digests: dict[tuple[str, str], bytes] = {}
        self.writes = 0
        self.saved_at: float | None = None
        self._previous: CarriedCheckpoint | None = None

    def add(self, entries: Iterable[CarriedCheckpoint]) -> int:
        """Oldest first. Gives how many there were."""
        before = len(self.digests)
        for entry in entries:
            for call in entry.calls():
                self.run(put_writes(self.ctx, config_of(self.thread_id, *entry.key), *call))
            self.run(CheckpointPut(self.ctx, *entry.put_arguments(self.thread_id, self._previous)).run())
            self.digests[entry.key], self._previous = entry.digest(), entry
            self.writes += len(entry.saved.pending_writes or ())
            if entry.saved_at is not None:
                self.saved_at = max(entry.saved_at, self.saved_at or entry.saved_at)
        return len(self.digests) - before

    def verify(self) -> None:
        """Read every checkpoint back from its bytes."""
        left = dict(self.digests)
        for emitted in self._emitted(export.oldest_first(self.ctx.cold(), self.thread_id)):
            if left.get((entry := CarriedCheckpoint(*emitted)).key) == entry.digest():
                del left[entry.key]
        for _, checkpoint_id in left:
            raise ConflictError(
                f"Checkpoint {checkpoint_id!r} of thread {self.thread_id!r} reads differently in the target."
            )

    def run(self, op: Op[T]) -> T:
        try:
            next(self._emitted(op))
        except StopIteration as stop:
            return cast(T, stop.value)
        raise AssertionError

    def _emitted(self, op: Any) -> Generator[Any, None, Any]:
        answers = None
        while True:
            try:
                step = op.send(answers)
            except StopIteration as stop:
                return stop.value
            if isinstance(step, Emit):
                answers = yield step.item
            else:
                self.size += sum(len(request.data) for request in step if isinstance(request, Put))
                answers = list(map(self._bucket.answer, step))

    def _at_once(self, op: Op[T]) -> Op[T]:
        yield from ()
        return self.run(op)
