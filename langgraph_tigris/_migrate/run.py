"""`migrate`: copy each thread, read it back and compare, several threads at a time."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any, Unpack

from langgraph.checkpoint.base import BaseCheckpointSaver

from langgraph_tigris._api.connection import ConnString
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.persistence import Bundle
from langgraph_tigris._errors import (
    ConfigurationError,
    ConflictError,
    InvalidArgumentError,
    TigrisError,
    UnavailableError,
    UnsupportedError,
)
from langgraph_tigris._io.context import many
from langgraph_tigris._migrate import items
from langgraph_tigris._migrate.ends import End, opaque, open_end
from langgraph_tigris._migrate.legacy import LegacyThreads
from langgraph_tigris._migrate.threads import BucketThreads, Threads, threads_of
from langgraph_tigris._reports import MigrateReport
from langgraph_tigris._threads.legacy import has_legacy_threads

Endpoint = ConnString | BaseCheckpointSaver[Any] | Bundle


def migrate(
    source: Endpoint,
    target: Endpoint,
    *,
    thread_ids: Iterable[str] | None = None,
    workers: int = 8,
    progress: Callable[[MigrateReport], None] | None = None,
    **options: Unpack[PersistenceOptions],
) -> MigrateReport:
    """Copy threads, and store items where both ends have a store, and verify them. The source is only read.

    Each end is a URL (opened with `options`), a saver or a bundle. `thread_ids` copies just those threads, and no
    items. After an interruption, call it again: until it returns, a thread in the target may be at an earlier turn.
    """
    if not isinstance(workers, int) or workers < 1:
        raise InvalidArgumentError("workers must be 1 or more.")
    if "store_url" in options:
        raise InvalidArgumentError("store_url would name one store for both ends. Pass two opened bundles instead.")
    chosen = None if thread_ids is None else many("thread_ids", thread_ids)
    with ExitStack() as stack:
        ends = [open_end(stack, source, True, options)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This bucket holds threads written by")
            ends.append(open_end(stack, target, False, options))
        return Migration(*opaque(*ends), progress or (lambda report: None)).run(chosen, workers)


class Migration:
    def __init__(self, source: End, target: End, progress: Callable[[MigrateReport], None]) -> None:
        self.source, self.target, self.progress = source, target, progress
        self.into = threads_of(target.saver)
        self.report = MigrateReport()
        self.failures: list[tuple[str, TigrisError]] = []
        self.stopping = threading.Event()

    def run(self, chosen: list[str] | None, workers: int) -> MigrateReport:
        own = threads_of(self.source.saver)
        in_place = isinstance(own, BucketThreads) and _place(own) == _place(self.into)
        readers = [] if in_place else [own]
        if isinstance(own, BucketThreads) and own.saver._run(has_legacy_threads(own.saver._ctx)):
            readers.insert(0, LegacyThreads(own.saver))
        if not readers:
            raise InvalidArgumentError("The source and the target are the same place.")
        for reader in readers:
            self._threads(reader, reader.thread_ids() if chosen is None else iter(chosen), workers)
        if self.source.store and self.target.store and chosen is None and not in_place:
            with _refusals("A store item"):
                for verified, copied in items.move(self.source.store, self.target.store):
                    self._add(MigrateReport(items=verified, copied=copied))
        if self.failures:
            names, first = [thread_id for thread_id, _ in self.failures], self.failures[0][1]
            first.args = (f"{len(names)} thread(s) were not migrated, among them {names[:5]}; the rest were. {first}",)
            raise first
        return self.report

    def _threads(self, reader: Threads, thread_ids: Iterator[str], workers: int) -> None:
        running: dict[Future[MigrateReport], str] = {}

        def collect() -> None:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                thread_id = running.pop(future)
                try:
                    self._add(future.result())
                except (ConfigurationError, UnavailableError):
                    raise
                except TigrisError as error:
                    # The fault is this thread's, and must not hold back the others.
                    self.failures.append((thread_id, error))

        with ThreadPoolExecutor(workers, "langgraph-tigris-migrate") as pool:
            try:
                for thread_id in thread_ids:
                    if len(running) >= workers:
                        collect()
                    running[pool.submit(self._thread, reader, thread_id)] = thread_id
                while running:
                    collect()
            except BaseException:
                self.stopping.set()
                raise

    def _add(self, part: MigrateReport) -> None:
        for field, count in vars(part).items():
            setattr(self.report, field, getattr(self.report, field) + count)
        self.progress(self.report)

    def _digests(self, thread_id: str) -> dict[tuple[str, str], bytes]:
        digests = {}
        for entry in self.into.entries(thread_id):
            if self.stopping.is_set():
                break
            digests[entry.key] = entry.digest()
        return digests

    def _thread(self, reader: Threads, thread_id: str) -> MigrateReport:
        there, report = self._digests(thread_id), MigrateReport()
        latest = max((key for key in there if not key[0]), default=None)
        if latest and all(entry.key < latest for entry in reader.entries(thread_id) if not entry.key[0]):
            # Old writes would land on top of newer ones, so such a thread is only checked.
            if any(entry.key not in there for entry in reader.entries(thread_id)):
                raise ConflictError(
                    f"Thread {thread_id!r} has newer turns in the target. Delete it there to replace it."
                )
            return report
        wanted, previous = {}, None
        for entry in reader.entries(thread_id):
            if self.stopping.is_set():
                return report
            wanted[entry.key] = entry.digest()
            if there.get(entry.key) != wanted[entry.key]:
                with _refusals(f"Checkpoint {entry.key[1]!r}"):
                    self.into.put(thread_id, entry, previous)
                report.copied += 1
            report.writes += len(entry.saved.pending_writes or ())
            previous = entry
        if report.copied:
            there = self._digests(thread_id)
        if wrong := [key for key, digest in wanted.items() if there.get(key) != digest]:
            raise ConflictError(f"Checkpoint {wrong[0][1]!r} of thread {thread_id!r} reads differently in the target.")
        if type(reader) is BucketThreads and isinstance(self.into, BucketThreads):
            self.into.carry_extras(reader, thread_id)
        report.threads, report.checkpoints = int(bool(wanted)), len(wanted)
        return report


def _place(threads: Threads) -> object:
    if not isinstance(threads, BucketThreads):
        return None
    connection = threads.saver._connection
    return connection.endpoint, connection.address.url.partition("://")[2], connection.address.scheme == "memory"


@contextmanager
def _refusals(what: str) -> Iterator[None]:
    """A database takes only JSON in places. Its own error would quote the state."""
    try:
        yield
    except Exception as error:
        if not any(kind.__name__ in ("TypeError", "DataError") for kind in type(error).__mro__):
            raise
        raise UnsupportedError(
            f"{what} holds a value that the target's JSON columns cannot, such as a date, bytes or a NUL character."
        ) from None
