"""The leases that this process holds, and has held. `_locks/` takes, renews and releases them."""

import time
from collections.abc import Callable

from langgraph_tigris._process import PerProcess


class Lease:
    """It runs from the moment that its ticket was sent, so it ends here before it ends for anyone else."""

    def __init__(self, ticket: str, seconds: float, clock: Callable[[], float]) -> None:
        self.ticket, self.seconds, self._clock = ticket, seconds, clock
        self.since = self.now()
        self._lapsed = False
        self.is_being_renewed = False
        # It has been given back, or is about to be.
        self.is_over = False

    def now(self) -> tuple[float, float]:
        # The monotonic clock stands still while a machine is suspended, and the other can be set back.
        return time.monotonic(), self._clock()

    @property
    def age(self) -> float:
        return max(now - since for now, since in zip(self.now(), self.since, strict=True))

    @property
    def lapsed(self) -> bool:
        """Once true, it stays so."""
        self._lapsed |= self.age >= self.seconds
        return self._lapsed


class Leases(PerProcess):
    """One for a saver and its copies, on one bucket."""

    def __init__(self, linger_seconds: float = 0) -> None:
        # How long a ticket stays after its release. With 0, as in a folder, it is deleted at once and no run claims.
        self.linger_seconds = linger_seconds
        # Whether the server honours create-only PUTs. None until we have tried one.
        self.can_claim: bool | None = None
        super().__init__()

    def reset(self) -> None:
        super().reset()
        # The tickets that we have yet to delete, with the time from which they have lingered.
        self.lingering: dict[str, float] = {}
