"""What an earlier migration copied from a database, and the database has deleted since.

Only a copy that is still as it arrived counts. What a fallback has moved over belongs to the bucket.
"""

from collections.abc import Iterator

from langgraph.store.base import Item, PutOp

from langgraph_tigris._checkpoints.thread_listing import ThreadScan, list_thread
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import both, one
from langgraph_tigris._migrate.importers import item_import
from langgraph_tigris._migrate.importers.copies import RECORD, digest_of, is_as_it_arrived, read_ledger
from langgraph_tigris._migrate.importers.exclusive import exclusively
from langgraph_tigris._migrate.readers import items as old_items
from langgraph_tigris._migrate.readers.carried import seconds
from langgraph_tigris._migrate.readers.items import Memory
from langgraph_tigris._migrate.readers.ours import OnBucket
from langgraph_tigris._store import batch as store_batch
from langgraph_tigris._threads.delete import delete_thread

GONE = "The source has deleted it since it was copied. To delete the copy too, pass --delete or delete=True."


def copied_threads(ctx: Context, origin: str) -> Op[list[str]]:
    scan, found = ThreadScan(ctx), []
    while listing := (yield from scan.next()):
        if is_as_it_arrived(listing, origin):
            found.append(listing.thread_id)
    return found


def is_a_copy(ctx: Context, origin: str, thread_id: str) -> Op[bool]:
    listing, has_moved = yield from both(list_thread(ctx, thread_id), one(Head(ctx.keys.moved_thread(thread_id))))
    return not has_moved and is_as_it_arrived(listing, origin)


def note_finished(ctx: Context, origin: str) -> Op[None]:
    """From now on, a fallback takes nothing that the database lacks for deleted."""
    if (yield from exists(ctx.keys.moved)):
        yield [Put(ctx.keys.moved_database(origin))]


def delete_copy(ctx: Context, origin: str, thread_id: str) -> Op[bool]:
    """False if the thread is not, or is no longer, a mere copy."""

    def delete() -> Op[bool]:
        if not (yield from is_a_copy(ctx, origin, thread_id)):
            return False
        yield from delete_thread(ctx, thread_id)
        return True

    return exclusively(ctx, ctx.keys.moved_thread(thread_id), delete())


class ItemLedger:
    """Which items came from one database. It is one object in the target, and spells out no name."""

    def __init__(self, store: OnBucket, origin: str) -> None:
        self.store, self.key = store, store._ctx.keys.origins + origin
        self.origin, self._saved = origin, store._run(read_ledger(store._ctx, origin))
        self._times = dict(self._saved)
        self._in_source: set[bytes] = set()

    def seen(self, item: Item) -> None:
        self._in_source.add(digest_of(item))

    def arrived(self, there: Item) -> None:
        self._times[digest_of(there)] = seconds(there.updated_at)

    def gone(self) -> Iterator[Memory]:
        """Call it once the whole source has been seen. It forgets what is no longer a mere copy."""
        missing, is_whole = self._times.keys() - self._in_source, True
        for memory in old_items.read(self.store) if missing else ():
            if not isinstance(memory, Memory):
                is_whole = False
            elif digest_of(memory.item) in missing and self._is_a_copy(memory):
                missing.remove(digest_of(memory.item))
                yield memory
        for digest in missing if is_whole else ():
            del self._times[digest]

    def _is_a_copy(self, memory: Memory) -> bool:
        if self._times[digest_of(memory.item)] != seconds(memory.item.updated_at):
            return False
        return not self.store._run(item_import.is_closed(self.store._ctx, tuple(memory.item.namespace)))

    def delete(self, memories: list[Memory]) -> Op[list[Memory]]:
        """Gives those that went. One that has been put again since `gone` read it stays."""
        pairs = zip(memories, (yield from item_import.held(self.store._ctx, memories)), strict=True)
        due = [it for it, there in pairs if there and there.item.updated_at == it.item.updated_at]
        yield from store_batch.batch(self.store._ctx, None, [PutOp(it.item.namespace, it.item.key, None) for it in due])
        for memory in due:
            del self._times[digest_of(memory.item)]
        return due

    def save(self) -> None:
        if self._times != self._saved:
            self.store._run(one(Put(self.key, b"".join(RECORD.pack(*pair) for pair in self._times.items()))))
            self._saved = dict(self._times)
