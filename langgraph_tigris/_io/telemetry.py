"""Counting requests, for OpenTelemetry and for `meter()`. With no SDK and no meter, each call does next to nothing."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import metrics

from langgraph_tigris._io import requests as r

SCOPE = "langgraph_tigris"
SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
# Tigris's list prices for a million requests. Deletes are free.
_PRICES = {"PUT": 5.0, "COPY": 5.0, "LIST": 5.0, "GET": 0.5, "HEAD": 0.5, "DELETE": 0.0, "OTHER": 0.5}
_KINDS = {r.Put: "PUT", r.Copy: "COPY", r.Get: "GET", r.Head: "HEAD", r.Delete: "DELETE"}
_KINDS |= {r.List: "LIST", r.ListVersions: "LIST"}

_meter = metrics.get_meter(SCOPE)
_requests = _meter.create_counter(f"{SCOPE}.requests", "{request}", "Requests sent, retries and hedges included.")
_latency = _meter.create_histogram(
    f"{SCOPE}.request.duration", "s", "How long a request took.", explicit_bucket_boundaries_advisory=SECONDS
)
_io = _meter.create_counter(f"{SCOPE}.io", "By", "Bytes of objects and listings, sent and received.")
_retries = _meter.create_counter(f"{SCOPE}.retries", "{request}", "Requests sent again after a failure.")
_hedges = _meter.create_counter(f"{SCOPE}.hedges", "{request}", "Requests sent again because the first was late.")
_lookups = _meter.create_counter(f"{SCOPE}.cache.lookups", "{lookup}", "Objects sought in the in-process cache.")
_KIND, _DIRECTION, _RESULT = f"{SCOPE}.request.kind", "network.io.direction", f"{SCOPE}.cache.result"


@dataclass
class Usage:
    """What a block has used so far. `trips` is the longest chain of requests that followed one another.

    `requests_by_kind` counts GET, HEAD, PUT, COPY, LIST, DELETE and OTHER. It includes `retries`, which followed a
    failure, and `hedges`, which followed a request that was slow. `cache_hits` are objects found in this process's
    memory.
    """

    requests_by_kind: Counter[str] = field(default_factory=Counter)
    trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    retries: int = 0
    hedges: int = 0
    cache_hits: int = 0

    @property
    def requests(self) -> int:
        return self.requests_by_kind.total()

    @property
    def bytes(self) -> int:
        return self.bytes_sent + self.bytes_received

    @property
    def dollars(self) -> float:
        """The requests at Tigris's list prices for a Single-region bucket."""
        return sum(_PRICES[kind] * count for kind, count in self.requests_by_kind.items()) / 1e6


@dataclass(eq=False)
class Tally:
    usage: Usage = field(default_factory=Usage)
    is_open: bool = True
    lock: threading.Lock = field(default_factory=threading.Lock)


# Those of the `meter` blocks around the running code.
_TALLIES: ContextVar[tuple[Tally, ...]] = ContextVar("langgraph_tigris_tallies", default=())


def start_tally() -> Tally:
    _TALLIES.set((*(tally for tally in _TALLIES.get() if tally.is_open), tally := Tally()))
    return tally


def open_tallies() -> tuple[Tally, ...]:
    return tuple(tally for tally in _TALLIES.get() if tally.is_open)


@contextmanager
def counting_on(tallies: tuple[Tally, ...]) -> Iterator[None]:
    """For work that belongs to those blocks, but is done outside their context."""
    token = _TALLIES.set(tuple(dict.fromkeys((*_TALLIES.get(), *tallies))))
    try:
        yield
    finally:
        _TALLIES.reset(token)


def _usages() -> Iterator[Usage]:
    for tally in _TALLIES.get():
        if tally.is_open:
            with tally.lock:
                yield tally.usage


@dataclass(slots=True)
class Attempt:
    """The sender fills in `received`."""

    received: int = 0
    seconds: float = 0


def kind_of(request: r.Request[Any]) -> str:
    return _KINDS.get(type(request), "OTHER")


@contextmanager
def attempt(request: r.Request[Any]) -> Iterator[Attempt]:
    """Around each time that a request goes to the bucket."""
    kind, sent, this = kind_of(request), len(getattr(request, "data", b"")), Attempt()
    trips, started = {}, time.monotonic()
    for usage in _usages():
        usage.requests_by_kind[kind] += 1
        usage.bytes_sent += sent
        trips[id(usage)] = usage.trips + 1
    try:
        yield this
    finally:
        this.seconds = time.monotonic() - started
        for usage in _usages():
            usage.trips = max(usage.trips, trips.get(id(usage), 0))
            usage.bytes_received += this.received
        _requests.add(1, {_KIND: kind})
        _latency.record(this.seconds, {_KIND: kind})
        for direction, size in (("transmit", sent), ("receive", this.received)):
            if size:
                _io.add(size, {_DIRECTION: direction})


def size_of(result: object) -> int:
    return len(result.data) if isinstance(result, r.Body) else 0


def note_retry(request: r.Request[Any], why: str) -> None:
    _retries.add(1, {_KIND: kind_of(request), "error.type": why})
    for usage in _usages():
        usage.retries += 1


def note_hedge(request: r.Request[Any]) -> None:
    _hedges.add(1, {_KIND: kind_of(request)})
    for usage in _usages():
        usage.hedges += 1


def note_lookups(hits: int, misses: int) -> None:
    for result, count in (("hit", hits), ("miss", misses)):
        if count:
            _lookups.add(count, {_RESULT: result})
    for usage in _usages():
        usage.cache_hits += hits
