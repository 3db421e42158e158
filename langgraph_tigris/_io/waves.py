"""Sending requests in waves, and running operations side by side."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Protocol, TypeVar, cast

from langgraph_tigris._io.requests import ABOUT_OBJECTS, PAGE, Delete, Emit, Op, Raw, Request, Settle, Wave

T = TypeVar("T")
U = TypeVar("U")
G = TypeVar("G", bound=Generator[Any, Any, Any])

# A wave any longer would keep other callers' requests waiting behind it.
WAVE = 256
_WIDTH = 16
_BATCH_BYTES = 16 << 20


class Joined(list[Request[object]]):
    """The waves of several operations as one. A failed request is answered with its error, which is not thrown."""


def outcome_of(wave: Wave, answers: list[object]) -> list[object] | Exception:
    """What the operation that yielded the wave gets back: its answers, or the first error among them."""
    errors = (answer for answer in answers if isinstance(answer, Exception))
    return answers if isinstance(wave, Joined) else next(errors, answers)


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


class Sized(Protocol):
    @property
    def size(self) -> int: ...


S = TypeVar("S", bound=Sized)


def in_sizes(objects: list[S], most: int = WAVE) -> Iterator[list[S]]:
    """Batches that fit in a wave, and in memory."""
    start = size = 0
    for at, each in enumerate(objects):
        if ((size := size + each.size) > _BATCH_BYTES or at - start == most) and at > start:
            yield objects[start:at]
            start, size = at, each.size
    if objects:
        yield objects[start:]


def one(request: Request[T]) -> Op[T]:
    (result,) = yield [request]
    return cast(T, result)


def each(requests: Iterable[Request[T]]) -> Op[list[T]]:
    results: list[object] = []
    for wave in batches(requests, WAVE):
        results += yield wave
    return cast(list[T], results)


def both(first: Op[T], second: Op[U]) -> Op[tuple[T, U]]:
    """Run two operations of different results side by side."""
    ops: list[Op[object]] = [first, second]
    return cast(tuple[T, U], tuple((yield from gather(ops))))


def gather(ops: Iterable[Op[T]], width: int = _WIDTH) -> Op[list[T]]:
    """Run up to `width` operations side by side, by joining their waves. Each gets its own errors."""
    waiting = enumerate(ops)
    results: dict[int, T] = {}
    running: list[tuple[int, Op[T], Wave]] = []

    def advance(number: int, op: Op[T], outcome: Any) -> None:
        try:
            running.append((number, op, op.throw(outcome) if isinstance(outcome, Exception) else op.send(outcome)))
        except StopIteration as stop:
            results[number] = stop.value

    while True:
        while len(running) < width and (started := next(waiting, None)):
            advance(*started, None)
        if not running:
            return [results[number] for number in range(len(results))]
        answers = iter((yield Joined(request for _, _, wave in running for request in wave)))
        joined, running[:] = running[:], []
        for number, op, wave in joined:
            advance(number, op, outcome_of(wave, list(islice(answers, len(wave)))))


def delete(keys: Iterable[str]) -> Op[None]:
    """Delete in batches, one after another. Within a batch, the server may take any order."""
    for batch in batches(keys, PAGE):
        yield [Delete(batch)]


def relayed(op: G, relay: Callable[[Wave], Op[Sequence[object]]]) -> G:
    """The operation or stream, with `relay` in the place of each of its waves."""

    def run() -> Generator[Any, Any, Any]:
        outcome: Any = None
        while True:
            try:
                step = op.throw(outcome) if isinstance(outcome, Exception) else op.send(outcome)
            except StopIteration as stop:
                return stop.value
            try:
                outcome = (yield step) if isinstance(step, Emit) else (yield from relay(step))
            except Exception as error:
                outcome = error

    return cast(G, run())


def wrapped(op: Op[T], wrap: Callable[[Request[Any]], Request[Any]]) -> Op[T]:
    """The operation, with each of its requests about objects wrapped."""

    def relay(wave: Wave) -> Op[Sequence[object]]:
        requests = [wrap(request) if isinstance(request, ABOUT_OBJECTS) else request for request in wave]
        return (yield Joined(requests) if isinstance(wave, Joined) else requests)

    return relayed(op, relay)


def raw(op: Op[T]) -> Op[T]:
    return wrapped(op, Raw)


def narrowed(op: Op[T], width: int) -> Op[T]:
    """The operation, with at most `width` requests under way, so that other callers still find free connections."""

    def relay(wave: Wave) -> Op[Sequence[object]]:
        # A Settle goes alone, and so on the caller's thread. On the pool's threads, it waits for work queued behind it.
        settled = (yield [Settle()]) if any(isinstance(request, Settle) for request in wave) else []
        answers: list[object] = []
        for batch in batches((request for request in wave if not isinstance(request, Settle)), width):
            answers += yield Joined(batch) if isinstance(wave, Joined) else batch
        rest = iter(answers)
        return [settled[0] if isinstance(request, Settle) else next(rest) for request in wave]

    return relayed(op, relay)
