"""Building a thread under a draft with the ordinary operations, but without a round trip for each of them."""

from dataclasses import replace
from typing import TypeVar

from langgraph_tigris._checkpoints.config import NamespaceRef, config_of
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._io.byte_cache import ByteCache
from langgraph_tigris._io.leases import Leases
from langgraph_tigris._io.requests import Op, Sleep
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris._migrate.comparing import History, Summary, check_arrival
from langgraph_tigris._migrate.importers.draft_view import DraftView
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.export import OldestFirst
from langgraph_tigris._runs.put import CheckpointPut
from langgraph_tigris._runs.put_writes import put_writes
from langgraph_tigris._runs.run import Run
from langgraph_tigris._threads.draft import Draft

T = TypeVar("T")
BATCH_BYTES = 16 << 20
_CACHE_BYTES = 32 << 20
# A lease is renewed only between waves, and reading back from memory sends none.
_READ_BETWEEN_WAVES = 64


class Staging:
    def __init__(self, draft: Draft) -> None:
        self.thread_id = draft.thread_id
        self.ctx = replace(draft.ctx, cache=ByteCache(_CACHE_BYTES), leases=Leases(), fallback=None, importing=True)
        self.view = DraftView(draft)
        self.history: History = {}
        self._run = Run(Holder(NamespaceRef.of(self.ctx, self.thread_id, "")))
        self._previous: CarriedCheckpoint | None = None

    @property
    def has_a_batch(self) -> bool:
        return self.view.held_bytes >= BATCH_BYTES

    def add(self, carried: CarriedCheckpoint) -> Op[None]:
        """Parents come before their children."""
        config = config_of(self.thread_id, *carried.key)
        for writes, task_id, task_path in carried.calls():
            yield from self.view.run(put_writes(self.ctx, config, writes, task_id, task_path, self._run))
        arguments = carried.put_arguments(self.thread_id, self._previous)
        yield from self.view.run(CheckpointPut(self.ctx, *arguments, run=self._run).run())
        self.history[carried.key] = Summary.of(carried)
        self._previous = carried

    def verify(self) -> Op[None]:
        """Read every checkpoint back from its bytes."""
        reading = OldestFirst(self.ctx.cold(), self.thread_id)
        found: History = {}
        while carried := (yield from self.view.run(reading.next())):
            found[carried.key] = Summary.of(carried)
            if len(found) % _READ_BETWEEN_WAVES == 0:
                yield [Sleep(0)]
        check_arrival(self.thread_id, self.history, found)

    def listing(self) -> Op[ThreadListing]:
        return self.view.run(list_thread(self.ctx, self.thread_id))
