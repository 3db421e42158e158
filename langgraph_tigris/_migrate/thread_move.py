"""Moving one thread checkpoint by checkpoint: compare the two ends, copy what the target lacks, and read it back."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from langgraph_tigris._errors import ConflictError, DamagedObjectError, EncryptionError
from langgraph_tigris._migrate.faults import MigrationSide
from langgraph_tigris._migrate.items import REPLACE
from langgraph_tigris._migrate.readers.bucket_threads import BucketThreads
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.threads import Threads
from langgraph_tigris._reports import MigrateReport


class Summary(NamedTuple):
    """What is kept of a checkpoint, since a long thread's states do not fit in memory together."""

    digest: bytes
    writes: int
    saved_at: float | None

    @classmethod
    def of(cls, entry: CarriedCheckpoint) -> "Summary":
        return cls(entry.digest(), len(entry.saved.pending_writes or ()), entry.saved_at)


# By namespace and checkpoint id.
History = dict[tuple[str, str], Summary]


@dataclass
class ThreadMove:
    reader: Threads
    source: MigrationSide
    into: Threads
    target: MigrationSide
    replace: bool
    stopping: threading.Event

    AHEAD = f"The target has newer turns. {REPLACE}"

    def run(self, thread_id: str) -> MigrateReport:
        report = MigrateReport()
        try:
            there: History | None = self._history(self.into, self.target, thread_id)
        except (DamagedObjectError, EncryptionError):
            if not self.replace:
                raise
            there = None
        # The source is read to its end before the target is touched, so a damaged backup replaces nothing.
        wanted = {} if there == {} else self._history(self.reader, self.source, thread_id)
        if there != {} and not wanted:
            return report
        if there is None or _has_moved_on(there, wanted) or (self.replace and _differs(there, wanted)):
            if there and not self.replace:
                # Old writes would land on top of newer ones, so the thread is left as it is.
                if wanted.keys() < there.keys():
                    return MigrateReport(skipped={thread_id: self.AHEAD})
                raise ConflictError(f"Thread {thread_id!r} has diverged, with newer turns in the target. {REPLACE}")
            with self.target.blamed():
                self.into.delete(thread_id)
            there, report.replaced = {}, 1
        if not there or not wanted.items() <= there.items():
            wanted, report.copied = self._copy(thread_id, there)
        if wanted:
            self._finish(thread_id, wanted, bool(report.copied))
        report.threads, report.checkpoints = int(bool(wanted)), len(wanted)
        report.writes = sum(summary.writes for summary in wanted.values())
        return report

    def _entries(self, threads: Threads, side: MigrationSide, thread_id: str) -> Iterator[CarriedCheckpoint]:
        for entry in side.each(threads.entries(thread_id)):
            if self.stopping.is_set():
                # Raised, since part of a history must never pass for the whole of it.
                raise InterruptedError
            yield entry

    def _history(self, threads: Threads, side: MigrationSide, thread_id: str) -> History:
        return {entry.key: Summary.of(entry) for entry in self._entries(threads, side, thread_id)}

    def _copy(self, thread_id: str, there: History) -> tuple[History, int]:
        """Gives the source's history as it was copied, and how many of its checkpoints were put."""
        wanted, copied, previous = {}, 0, None
        for entry in self._entries(self.reader, self.source, thread_id):
            wanted[entry.key] = Summary.of(entry)
            if there.get(entry.key) != wanted[entry.key]:
                with self.target.blamed():
                    self.into.put(thread_id, entry, previous)
                copied += 1
            previous = entry
        if copied:
            there = self._history(self.into, self.target, thread_id)
        if wrong := [key for key, summary in wanted.items() if there.get(key) != summary]:
            raise ConflictError(f"Checkpoint {wrong[0][1]!r} of thread {thread_id!r} reads differently in the target.")
        return wanted, copied

    def _finish(self, thread_id: str, wanted: History, copied: bool) -> None:
        if not isinstance(self.into, BucketThreads):
            return
        if is_restore := type(self.reader) is BucketThreads:
            with self.source.blamed():
                extras = self.reader.extras(thread_id)
        times = [summary.saved_at for summary in wanted.values() if summary.saved_at is not None]
        with self.target.blamed():
            if is_restore:
                self.into.put_extras(thread_id, extras)
            # A restore that finds a thread as it was must not age it. It may be a fresh copy of an old one.
            if times and (copied or not is_restore):
                self.into.backdate(thread_id, max(times))
            self.into.enter(thread_id)


def _differs(there: History, wanted: History) -> bool:
    return any(there.get(key, summary) != summary for key, summary in wanted.items())


def _has_moved_on(there: History, wanted: History) -> bool:
    """Whether the target has work that the source never had, as opposed to old turns that the source has pruned."""
    if any(key in there and there[key].writes > summary.writes for key, summary in wanted.items()):
        return True
    # Of the pairs that share a namespace, `dict` keeps the last.
    latest, oldest = dict(sorted(there)), dict(sorted(wanted, reverse=True))
    newest = max((checkpoint_id for _, checkpoint_id in wanted), default="")
    # A prune takes the oldest first, so it cannot have taken a checkpoint and left an older one.
    return any(key not in wanted and key[1] > oldest.get(key[0], newest) for key in latest.items())
