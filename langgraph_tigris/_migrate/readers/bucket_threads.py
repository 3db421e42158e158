"""Reading the threads of our own saver."""

from collections.abc import Iterator
from typing import Any, cast

from langgraph.checkpoint.base import BaseCheckpointSaver

from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.record import read_record
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._format.thread_record import Record
from langgraph_tigris._index import lookup
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.export import OldestFirst
from langgraph_tigris._migrate.readers.ours import OnBucket, alone
from langgraph_tigris._migrate.readers.threads import ThreadReader


class BucketThreads(ThreadReader):
    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.saver, self.bucket = saver, cast(OnBucket, saver)
        self.ctx = alone(self.bucket)

    def thread_ids(self) -> Iterator[str]:
        for thread in self.bucket._runner.stream(lookup.threads(self.ctx, {})):
            yield thread.thread_id

    def checkpoints(self, thread_id: str) -> Iterator[CarriedCheckpoint]:
        reading = OldestFirst(self.ctx, thread_id)
        while carried := self.bucket._run(reading.next()):
            yield carried

    def listing(self, thread_id: str) -> ThreadListing:
        return self.bucket._run(list_thread(self.ctx, thread_id))

    def record(self, listing: ThreadListing) -> Record:
        return self.bucket._run(read_record(ObjectReader(self.ctx, listing.thread), listing.top))
