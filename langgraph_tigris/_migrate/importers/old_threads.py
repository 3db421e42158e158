"""The saver that threads come from, as an import sees it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._migrate.importers.receipts import Outline, digest_of, outline_of
from langgraph_tigris._migrate.readers.bucket_threads import BucketThreads
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.export import Extras
from langgraph_tigris._migrate.readers.threads import DatabaseThreads, Threads


@dataclass
class OldThreads:
    # Called at the first use, since it asks a database about its tables.
    open: Callable[[], Threads]
    # Around each call to the old side. It explains that side's errors.
    guard: Callable[[], AbstractContextManager[object]]

    @cached_property
    def reader(self) -> Threads:
        with self.guard():
            return self.open()

    def outline(self, thread_id: str) -> Outline:
        reader = self.reader
        with self.guard():
            if type(reader) is BucketThreads:
                return outline_of(reader.saver._run(list_thread(reader.saver._ctx, thread_id)))
            if isinstance(reader, DatabaseThreads):
                rows, writes = reader.sizes(thread_id)
            else:
                rows, writes = [(*entry.key, entry.digest()) for entry in reader.entries(thread_id)], []
        return Outline(digest_of([rows, writes]), max((row[1] for row in rows), default=None))

    def entries(self, thread_id: str) -> Iterator[CarriedCheckpoint]:
        entries = self.reader.entries(thread_id)
        while True:
            with self.guard():
                entry = next(entries, None)
            if entry is None:
                return
            yield entry

    def extras(self, thread_id: str) -> Extras | None:
        with self.guard():
            return self.reader.extras(thread_id) if type(self.reader) is BucketThreads else None
