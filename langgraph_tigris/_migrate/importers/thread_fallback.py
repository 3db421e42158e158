"""`fallback=` for threads: each is imported when it is first touched."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import both, one
from langgraph_tigris._migrate.comparing import Diverged
from langgraph_tigris._migrate.importers import receipts
from langgraph_tigris._migrate.importers.copies import FallbackOrigin, is_as_it_arrived
from langgraph_tigris._migrate.importers.exclusive import blocking, exclusively
from langgraph_tigris._migrate.importers.old_threads import OldThreads
from langgraph_tigris._migrate.importers.receipts import Outline
from langgraph_tigris._migrate.importers.thread_import import ThreadImport, is_due, twice_if_overtaken
from langgraph_tigris._migrate.readers.checks import check_fallback
from langgraph_tigris._threads import fencing
from langgraph_tigris._threads.delete import delete_thread

# The body of a deleted thread's marker. A moved one's has the digest of what the old side held.
DELETED = b"-"


@dataclass
class ThreadFallback:
    """Once a thread has its marker under moved/, the bucket alone has the say over it."""

    old: OldThreads
    origin: FallbackOrigin
    # It carries values as bytes where it can, as the old side's does.
    serde: Callable[[SerializerProtocol], SerializerProtocol]
    _is_checked: bool = field(default=False, init=False)

    def move(self, ctx: Context, thread_id: str, for_good: bool) -> Op[None]:
        marker = ctx.keys.moved_thread(thread_id)
        if ctx.cache.get(marker):
            return
        if not (yield from one(Head(marker))):
            outline = yield from blocking(lambda: self._outline(ctx, thread_id))
            if outline.newest is not None:
                yield from twice_if_overtaken(lambda: exclusively(ctx, marker, self._move(ctx, thread_id, outline)))
            else:
                yield from self._delete_a_copy(ctx, thread_id)
                if not for_good:
                    return
                yield [Put(marker)]
        ctx.cache.set(marker, True)

    def _outline(self, ctx: Context, thread_id: str) -> Outline:
        if not self._is_checked:
            with self.old.guard():
                check_fallback(self.old.open().saver, "checkpoints", ctx.codec)
            self._is_checked = True
        return self.old.outline(thread_id)

    def _delete_a_copy(self, ctx: Context, thread_id: str) -> Op[None]:
        """1. An early migration copies the thread. 2. The old application deletes it. 3. We would carry it on."""
        marker, origin = ctx.keys.moved_thread(thread_id), (yield from self.origin.if_its_deletes_count(ctx))

        def is_a_copy() -> Op[bool]:
            return origin is not None and is_as_it_arrived((yield from list_thread(ctx, thread_id)), origin)

        def is_deleted() -> bool:
            # A database that was emptied once its data had moved must not take the only copy with it.
            with self.old.guard():
                return not self.old.reader.has(thread_id) and next(self.old.reader.thread_ids(), None) is not None

        def delete() -> Op[None]:
            if (yield from is_a_copy()) and not (yield from one(Head(marker))) and (yield from blocking(is_deleted)):
                yield from delete_thread(replace(ctx, fallback=None), thread_id)

        if (yield from is_a_copy()):
            yield from exclusively(ctx, marker, delete())

    def _move(self, ctx: Context, thread_id: str, outline: Outline) -> Op[None]:
        marker, carrying = ctx.keys.moved_thread(thread_id), ctx.with_serde(self.serde(ctx.codec.serde))
        has_moved, there = yield from both(one(Head(marker)), list_thread(ctx, thread_id))
        if has_moved:
            return
        # With the digest of what came over, a later migration can tell if the old side has more.
        digest = outline.digest
        if is_due(outline, there):
            try:
                yield from ThreadImport(carrying, self.old, outline, there).run()
            except Diverged:
                digest = ""
        else:
            if receipt := receipts.receipt_in(there):
                digest = receipt.source
            if there.fences.drafts:
                yield from fencing.clear_thread(ctx, thread_id)
        yield [Put(marker, digest.encode(), immutable=True)]

    def close(self, ctx: Context, thread_id: str) -> Op[None]:
        marker = ctx.keys.moved_thread(thread_id)
        closing = one(Put(marker, DELETED))
        yield from closing if (yield from one(Head(marker))) else exclusively(ctx, marker, closing)
