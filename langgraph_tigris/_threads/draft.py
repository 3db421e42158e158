"""The one way to give a thread other contents, for a copy, a branch, a restore, a promotion and an import.

The new objects are stored beside the thread's own, under a *draft* that keeps them from counting. A fence with the
draft's seq then ends the old objects and makes the new ones count, in one PUT. A crash before it changes nothing.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import NamespaceListing
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import ConflictError, LateError, TigrisError
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import activity, keys, limits
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op, Put, Sleep
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import WAVE, batches, delete, gather
from langgraph_tigris._threads import fencing

T = TypeVar("T")
_COMMITTING = b"committing"
# For so long a draft that has made its last check holds up other writers. After that, its process counts as dead.
_COMMIT_SECONDS = 10


class Draft:
    def __init__(self, ctx: Context, there: ThreadListing) -> None:
        self.ctx, self.thread_id, self.thread = ctx, there.thread_id, there.thread
        # Taken now, and not at the commit. A delete that lists the draft goes above it, and so always wins.
        self.seq = fencing.fresh_seq(ctx, there)
        self._fence = there.fences.fence
        self._marker = keys.draft(self.thread, self.seq)
        self._written: list[str] = []
        self._checked, self._checked_at = there, ctx.clock()
        # When we last sent an object of the thread.
        self._active_at = self._checked_at

    def writing(self, fill: Op[T]) -> Op[T]:
        """Open the draft, and run what stores its objects and checks them. If that fails, the draft is abandoned."""
        yield from before_writing(self.ctx, THREADS)
        yield from self._or_abandon(self._send([Put(self._marker)]))
        return (yield from self._or_abandon(fill))

    def _or_abandon(self, op: Op[T]) -> Op[T]:
        try:
            return (yield from op)
        except Exception:
            # A sweep removes what this fails to.
            with suppress(TigrisError):
                yield from self.abandon()
            raise

    def store(self, puts: Iterable[Put]) -> Op[None]:
        """Objects of the thread, stamped with `seq`. A tag or an activity brings its index entries."""
        puts = list(puts)
        self._written += [put.key for put in puts]
        yield from self._send(puts)
        yield from self._send([Put(key) for key in self._entries(put.key for put in puts)])

    def _send(self, puts: list[Put]) -> Op[None]:
        """A draft that has stood still is given up for good.

        A sweep may be freeing it, unseen by any check of ours. Or a delete has taken it, and that fence has gone too.
        """
        for wave in batches(puts, WAVE):
            started, is_late = self.ctx.clock(), self.ctx.is_past(self._active_at + limits.SEND_SECONDS)
            try:
                yield [replace(put, is_late=is_late) for put in wave]
            except LateError:
                raise ConflictError(
                    f"This call stood still for so long that a sweep may have taken its work meanwhile. Thread "
                    f"{self.thread_id!r} is left as it is. Try again."
                ) from None
            if wave[0].key.startswith(self.thread):
                self._active_at = started

    def remove(self, stored: list[str]) -> Op[None]:
        """Take back some of the objects that `store` was given."""
        yield from delete(self._entries(stored))
        yield from delete(stored)
        gone = set(stored)
        self._written = [key for key in self._written if key not in gone]

    def check(self) -> Op[ThreadListing]:
        """The last look before the commit. A write that this misses sees the marker, and waits for the outcome."""
        now = self._checked = yield from self._look()
        if not self._may_commit(now):
            raise self.overtaken()
        return now

    def _look(self) -> Op[ThreadListing]:
        self._checked_at = self.ctx.clock()
        yield from self._send([Put(self._marker, _COMMITTING)])
        return (yield from list_thread(self.ctx, self.thread_id))

    def _may_commit(self, now: ThreadListing) -> bool:
        # After a long stall, a sweep may have taken some of the draft.
        is_whole = self.seq in now.fences.drafts and {meta.key for meta in now.objects}.issuperset(self._written)
        return is_whole and now.fences.fence in ("", self._fence)

    def commit(self, reason: fencing.Reason) -> Op[None]:
        """1. We check. 2. We stand still. 3. A run stops waiting for us, and its turn is acknowledged."""
        seconds = _COMMIT_SECONDS / 2
        while True:
            with suppress(LateError):
                yield from fencing.put_up(self.thread, self.seq, reason, self.ctx.is_past(self._checked_at + seconds))
                break
            if (yield from self._has_committed()):
                break
            # Listing a very long thread can itself take longer.
            seconds *= 2
        yield from fencing.clear_thread(self.ctx, self.thread_id)

    def _has_committed(self) -> Op[bool]:
        """Whether an earlier attempt at the fence has landed. If not, this is the last check again."""
        try:
            if (yield from list_top(NamespaceRef.of(self.ctx, self.thread_id, ""))).fences.fence == self.seq:
                return True
            now = yield from self._look()
            if now.fences.fence != self.seq and not (self._may_commit(now) and now.contents == self._checked.contents):
                raise self.overtaken()
        except ConflictError:
            # After any other error, the objects may be the thread's by now.
            with suppress(TigrisError):
                yield from self.abandon()
            raise
        return now.fences.fence == self.seq

    def overtaken(self) -> ConflictError:
        return ConflictError(f"Thread {self.thread_id!r} was deleted or changed meanwhile, and is left as it is.")

    def abandon(self) -> Op[None]:
        yield from delete(self._entries(self._written))
        yield from delete(self._written)
        yield from delete([self._marker])

    def erase(self) -> Op[None]:
        """As `abandon`, with the old versions. The erasure that wants them gone may have passed already."""
        yield from self.abandon()
        yield from purge_keys(self.thread, [*self._written, self._marker])
        yield from gather((purge_keys(key, [key]) for key in self._entries(self._written)), 64)

    def _entries(self, thread_keys: Iterable[str]) -> list[str]:
        return activity.entries_of(self.ctx.keys, self.thread_id, thread_keys)


def after_its_commit(root: NamespaceRef, listing: NamespaceListing) -> Op[Fences]:
    """The thread's fences, once no draft in this listing is about to become the thread."""
    fences = listing.fences
    while any(fences.drafts[seq].size for seq in fences.open_drafts):
        pager, fences = Pager(root.folder + keys.TOP), Fences()
        fences.add((yield from pager.rest()))
        markers = (fences.drafts[seq] for seq in fences.open_drafts)
        if not any(marker.size and pager.now - marker.modified < _COMMIT_SECONDS for marker in markers):
            break
        yield [Sleep(0.05)]
    return fences
