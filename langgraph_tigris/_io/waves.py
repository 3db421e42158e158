"""Small operations that the others are made of."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from langgraph_tigris._io.requests import PAGE, Delete, Emit, List, ObjectMeta, Op, Page, Request

T = TypeVar("T")

# A wave any longer would keep other callers' requests waiting behind it.
_WAVE = 256
_WIDTH = 16


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def one(request: Request) -> Op[Any]:
    (result,) = yield [request]
    return result


def each(requests: Iterable[Request]) -> Op[list[Any]]:
    results: list[Any] = []
    for wave in batches(requests, _WAVE):
        results += yield wave
    return results


def gather(ops: Iterable[Op[T]], width: int = _WIDTH) -> Op[list[T]]:
    """Run up to `width` operations side by side, by joining their waves."""
    waiting = enumerate(ops)
    results: dict[int, T] = {}
    running: list[tuple[int, Op[T], Sequence[Request]]] = []

    def advance(number: int, op: Op[T], answers: list[Any] | None) -> None:
        try:
            wave = op.send(answers)
        except StopIteration as stop:
            results[number] = stop.value
        else:
            assert not isinstance(wave, Emit)
            running.append((number, op, wave))

    while True:
        while len(running) < width and (started := next(waiting, None)):
            advance(*started, None)
        if not running:
            return [results[number] for number in range(len(results))]
        answers = iter((yield [request for _, _, wave in running for request in wave]))
        joined, running[:] = running[:], []
        for number, op, wave in joined:
            advance(number, op, list(islice(answers, len(wave))))


class Pager:
    """A listing that is read a page at a time."""

    def __init__(self, prefix: str, after: str = "", limit: int = PAGE) -> None:
        self.request = List(prefix, after, max(1, min(limit, PAGE)))
        self.done = False
        self.pages = 0
        self.now = 0.0

    def accept(self, page: Page) -> list[ObjectMeta]:
        last = self.request
        self.request = List(last.prefix, last.after, min(last.limit * 16, PAGE), page.token)
        self.done = page.token is None
        self.pages += 1
        # Ages are taken from the first page, so that a slow listing makes nothing look older.
        self.now = self.now or page.now
        return page.objects

    def next(self) -> Op[list[ObjectMeta]]:
        """The next objects. Empty only at the end."""
        while not self.done:
            if objects := self.accept((yield from one(self.request))):
                return objects
        return []

    def rest(self) -> Op[list[ObjectMeta]]:
        objects: list[ObjectMeta] = []
        while page := (yield from self.next()):
            objects += page
        return objects


def exists(prefix: str) -> Op[bool]:
    return bool((yield from Pager(prefix, limit=1).next()))


def delete(keys: Iterable[str]) -> Op[None]:
    """Delete in the order given, as far as a crash can tell."""
    for batch in batches(keys, PAGE):
        yield [Delete(batch)]


def delete_under(prefix: str) -> Op[int]:
    pager, count = Pager(prefix), 0
    while page := (yield from pager.next()):
        yield from delete(meta.key for meta in page)
        count += len(page)
    return count
