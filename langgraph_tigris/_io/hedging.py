"""When to send a request a second time, because the first is late.

An object store answers most requests in tens of milliseconds, and one in a hundred after a second. A turn waits for
nine. A second copy is seldom late too, so the driver sends one and takes whichever answer comes first.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, TypeVar

from langgraph_tigris._io import telemetry
from langgraph_tigris._io.requests import Get, Head, List, Put, Request
from langgraph_tigris._process import PerProcess

# A request that is under way, on a thread or on an event loop. Its result is the answer, which may be an error.
Sent = TypeVar("Sent", Future[object], asyncio.Future[object])

# Anything larger is slow because of its size, and would be as slow again.
SMALL_BYTES = 256 << 10
_SMALL_PAGE = 128
_SAMPLES, _ENOUGH_SAMPLES = 64, 5
_LEAST_SECONDS = 0.025
# Each other request in flight takes its share of this process's CPU, which a second copy would not cure.
_SECONDS_PER_OTHER = 0.003
# With so many in flight they queue for connections, and watching each one's time only adds to the load.
_CROWDED = 64
# At most one request in twenty is repeated, so that a server that is slow for everyone gets little more to do.
_EARNED, _SAVED = 0.05, 5.0


def kind_of(request: Request[object]) -> str | None:
    """Requests of one kind take about as long as each other. None for those that are never repeated."""
    match request:
        case Put(immutable=True, if_absent=False, urgent=False) if len(request.data) <= SMALL_BYTES:
            return "put"
        case Get() if request.size <= SMALL_BYTES:
            return "get"
        case Head():
            return "head"
        case List():
            return "list" if request.limit <= _SMALL_PAGE else "long list"
    return None


@dataclass(slots=True)
class Flight:
    """One copy of a request. It has not `started` while it waits for a thread."""

    request: Request[object]
    kind: str | None
    started: float | None = None
    others: int = 0
    # The other copy has been answered.
    has_lost: bool = False


_FLIGHT: ContextVar[Flight | None] = ContextVar("langgraph_tigris_flight", default=None)


def has_lost() -> bool:
    """For a bucket that is about to retry the request that it is performing."""
    flight = _FLIGHT.get()
    return flight is not None and flight.has_lost


class Hedger(PerProcess):
    def reset(self) -> None:
        super().reset()
        self._samples: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_SAMPLES))
        self._usual: dict[str | None, float] = {}
        self._in_flight, self._budget = 0, _SAVED
        # What no caller waits for, such as a PUT that lost to its second copy. Each has its event loop, if any.
        self._stragglers: dict[Future[None], asyncio.AbstractEventLoop | None] = {}

    @contextmanager
    def timing(self, flight: Flight) -> Iterator[None]:
        if flight.kind is None:
            yield
            return
        with self.lock:
            flight.others, flight.started = self._in_flight, time.monotonic()
            self._in_flight += 1
        outer = _FLIGHT.get()
        _FLIGHT.set(flight)
        try:
            yield
        finally:
            _FLIGHT.set(outer)
            self._learn(flight.kind, time.monotonic() - flight.started)

    def _learn(self, kind: str, seconds: float) -> None:
        with self.lock:
            self._in_flight -= 1
            self._budget = min(self._budget + _EARNED, _SAVED)
            samples = self._samples[kind]
            samples.append(seconds)
            if len(samples) >= _ENOUGH_SAMPLES:
                times = sorted(samples)
                median, slow = times[len(times) // 2], times[(len(times) - 1) * 4 // 5]
                self._usual[kind] = max(1.75 * median, 1.5 * slow, _LEAST_SECONDS)

    def patience(self, flight: Flight) -> float | None:
        """How much longer to wait before a second copy, or None if there is to be none."""
        if (usual := self._usual.get(flight.kind)) is None:
            return None
        if flight.started is None:
            return usual if self._in_flight < _CROWDED else None
        crowd = max(flight.others, self._in_flight - 1) * _SECONDS_PER_OTHER
        return flight.started + usual + crowd - time.monotonic()

    def spend(self) -> bool:
        with self.lock:
            if self._budget < 1:
                return False
            self._budget -= 1
            return True

    def straggle(self, loop: asyncio.AbstractEventLoop | None) -> Future[None]:
        """Note a straggler. The caller completes the future once it has ended."""
        ended = Future[None]()
        ended.set_running_or_notify_cancel()
        self._stragglers[ended] = loop
        ended.add_done_callback(lambda _: self._stragglers.pop(ended, None))
        return ended

    def stragglers(self, blocked: asyncio.AbstractEventLoop | None) -> list[Future[None]]:
        """Those that can end while that event loop stands still."""
        return [ended for ended, loop in self._stragglers.copy().items() if loop is None or loop is not blocked]


class Race(Generic[Sent]):
    """A request, and its second copy if it is late. It decides what to wait for, and a driver does the waiting."""

    def __init__(self, hedger: Hedger, flight: Flight, send: Callable[[Flight], Sent]) -> None:
        self._hedger, self._flight = hedger, flight
        self._send: Callable[[Flight], Sent] = send
        self.request = flight.request
        # Once the waits are over, the first of these has the answer.
        self.copies: list[Sent] = [send(flight)]

    def waits(self) -> Iterator[tuple[list[Sent], float | None]]:
        """For each, wait until one of the copies has ended, or for that many seconds."""
        first = self.copies[0]
        while not first.done():
            patience = self._hedger.patience(self._flight)
            if patience is not None and patience > 0:
                yield [first], patience
            elif patience is not None and self._hedger.spend():
                yield from self._with_a_second_copy()
                return
            else:
                yield [first], None

    def _with_a_second_copy(self) -> Iterator[tuple[list[Sent], None]]:
        telemetry.note_hedge(self.request)
        second = Flight(self.request, self._flight.kind)
        self.copies.append(self._send(second))
        yield self.copies, None
        if not self.copies[0].done():
            self.copies.reverse()
        if isinstance(self.copies[0].result(), Exception):
            self.copies.reverse()
            yield self.copies[:1], None
        # One of the two has ended, so this reaches only the other.
        self._flight.has_lost = second.has_lost = True
