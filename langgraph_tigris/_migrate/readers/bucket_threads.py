"""Reading and writing the threads of our own saver, for a migration."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from langgraph_tigris._index import lookup
from langgraph_tigris._migrate.readers import export
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.threads import Threads
from langgraph_tigris._threads import dating
from langgraph_tigris._threads.delete import delete_thread


class BucketThreads(Threads):
    saver: Any

    def __init__(self, saver: Any) -> None:
        super().__init__(copy.copy(saver))
        self.saver._connection = replace(
            saver._connection, ctx=replace(saver._ctx.cold(), importing=True, fallback=None)
        )

    def thread_ids(self) -> Iterator[str]:
        for thread in self.saver._runner.stream(lookup.threads(self.saver._ctx, {})):
            yield thread.thread_id

    def entries(self, thread_id: str) -> Iterator[CarriedCheckpoint]:
        ctx = self.saver._ctx
        # Verifying must read the bucket, and not what we remember writing.
        ctx.cache.drop_under(ctx.keys.thread(thread_id))
        for saved, task_paths in self.saver._runner.stream(export.oldest_first(ctx, thread_id)):
            yield CarriedCheckpoint(saved, task_paths)

    def delete(self, thread_id: str) -> None:
        self.saver._run(delete_thread(self.saver._ctx, thread_id))

    def backdate(self, thread_id: str, saved_at: float) -> None:
        self.saver._run(dating.backdate(self.saver._ctx, thread_id, saved_at))

    def enter(self, thread_id: str) -> None:
        self.saver._run(export.enter(self.saver._ctx, thread_id))

    def extras(self, thread_id: str) -> export.Extras:
        return cast(export.Extras, self.saver._run(export.extras(self.saver._ctx, thread_id)))

    def put_extras(self, thread_id: str, extras: export.Extras) -> None:
        self.saver._run(export.put_extras(self.saver._ctx, thread_id, extras))
