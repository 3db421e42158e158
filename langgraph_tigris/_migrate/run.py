"""One migration: move the threads, several at a time, then the items, and tell what was left behind."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from langgraph_tigris._errors import ConflictError, InvalidArgumentError, UnsupportedError
from langgraph_tigris._first_use import legacy
from langgraph_tigris._io.pager import exists
from langgraph_tigris._migrate import deletions, items
from langgraph_tigris._migrate.bucket_move import MAY_HAVE_DIVERGED, BucketMove
from langgraph_tigris._migrate.comparing import AHEAD
from langgraph_tigris._migrate.deletions import GONE
from langgraph_tigris._migrate.ends import End
from langgraph_tigris._migrate.faults import MigrationSkips
from langgraph_tigris._migrate.readers.bucket_threads import BucketThreads
from langgraph_tigris._migrate.readers.choice import foreign, reader_of
from langgraph_tigris._migrate.readers.legacy import LegacyThreads
from langgraph_tigris._migrate.readers.origins import origin_of
from langgraph_tigris._migrate.readers.ours import is_on_a_bucket
from langgraph_tigris._migrate.readers.threads import ThreadReader
from langgraph_tigris._migrate.thread_move import ThreadMove
from langgraph_tigris._reports import MigrateReport

_COUNTS = ("threads", "checkpoints", "writes", "items", "copied", "replaced")
ABSENT = "The source has no such thread."


class Choices(NamedTuple):
    thread_ids: list[str] | None
    workers: int
    replace: bool
    delete: bool
    progress: Callable[[MigrateReport], None]


class Migration:
    def __init__(self, source: End, target: End, choices: Choices, needs_vectors: bool) -> None:
        self.source, self.target, self.needs_vectors = source, target, needs_vectors
        self.chosen, self.workers, self.replace, self.delete, self.progress = choices
        with target.side.blamed():
            is_ours = is_on_a_bucket(target.saver)
            self.into = BucketThreads(target.saver) if is_ours else foreign(target.saver, is_source=False)
        with source.side.blamed():
            self.own = reader_of(source.saver)
            # Only a bucket has a place to record where its threads came from.
            self.origin = origin_of(source.saver, "checkpoints") if isinstance(self.into, BucketThreads) else None
        self.in_place = isinstance(self.own, BucketThreads) and _place(self.own) == _place(self.into)
        self.report = MigrateReport()
        self.skips = MigrationSkips(self.report)
        self.verified: set[str] = set()
        self.stopping = threading.Event()

    def run(self) -> MigrateReport:
        chosen, report, item_move = self.chosen, self.report, None
        if self.source.store and self.target.store and chosen is None and not self.in_place:
            item_move = items.ItemMove(self.source, self.target, self.replace, self.needs_vectors, self.skips)
        if self.delete and not (self.origin or (item_move and item_move.ledger)):
            raise UnsupportedError(
                "delete works only from SQLite, MongoDB or PostgreSQL, whose role must be able to call "
                "pg_control_system(), into a bucket or a folder. A backup keeps what its bucket has deleted."
            )
        if self.replace:
            self._refuse_to_undo_a_cutover()
        for reader in self._readers():
            self._threads(reader, self.source.side.each(reader.thread_ids() if chosen is None else chosen))
        if self.in_place:
            self._end_the_conversion()
        for part in item_move.run() if item_move else ():
            self._add(part)
        self._deletions(item_move)
        if chosen is None:
            self._note_finished(item_move)
        for thread_id in set(chosen or ()) - self.verified - set(report.deleted):
            report.skipped.setdefault(thread_id, ABSENT)
        if report.skipped or report.skipped_items or report.deleted or report.deleted_items:
            self.progress(report)
        self.skips.raise_first()
        return report

    def _deletions(self, item_move: items.ItemMove | None) -> None:
        report = self.report
        # A database that was emptied once its data had moved must not take the only copy with it.
        is_emptied = self.chosen is None and report == MigrateReport()
        delete = self.delete and not is_emptied
        if self.origin and isinstance(self.into, BucketThreads):
            self._deleted_threads(self.into, self.origin, delete)
        if item_move:
            item_move.settle_deletions(delete)
        if self.delete and is_emptied and (report.skipped or report.skipped_items):
            self.progress(report)
            raise ConflictError(
                "The source is now empty, so delete would remove all that ever came from it. Nothing was deleted. If "
                "you mean that, name the threads with --thread or thread_ids, and delete the items through the store."
            )

    def _note_finished(self, item_move: items.ItemMove | None) -> None:
        with self.target.side.blamed():
            if self.origin and isinstance(self.into, BucketThreads) and not self.report.skipped:
                self.into.bucket._run(deletions.note_finished(self.into.ctx, self.origin))
            if (ledger := item_move and item_move.ledger) and not self.report.skipped_items:
                ledger.store._run(deletions.note_finished(ledger.store._ctx, ledger.origin))

    def _deleted_threads(self, into: BucketThreads, origin: str, delete: bool) -> None:
        run, ctx = into.bucket._run, into.ctx
        with self.target.side.blamed():
            copies = run(deletions.copied_threads(ctx, origin)) if self.chosen is None else self.chosen
        for thread_id in dict.fromkeys(copies):
            if thread_id in self.verified or thread_id in self.report.skipped:
                continue
            try:
                with self.source.side.blamed():
                    # It may have been created after the listing of the source had passed its id.
                    if self.own.has(thread_id):
                        continue
                with self.target.side.blamed():
                    if delete and run(deletions.delete_copy(ctx, origin, thread_id)):
                        self.report.deleted.append(thread_id)
                    elif not delete and run(deletions.is_a_copy(ctx, origin, thread_id)):
                        self.report.skipped[thread_id] = GONE
            except Exception as error:
                self.skips.thread(thread_id, error)

    def _refuse_to_undo_a_cutover(self) -> None:
        holders = [each for each in (self.target.saver, self.target.store) if is_on_a_bucket(each)]
        with self.target.side.blamed():
            has_markers = any(each._run(exists(each._ctx.keys.moved)) for each in holders)
        if has_markers:
            raise ConflictError(
                "The target has had a fallback, and replace would undo what was written and erased there since. "
                + items.TO_RESTORE
            )

    def _readers(self) -> list[ThreadReader]:
        readers = [] if self.in_place else [self.own]
        with self.source.side.blamed():
            if isinstance(self.own, BucketThreads) and self.own.bucket._run(legacy.has_legacy_threads(self.own.ctx)):
                readers.insert(0, LegacyThreads(self.own.saver))
        if not readers:
            raise InvalidArgumentError("The source and the target are the same place.")
        return readers

    def _mover(self, reader: ThreadReader) -> BucketMove | ThreadMove:
        source, target = self.source.side, self.target.side
        if isinstance(self.into, BucketThreads):
            return BucketMove(
                reader, source, self.into.bucket, target, self.replace, self.stopping, self.origin, self.delete
            )
        return ThreadMove(reader, source, self.into, target, self.replace, self.stopping)

    def _end_the_conversion(self) -> None:
        """Writes have been refused since the first thread was converted, or the others would start from nothing."""
        is_whole = self.chosen is None and set(self.report.skipped.values()) <= {AHEAD, MAY_HAVE_DIVERGED}
        if is_whole and isinstance(self.into, BucketThreads):
            with self.target.side.blamed():
                self.into.bucket._run(legacy.end_conversion(self.into.ctx))

    def _threads(self, reader: ThreadReader, thread_ids: Iterator[str]) -> None:
        mover = self._mover(reader)
        running: dict[Future[MigrateReport], str] = {}

        def collect() -> None:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                thread_id = running.pop(future)
                try:
                    part = future.result()
                except Exception as error:
                    self.skips.thread(thread_id, error)
                    part = MigrateReport()
                if part.threads:
                    self.verified.add(thread_id)
                    # A converted bucket has the thread twice, and the target is ahead only of the old one.
                    if self.report.skipped.get(thread_id) in (AHEAD, MAY_HAVE_DIVERGED):
                        del self.report.skipped[thread_id]
                self._add(part)

        with ThreadPoolExecutor(self.workers, "langgraph-tigris-migrate") as pool:
            try:
                for thread_id in thread_ids:
                    if len(running) >= self.workers:
                        collect()
                    running[pool.submit(mover.run, thread_id)] = thread_id
                while running:
                    collect()
            except BaseException:
                self.stopping.set()
                raise
        if isinstance(mover, BucketMove) and mover.left_out:
            self._tell_of_left_out(mover.left_out)

    def _tell_of_left_out(self, thread_ids: set[str]) -> None:
        """In a whole migration that is the right result. A thread that was asked for by its id has not come."""
        why = f"removed from the target while it had a fallback. {items.TO_RESTORE}"
        if self.chosen is None:
            warnings.warn(f"{len(thread_ids):,} of the threads stay gone, because they were {why}", stacklevel=1)
        else:
            self.report.skipped |= dict.fromkeys(sorted(thread_ids), f"It was {why}")
            self.report.threads -= len(thread_ids)

    def _add(self, part: MigrateReport) -> None:
        for name in _COUNTS:
            setattr(self.report, name, getattr(self.report, name) + getattr(part, name))
        self.report.skipped |= part.skipped
        self.report.deleted += part.deleted
        self.progress(self.report)


def _place(threads: ThreadReader) -> object:
    if not isinstance(threads, BucketThreads):
        return None
    connection = threads.bucket._connection
    return connection.endpoint, connection.address.url.partition("://")[2], connection.address.scheme == "memory"
