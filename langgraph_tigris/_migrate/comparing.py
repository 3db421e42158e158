"""Comparing a thread's history in the source with its history in the target."""

from enum import Enum, auto
from typing import NamedTuple

from langgraph_tigris._errors import ConflictError
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._reports import MigrateReport

REPLACE = "To roll it back, pass --replace or replace=True."
AHEAD = f"The target has newer turns. {REPLACE}"


class Diverged(ConflictError):
    """The target has turns that the source lacks."""


class Summary(NamedTuple):
    """What is kept of a checkpoint, since a long thread's states do not fit in memory together."""

    digest: bytes
    writes: int
    saved_at: float | None

    @classmethod
    def of(cls, carried: CarriedCheckpoint) -> "Summary":
        return cls(carried.digest(), len(carried.saved.pending_writes or ()), carried.saved_at)


# By namespace and checkpoint id.
History = dict[tuple[str, str], Summary]


class Verdict(Enum):
    ARRIVED = auto()
    # The target lacks something. What only the target has stays, since the source has merely pruned it.
    BEHIND = auto()
    AHEAD = auto()
    TO_REPLACE = auto()


def compare(thread_id: str, wanted: History, there: History | None, replace: bool) -> Verdict:
    """`there` is None if the target's thread does not open."""
    if there is None:
        return Verdict.TO_REPLACE
    if replace and (_has_moved_on(there, wanted) or _differs(there, wanted)):
        return Verdict.TO_REPLACE
    if not _has_moved_on(there, wanted):
        return Verdict.ARRIVED if wanted.items() <= there.items() else Verdict.BEHIND
    if wanted.keys() < there.keys():
        return Verdict.AHEAD
    raise Diverged(f"Thread {thread_id!r} has diverged, with newer turns in the target. {REPLACE}")


def check_arrival(thread_id: str, wanted: History, there: History) -> None:
    for key, summary in wanted.items():
        if there.get(key) != summary:
            raise ConflictError(f"Checkpoint {key[1]!r} of thread {thread_id!r} reads differently in the target.")


def report_of(history: History) -> MigrateReport:
    writes = sum(summary.writes for summary in history.values())
    return MigrateReport(1, len(history), writes) if history else MigrateReport()


def last_saved_at(history: History) -> float | None:
    return max((summary.saved_at for summary in history.values() if summary.saved_at is not None), default=None)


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
