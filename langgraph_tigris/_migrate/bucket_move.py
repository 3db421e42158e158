"""Moving one thread into a bucket: telling whether it needs an import, also beside pods that have a fallback."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import DamagedObjectError, EncryptionError
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Get, Op
from langgraph_tigris._io.waves import both, one
from langgraph_tigris._migrate import deletions
from langgraph_tigris._migrate.comparing import AHEAD, History, Summary, Verdict, compare, last_saved_at, report_of
from langgraph_tigris._migrate.faults import MigrationSide
from langgraph_tigris._migrate.importers import receipts
from langgraph_tigris._migrate.importers.exclusive import exclusively
from langgraph_tigris._migrate.importers.old_threads import NextCheckpoint, OldThreads
from langgraph_tigris._migrate.importers.receipts import Outline, Receipt
from langgraph_tigris._migrate.importers.thread_fallback import DELETED
from langgraph_tigris._migrate.importers.thread_import import ThreadImport, complete, is_due, twice_if_overtaken
from langgraph_tigris._migrate.items import TO_RESTORE
from langgraph_tigris._migrate.readers.export import OldestFirst
from langgraph_tigris._migrate.readers.ours import OnBucket, alone
from langgraph_tigris._migrate.readers.threads import ThreadReader
from langgraph_tigris._reports import MigrateReport

_LEFT_BEHIND = f"The source has been written to since this thread moved over. Stop what writes there. {TO_RESTORE}"
MAY_HAVE_DIVERGED = f"The target has newer turns, and may lack some of the source's. {TO_RESTORE}"
_STARTED_AGAIN = (
    "The source has deleted it since it was copied, and has a new thread by that id. To put that in the place of the "
    "copy, pass --delete or delete=True."
)


class _InTheSource(Exception):
    """Carries an error past the code that blames the target."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass
