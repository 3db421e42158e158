"""The locks that this process holds, so that a put can tell that its lock has lapsed."""

import time
from collections.abc import Callable
from contextvars import ContextVar

from langgraph_tigris._errors import ConflictError
from langgraph_tigris._process import PerProcess

# The leases of the `with` blocks around the running code. LangGraph hands its context to the threads that save.
_ENTERED: "ContextVar[tuple[Lease, ...]]" = ContextVar("langgraph_tigris_leases", default=())


class Lease:
    """It runs from the moment that its ticket was sent, so it ends here before it ends for anyone else."""

    def __init__(self, thread_id: str, ticket: str, seconds: float, clock: Callable[[], float]) -> None:
        self.thread_id, self.ticket, self.seconds, self._clock = thread_id, ticket, seconds, clock
        self.since = self.now()
        self._lapsed = False

    def now(self) -> tuple[float, float]:
        # The monotonic clock stands still while a machine is suspended, and the other can be set back.
        return time.monotonic(), self._clock()

    @property
    def lapsed(self) -> bool:
        """Once true, it stays so."""
        self._lapsed |= any(now - since >= self.seconds for now, since in zip(self.now(), self.since, strict=True))
        return self._lapsed


class Leases(PerProcess):
    def reset(self) -> None:
        super().reset()
        # By the thread's key prefix.
        self._held: dict[str, list[Lease]] = {}

    def enter(self, thread: str, lease: Lease) -> None:
        with self.lock:
            self._held[thread] = [*self._held.get(thread, ()), lease]
        _ENTERED.set((*(other for other in _ENTERED.get() if other.ticket), lease))

    def leave(self, thread: str, lease: Lease) -> str:
        """Gives the ticket to delete. A forked child gets none, since the lock is still its parent's."""
        with self.lock:
            held = self._held.get(thread, [])
            if others := [other for other in held if other is not lease]:
                self._held[thread] = others
            else:
                self._held.pop(thread, None)
        ticket, lease.ticket = lease.ticket, ""
        return ticket if lease in held else ""

    def check(self, thread: str) -> None:
        """A block that was entered in another context, as a FastAPI dependency is, counts for the whole process."""
        if held := self._held.get(thread):
            ours = [lease for lease in held if lease in _ENTERED.get()] or held
            if all(lease.lapsed for lease in ours):
                raise ConflictError(
                    f"The lock on thread {ours[0].thread_id!r} could not be renewed for {ours[0].seconds:g} seconds, "
                    "so another run may hold it now. This step was not saved. Take the lock again."
                )
