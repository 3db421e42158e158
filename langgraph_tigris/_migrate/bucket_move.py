"""Moving one thread into a bucket, by the quickest way that is safe, and beside any pods that have a fallback."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

from langgraph_tigris._api.lock import ThreadLock
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Get, Op
from langgraph_tigris._io.waves import both, one
from langgraph_tigris._migrate import deletions
from langgraph_tigris._migrate.importers import receipts, thread_import
from langgraph_tigris._migrate.importers.exclusive import LEASE_SECONDS, WAIT_SECONDS, exclusively, tickets_for
from langgraph_tigris._migrate.importers.old_threads import OldThreads
from langgraph_tigris._migrate.importers.receipts import Outline, Receipt
from langgraph_tigris._migrate.importers.thread_import import ThreadImport, TooLarge
from langgraph_tigris._migrate.items import TO_RESTORE
from langgraph_tigris._migrate.thread_move import ThreadMove
from langgraph_tigris._reports import MigrateReport

T = TypeVar("T")
# A larger thread goes checkpoint by checkpoint, and not through memory.
_MOST_BYTES = 64 << 20
_LEFT_BEHIND = f"The source has been written to since this thread moved over. Stop what writes there. {TO_RESTORE}"
MAY_HAVE_DIVERGED = f"The target has newer turns, and may lack some of the source's. {TO_RESTORE}"
_STARTED_AGAIN = (
    "The source has deleted it since it was copied, and has a new thread by that id. To put that in the place of the "
    "copy, pass --delete or delete=True."
)


class _InTheSource(Exception):
    """Carries an error past the code that blames the target."""


class BucketMove:
    def __init__(self, move: ThreadMove, origin: str | None, delete: bool) -> None:
        self.origin, self.delete = origin, delete
        self.move, self.old = move, OldThreads(lambda: move.reader, self._reading)
        self.saver: Any = move.into.saver
        # The threads that were deleted or erased beside a fallback, and so were not brought.
        self.left_out: set[str] = set()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self.move.source.blamed():
                if self.move.stopping.is_set():
                    raise InterruptedError
                yield
        except Exception as error:
            raise _InTheSource from error

    def run(self, thread_id: str) -> MigrateReport:
        try:
            outline = self.old.outline(thread_id)
            while (report := self._run(self._at_once(thread_id, outline, locked=False))) is None:
                if report := self._bit_by_bit(thread_id, outline):
                    break
        except _InTheSource as carrier:
            raise cast(Exception, carrier.__cause__) from cast(Exception, carrier.__cause__).__cause__
        return report

    def _run(self, op: Op[T]) -> T:
        with self.move.target.blamed():
            return cast(T, self.saver._run(op))

    def _at_once(self, thread_id: str, outline: Outline, locked: bool) -> Op[MigrateReport | None]:
        """None if the target has another version of the thread, with which the source's must be compared."""
        ctx, marker = self.saver._ctx, self.saver._ctx.keys.moved_thread(thread_id)
        there, has_fallback = yield from both(list_thread(ctx, thread_id), exists(ctx.keys.moved))
        receipt = receipts.receipt_in(there)
        if outline.newest is None:
            return MigrateReport()
        if has_fallback and (moved := (yield from one(Get(marker)))):
            if not there.listed():
                self.left_out.add(thread_id)
            elif moved.data not in (thread_import.DELETED, outline.digest.encode()):
                return MigrateReport(skipped={thread_id: _LEFT_BEHIND})
            return _report(receipt)
        if has_fallback and not thread_import.is_due(outline, there):
            is_ahead = receipt is None or receipt.source != outline.digest
            return MigrateReport(skipped={thread_id: MAY_HAVE_DIVERGED}) if is_ahead else _report(receipt)
        if not has_fallback and there.listed():
            is_unchanged = receipt and receipt[:2] == (outline.digest, receipts.outline_of(there).digest)
            is_marked = receipt and (receipt.origin or not self.origin)
            return _report(receipt) if is_unchanged and is_marked and not self.move.replace else None
        if not locked:
            return (
                yield from thread_import.twice_if_overtaken(
                    lambda: exclusively(ctx, marker, self._at_once(thread_id, outline, locked=True))
                )
            )
        with suppress(TooLarge):
            most_bytes = float("inf") if has_fallback else _MOST_BYTES
            mark = self._mark(thread_id, receipt, is_whole=not there.listed())
            brought = yield from ThreadImport(ctx, self.old, thread_id, most_bytes, mark).run(outline, there)
            if brought is None and has_fallback:
                self.left_out.add(thread_id)
            report, had = _report(brought), receipt.checkpoints if receipt and there.listed() else 0
            return replace(report, copied=max(0, report.checkpoints - had))
        return None

    def _bit_by_bit(self, thread_id: str, outline: Outline) -> MigrateReport | None:
        """None if a pod with a fallback has started meanwhile."""
        ctx = self.saver._ctx
        tickets = tickets_for(ctx, ctx.keys.moved_thread(thread_id))
        with ExitStack() as stack:
            with self.move.target.blamed():
                stack.enter_context(
                    ThreadLock(self.saver._runner, ctx, thread_id, WAIT_SECONDS, LEASE_SECONDS, tickets)
                )
            if self._run(exists(ctx.keys.moved)):
                return None
            if started_again := self._has_started_again(thread_id):
                if not self.delete:
                    return MigrateReport(skipped={thread_id: _STARTED_AGAIN})
                with self.move.target.blamed():
                    self.move.into.delete(thread_id)
            report = self.move.run(thread_id)
            report.deleted = [thread_id] if started_again else []
            # An erasure that began meanwhile may have looked before the thread was in the index.
            is_new = report.copied == report.checkpoints > 0
            if is_new and self._run(exists(ctx.keys.moved + "index/")):
                self.move.into.delete(thread_id)
                return None
            if report.threads:
                there = self._run(list_thread(ctx, thread_id))
                mark = self._mark(thread_id, receipts.receipt_in(there), is_whole=is_new)
                self._run(receipts.leave(ctx, there, outline.digest, report.checkpoints, report.writes, mark))
            return report

    def _has_started_again(self, thread_id: str) -> bool:
        """Whether the source deleted the thread and then used its id again. Copying would join the two histories."""
        ctx = self.saver._ctx
        if not (self.origin and self._run(deletions.is_a_copy(ctx, self.origin, thread_id))):
            return False
        first, latest = next(self.old.entries(thread_id), None), self._run(list_thread(ctx, thread_id)).latest
        # After a prune, the oldest checkpoint that is left is from a later step.
        if first is None or latest is None or first.parent_id or first.saved.metadata.get("step", 0) > 0:
            return False
        return bool(first.key[1] > latest.checkpoint_id)

    def _mark(self, thread_id: str, earlier: Receipt | None, is_whole: bool) -> str:
        """A thread is the source's only if all of it came from there. Release 0.2 did not record that."""
        ours = receipts.mark_of(self.origin, thread_id)
        if earlier and not is_whole:
            return earlier.origin or ours
        return ours if is_whole else receipts.UNMARKED


def _report(receipt: Receipt | None) -> MigrateReport:
    return MigrateReport(1, receipt.checkpoints, receipt.writes) if receipt else MigrateReport(1)