class BucketMove:
    reader: ThreadReader
    source: MigrationSide
    into: OnBucket
    target: MigrationSide
    replace: bool
    stopping: threading.Event
    origin: str | None = None
    delete: bool = False

    def __post_init__(self) -> None:
        self.ctx = alone(self.into)
        self.old = OldThreads(lambda: self.reader, self._reading)
        # The threads that were deleted or erased beside a fallback, and so were not brought.
        self.left_out: set[str] = set()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self.source.blamed():
                self._check_not_stopping()
                yield
        except Exception as error:
            raise _InTheSource(error) from None

    def _check_not_stopping(self) -> None:
        if self.stopping.is_set():
            raise InterruptedError

    def run(self, thread_id: str) -> MigrateReport:
        try:
            outline = self.old.outline(thread_id)
            with self.target.blamed():
                return self.into._run(self.move(thread_id, outline))
        except _InTheSource as carrier:
            raise carrier.error from carrier.error.__cause__

    def move(self, thread_id: str, outline: Outline, is_locked: bool = False) -> Op[MigrateReport]:
        if outline.newest is None:
            return MigrateReport()
        ctx = self.ctx
        there, has_fallback = yield from both(list_thread(ctx, thread_id), exists(ctx.keys.moved))
        if has_fallback:
            settled = yield from self._settled_beside_a_fallback(outline, there)
        else:
            settled = self._settled_by_its_receipt(outline, there)
        if settled:
            return settled
        if not is_locked:
            marker = ctx.keys.moved_thread(thread_id)
            return (
                yield from twice_if_overtaken(lambda: exclusively(ctx, marker, self.move(thread_id, outline, True)))
            )
        if there.listed() and not has_fallback:
            return (yield from self._update(outline, there))

        earlier = receipts.receipt_in(there) if there.listed() else None
        mark = self._mark(thread_id, earlier, is_whole=not there.listed())
        brought = yield from ThreadImport(ctx, self.old, outline, there, mark).run()
        if brought is None and (yield from exists(ctx.keys.moved)):
            self.left_out.add(thread_id)
        report = _report(brought)
        return replace(report, copied=max(0, report.checkpoints - (earlier.checkpoints if earlier else 0)))

    def _settled_beside_a_fallback(self, outline: Outline, there: ThreadListing) -> Op[MigrateReport | None]:
        thread_id, receipt = there.thread_id, receipts.receipt_in(there)
        if moved := (yield from one(Get(self.ctx.keys.moved_thread(thread_id)))):
            if not there.listed():
                self.left_out.add(thread_id)
            elif moved.data not in (DELETED, outline.digest.encode()):
                return MigrateReport(skipped={thread_id: _LEFT_BEHIND})
            return _report(receipt)
        if is_due(outline, there):
            return None
        if receipt and receipt.source == outline.digest:
            return _report(receipt)
        return MigrateReport(skipped={thread_id: MAY_HAVE_DIVERGED})

    def _settled_by_its_receipt(self, outline: Outline, there: ThreadListing) -> MigrateReport | None:
        receipt = receipts.receipt_in(there)
        if self.replace or receipt is None or not there.listed():
            return None
        is_unchanged = (receipt.source, receipt.target) == (outline.digest, receipts.outline_of(there).digest)
        lacks_its_mark = self.origin and not receipt.origin
        return _report(receipt) if is_unchanged and not lacks_its_mark else None

    def _update(self, outline: Outline, there: ThreadListing) -> Op[MigrateReport]:
        """The target has some version of the thread, with which the source's must be compared."""
        thread_id = there.thread_id
        if (yield from self._has_started_again(there)):
            if not self.delete:
                return MigrateReport(skipped={thread_id: _STARTED_AGAIN})
            return replace((yield from self._replace(outline, there)), deleted=[thread_id])
        try:
            had: History | None = yield from self._history(OldestFirst(self.ctx.cold(), thread_id).next)
        except (DamagedObjectError, EncryptionError):
            if not self.replace:
                raise
            had = None
        wanted = yield from self._history(self.old.oldest_first(thread_id))
        if not wanted:
            return MigrateReport()
        mark = self._mark(thread_id, receipts.receipt_in(there), is_whole=False)
        match compare(thread_id, wanted, had, self.replace):
            case Verdict.AHEAD:
                return MigrateReport(skipped={thread_id: AHEAD})
            case Verdict.ARRIVED:
                return (yield from self._confirm(outline, there, wanted, mark))
            case Verdict.BEHIND if had is not None:
                kept = had.keys() - wanted.keys()
                brought = yield from ThreadImport(self.ctx, self.old, outline, there, mark, True, kept).run()
                return replace(_report(brought), copied=len(wanted.items() - had.items()))
        return replace((yield from self._replace(outline, there)), replaced=1)

    def _history(self, next_checkpoint: NextCheckpoint) -> Op[History]:
        history: History = {}
        while carried := (yield from next_checkpoint()):
            self._check_not_stopping()
            history[carried.key] = Summary.of(carried)
        return history

    def _replace(self, outline: Outline, there: ThreadListing) -> Op[MigrateReport]:
        mark = self._mark(there.thread_id, None, is_whole=True)
        report = _report((yield from ThreadImport(self.ctx, self.old, outline, there, mark, is_compared=True).run()))
        return replace(report, copied=report.checkpoints)

    def _confirm(self, outline: Outline, there: ThreadListing, wanted: History, mark: str) -> Op[MigrateReport]:
        """The target has every checkpoint, and needs at most some markers."""
        thread_id, report = there.thread_id, report_of(wanted)
        # A restore that finds a thread as it was must not age it. It may be a fresh copy of an old one.
        saved_at = None if self.old.is_a_bucket else last_saved_at(wanted)
        extras = yield from self.old.extras(thread_id)
        # What only the source has pruned stays in the target's history.
        yield from complete(self.ctx, thread_id, extras._replace(unlisted=set()), saved_at)
        now = yield from list_thread(self.ctx, thread_id)
        # A receipt would vouch for a turn that was saved after we had compared.
        if now.listed() and now.contents <= there.contents:
            yield from receipts.leave(self.ctx, now, outline.digest, report.checkpoints, report.writes, mark)
        return report

    def _has_started_again(self, there: ThreadListing) -> Op[bool]:
        """Whether the source deleted the thread and then used its id again. Copying would join the two histories."""
        if not (self.origin and (yield from deletions.is_a_copy(self.ctx, self.origin, there.thread_id))):
            return False
        first = yield from self.old.oldest_first(there.thread_id)()
        # After a prune, the oldest checkpoint that is left is from a later step.
        if first is None or there.latest is None or first.parent_id or first.saved.metadata.get("step", 0) > 0:
            return False
        return first.key[1] > there.latest.checkpoint_id

    def _mark(self, thread_id: str, earlier: Receipt | None, is_whole: bool) -> str:
        """A thread is the source's only if all of it came from there. Release 0.2 did not record that."""
        ours = receipts.mark_of(self.origin, thread_id)
        if earlier and not is_whole:
            return earlier.origin or ours
        return ours if is_whole else receipts.UNMARKED


def _report(receipt: Receipt | None) -> MigrateReport:
    return MigrateReport(1, receipt.checkpoints, receipt.writes) if receipt else MigrateReport(1)
