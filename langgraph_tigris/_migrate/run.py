"""`migrate`: move the threads, several at a time, then the items, and tell what was left behind."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, Unpack

from langgraph.checkpoint.base import BaseCheckpointSaver

from langgraph_tigris._adapters import items as old_items
from langgraph_tigris._adapters.bucket_threads import BucketThreads
from langgraph_tigris._adapters.choice import reader_of
from langgraph_tigris._adapters.threads import Threads
from langgraph_tigris._api.connection import ConnString
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.persistence import Bundle
from langgraph_tigris._errors import ConflictError, InvalidArgumentError
from langgraph_tigris._first_use.legacy import has_legacy_threads
from langgraph_tigris._io.context import many
from langgraph_tigris._io.pager import exists
from langgraph_tigris._migrate import items, omissions
from langgraph_tigris._migrate.bucket_move import BucketMove
from langgraph_tigris._migrate.ends import End, opaque, open_end
from langgraph_tigris._migrate.faults import Skips
from langgraph_tigris._migrate.legacy import LegacyThreads
from langgraph_tigris._migrate.thread_move import ThreadMove
from langgraph_tigris._reports import MigrateReport

_COUNTS = ("threads", "checkpoints", "writes", "items", "copied", "replaced")
Endpoint = ConnString | BaseCheckpointSaver[Any] | Bundle


def migrate(
    source: Endpoint,
    target: Endpoint,
    *,
    thread_ids: Iterable[str] | None = None,
    workers: int = 8,
    replace: bool = False,
    progress: Callable[[MigrateReport], None] | None = None,
    **options: Unpack[PersistenceOptions],
) -> MigrateReport:
    """Copy threads, and store items where both ends have a store, and verify them. The source is only read.

    Each end is a URL (opened with `options`), a saver or a bundle. `thread_ids` copies just those threads, and no
    items. After an interruption, call it again: until it returns, a thread in the target may be at an earlier turn.
    A thread or item that has changed in the target is skipped and named, unless `replace` rolls it back.
    """
    if not isinstance(workers, int) or workers < 1:
        raise InvalidArgumentError("workers must be 1 or more.")
    if options.get("fallback"):
        raise InvalidArgumentError("migrate takes no fallback. It sees by itself whether the target has one.")
    if "store_url" in options:
        raise InvalidArgumentError("store_url would name one store for both ends. Pass two opened bundles instead.")
    if options.get("thread_ttl") or options.get("store_ttl"):
        omissions.warn("migrate applies no thread_ttl or store_ttl. Give them to the application's saver and store.")
    chosen = None if thread_ids is None else many("thread_ids", thread_ids)
    with ExitStack() as stack:
        ends = [open_end(stack, source, True, options)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This bucket holds threads written by")
            ends.append(open_end(stack, target, False, options))
        return Migration(*opaque(*ends), replace, progress or (lambda report: None)).run(chosen, workers)


class Migration:
    def __init__(self, source: End, target: End, replace: bool, progress: Callable[[MigrateReport], None]) -> None:
        self.source, self.target, self.replace, self.progress = source, target, replace, progress
        with source.side.blamed():
            self.own = reader_of(source.saver, True)
        with target.side.blamed():
            self.into = reader_of(target.saver, False)
        self.in_place = isinstance(self.own, BucketThreads) and _place(self.own) == _place(self.into)
        self.report = MigrateReport()
        self.skips = Skips(self.report)
        self.verified: set[str] = set()
        self.stopping = threading.Event()

    def run(self, chosen: list[str] | None, workers: int) -> MigrateReport:
        if self.replace:
            self._refuse_to_undo_a_cutover()
        for reader in self._readers():
            self._threads(reader, self.source.side.each(reader.thread_ids() if chosen is None else chosen), workers)
        if self.source.store and chosen is None and not self.in_place:
            self._items()
        report = self.report
        found_nothing = chosen != [] and not (report.threads or report.items or report.skipped or report.skipped_items)
        with self.source.side.blamed():
            omissions.check_tables(self.source, found_nothing)
        for thread_id in chosen or ():
            if thread_id not in self.verified:
                report.skipped.setdefault(thread_id, "The source has no such thread.")
        self.skips.raise_first()
        if report.skipped:
            omissions.warn(f"{self.skips.summary()} {next(iter(report.skipped.values()))}")
        elif found_nothing:
            omissions.warn("The source has no threads or items, so nothing was migrated. Check its URL and prefix.")
        return report

    def _refuse_to_undo_a_cutover(self) -> None:
        holders: list[Any] = [each for each in (self.target.saver, self.target.store) if hasattr(each, "_runner")]
        with self.target.side.blamed():
            has_markers = any(each._run(exists(each._ctx.keys.moved)) for each in holders)
        if has_markers:
            raise ConflictError(
                "The target has had a fallback, and replace would undo what was written and erased there since. "
                + items.TO_RESTORE
            )

    def _readers(self) -> list[Threads]:
        readers = [] if self.in_place else [self.own]
        with self.source.side.blamed():
            if isinstance(self.own, BucketThreads) and self.own.saver._run(has_legacy_threads(self.own.saver._ctx)):
                readers.insert(0, LegacyThreads(self.own.saver))
        if not readers:
            raise InvalidArgumentError("The source and the target are the same place.")
        return readers

    def _items(self) -> None:
        if self.target.store:
            for part in items.ItemMove(self.source, self.target, self.replace, self.skips).run():
                self._add(part)
            # The last batch may have held nothing but items that do not open.
            if self.report.skipped_items:
                self.progress(self.report)
        elif next(self.source.side.each(old_items.read(self.source.store)), None):
            omissions.warn("The source has store items, and the target is only a saver. Pass a URL or a bundle.")

    def _threads(self, reader: Threads, thread_ids: Iterator[str], workers: int) -> None:
        move = ThreadMove(reader, self.source.side, self.into, self.target.side, self.replace, self.stopping)
        mover = BucketMove(move) if isinstance(self.into, BucketThreads) else move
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
                    if self.report.skipped.get(thread_id) == move.AHEAD:
                        del self.report.skipped[thread_id]
                self._add(part)

        with ThreadPoolExecutor(workers, "langgraph-tigris-migrate") as pool:
            try:
                for thread_id in thread_ids:
                    if len(running) >= workers:
                        collect()
                    running[pool.submit(mover.run, thread_id)] = thread_id
                while running:
                    collect()
            except BaseException:
                self.stopping.set()
                raise
        if isinstance(mover, BucketMove) and mover.left_out:
            omissions.warn(
                f"{len(mover.left_out):,} of the threads were removed from the target while it had a fallback, and "
                f"stay gone. {items.TO_RESTORE}"
            )

    def _add(self, part: MigrateReport) -> None:
        for name in _COUNTS:
            setattr(self.report, name, getattr(self.report, name) + getattr(part, name))
        self.report.skipped |= part.skipped
        self.progress(self.report)


def _place(threads: Threads) -> object:
    if not isinstance(threads, BucketThreads):
        return None
    connection = threads.saver._connection
    return connection.endpoint, connection.address.url.partition("://")[2], connection.address.scheme == "memory"
