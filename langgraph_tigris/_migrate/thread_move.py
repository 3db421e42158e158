"""Moving one thread to a saver that is no bucket: compare the two ends, put what the target lacks, and read it back."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

from langgraph_tigris._errors import DamagedObjectError, EncryptionError
from langgraph_tigris._migrate.comparing import AHEAD, History, Summary, Verdict, check_arrival, compare, report_of
from langgraph_tigris._migrate.faults import MigrationSide
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.threads import ThreadReader, Threads
from langgraph_tigris._reports import MigrateReport


@dataclass
class ThreadMove:
    reader: ThreadReader
    source: MigrationSide
    into: Threads
    target: MigrationSide
    replace: bool
    stopping: threading.Event

    def run(self, thread_id: str) -> MigrateReport:
        try:
            there: History | None = self._history(self.into, self.target, thread_id)
        except (DamagedObjectError, EncryptionError):
            if not self.replace:
                raise
            there = None
        if there == {}:
            return self._copy(thread_id, {})
        # The source is read to its end before the target is touched, so a damaged backup replaces nothing.
        wanted = self._history(self.reader, self.source, thread_id)
        if not wanted:
            return MigrateReport()
        match compare(thread_id, wanted, there, self.replace):
            case Verdict.ARRIVED:
                return report_of(wanted)
            case Verdict.AHEAD:
                return MigrateReport(skipped={thread_id: AHEAD})
            case Verdict.BEHIND:
                return self._copy(thread_id, there or {})
        with self.target.blamed():
            self.into.delete(thread_id)
        report = self._copy(thread_id, {})
        report.replaced = 1
        return report

    def _checkpoints(self, threads: ThreadReader, side: MigrationSide, thread_id: str) -> Iterator[CarriedCheckpoint]:
        for carried in side.each(threads.checkpoints(thread_id)):
            if self.stopping.is_set():
                # Raised, since part of a history must never pass for the whole of it.
                raise InterruptedError
            yield carried

    def _history(self, threads: ThreadReader, side: MigrationSide, thread_id: str) -> History:
        return {carried.key: Summary.of(carried) for carried in self._checkpoints(threads, side, thread_id)}

    def _copy(self, thread_id: str, there: History) -> MigrateReport:
        wanted, copied, previous = {}, 0, None
        for carried in self._checkpoints(self.reader, self.source, thread_id):
            wanted[carried.key] = Summary.of(carried)
            if there.get(carried.key) != wanted[carried.key]:
                with self.target.blamed():
                    self.into.put(thread_id, carried, previous)
                copied += 1
            previous = carried
        if copied:
            check_arrival(thread_id, wanted, self._history(self.into, self.target, thread_id))
        report = report_of(wanted)
        report.copied = copied
        return report
