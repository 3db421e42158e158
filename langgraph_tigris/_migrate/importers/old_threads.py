"""The saver that threads come from, as an import sees it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

from langgraph_tigris._io.requests import Op
from langgraph_tigris._migrate.importers.exclusive import blocking
from langgraph_tigris._migrate.importers.receipts import Outline, digest_of, outline_of
from langgraph_tigris._migrate.readers.bucket_threads import BucketThreads
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.export import Extras, extras_of
from langgraph_tigris._migrate.readers.threads import DatabaseThreads, ThreadReader

# Each call gives a thread's next checkpoint, and None after the last.
NextCheckpoint = Callable[[], Op[CarriedCheckpoint | None]]


@dataclass
class OldThreads:
    # Called at the first use, since it asks a database about its tables.
    open: Callable[[], ThreadReader]
    # Around each call to the old side. It explains that side's errors.
    guard: Callable[[], AbstractContextManager[object]]

    @cached_property
    def reader(self) -> ThreadReader:
        with self.guard():
            return self.open()

    @property
    def is_a_bucket(self) -> bool:
        return type(self.reader) is BucketThreads

    def outline(self, thread_id: str) -> Outline:
        reader = self.reader
        with self.guard():
            if type(reader) is BucketThreads:
                return outline_of(reader.listing(thread_id))
            if isinstance(reader, DatabaseThreads):
                rows, writes = reader.sizes(thread_id)
            else:
                rows, writes = [(*carried.key, carried.digest()) for carried in reader.checkpoints(thread_id)], []
        return Outline(digest_of([rows, writes]), max((row[1] for row in rows), default=None))

    def oldest_first(self, thread_id: str) -> NextCheckpoint:
        checkpoints = self.reader.checkpoints(thread_id)

        def read() -> CarriedCheckpoint | None:
            with self.guard():
                return next(checkpoints, None)

        return lambda: blocking(read)

    def extras(self, thread_id: str) -> Op[Extras]:
        reader = self.reader
        if type(reader) is not BucketThreads:
            return Extras([], set(), is_held=False)

        def read() -> Extras:
            with self.guard():
                listing = reader.listing(thread_id)
                return extras_of(listing)._replace(record=reader.record(listing))

        return (yield from blocking(read))
