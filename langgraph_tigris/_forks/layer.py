"""Turning an operation's requests into those that overlays and snapshots need.

The keys say it all. One under an overlay's prefix is looked up in its view, and a delete first looks for pins. So one
operation can work on a source and its overlays together, and a turn outside any overlay passes through unchanged.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from langgraph_tigris._errors import TigrisError
from langgraph_tigris._forks import late, pins
from langgraph_tigris._forks.view import View
from langgraph_tigris._format import limits, overlay_keys
from langgraph_tigris._format.overlay_keys import OVERLAID, Pin
from langgraph_tigris._io.byte_cache import ByteCache
from langgraph_tigris._io.requests import Copy, Delete, Get, Head, Later, List, Op, Put, Raw, Request, Wave
from langgraph_tigris._io.waves import G, Joined, gather, one, outcome_of, relayed


def layered(op: G, root: str, cache: ByteCache, clock: Callable[[], float]) -> G:
    """`root` is the prefix without the parts that forks have added."""
    return relayed(op, _Layer(root, cache, clock).relay)


class _Layer:
    def __init__(self, root: str, cache: ByteCache, clock: Callable[[], float]) -> None:
        self._root, self._cache, self._clock = root, cache, clock
        # By level. They hold for as long as the operation does nothing but delete.
        self._pins: dict[str, list[Pin]] = {}

    def relay(self, wave: Wave) -> Op[Sequence[object]]:
        written = {at: request.key for at, request in enumerate(wave) if isinstance(request, Put | Copy)}
        if not written:
            return (yield from self._send(wave))
        started = self._clock()
        answers = yield from self._send(wave)
        seconds = self._clock() - started
        if seconds > limits.SLOW_WRITE_SECONDS:
            try:
                yield from late.mark(self._root, written.values(), seconds)
            except TigrisError as error:
                # Without its mark, a promotion could undo the write, so it must not be acknowledged.
                if not isinstance(wave, Joined):
                    raise
                return [error if at in written else answer for at, answer in enumerate(answers)]
        return answers

    def _send(self, wave: Wave) -> Op[Sequence[object]]:
        """An operation hides or replaces an object before it deletes it, and we look for pins in between. A fork
        that is made after our look therefore has the marker, or the pack, and can do without the object too.
        """
        requests = [self._with_its_followers(request) for request in wave]
        if not all(isinstance(request, Delete) for request in wave):
            self._pins = {}
        if not any(map(self._is_ours, requests)):
            return (yield Joined(requests) if isinstance(wave, Joined) else requests)
        answers = yield from gather(map(self._answer, requests), len(requests))
        outcome = outcome_of(wave, answers)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _with_its_followers(self, request: Request[object]) -> Request[object]:
        """The driver runs these operations by itself."""
        if isinstance(request, Later):
            return replace(request, op=layered(request.op, self._root, self._cache, self._clock))
        if isinstance(request, Put) and (undo := request.if_repeated):
            return replace(request, if_repeated=lambda: layered(undo(), self._root, self._cache, self._clock))
        return request

    def _is_ours(self, request: Request[object]) -> bool:
        return isinstance(request, Delete | Raw) or OVERLAID in _key_of(request)

    def _answer(self, request: Request[object]) -> Op[object]:
        try:
            return (yield from self._perform(request))
        except Exception as error:
            return error

    def _perform(self, request: Request[object]) -> Op[object]:
        view = self._view(overlay_keys.level_of(self._root, _key_of(request)))
        match request:
            case Raw():
                request = request.request
            case Delete(versions=None):
                for level, doomed in groupby(sorted(request.keys), lambda key: overlay_keys.level_of(self._root, key)):
                    if level is not None:
                        yield from self._before_deleting(level, list(doomed))
            case List() if view:
                return (yield from view.page(request))
            case Get() | Head() if view:
                return (yield from view.fetch(request))
            case Copy() if view:
                return (yield from view.copy(request))
            case Put() if view:
                view.note_own(request.key)
        return (yield from one(request))

    def _before_deleting(self, level: str, doomed: list[str]) -> Op[None]:
        view = self._view(level)
        if view:
            yield from view.hide_the_sources(doomed)
        if view or level not in self._pins:
            self._pins[level] = yield from pins.pins_before_deleting(level)
        if self._pins[level]:
            yield from pins.set_aside(level, self._pins[level], doomed)

    def _view(self, level: str | None) -> View | None:
        return View(level, self._cache) if level and overlay_keys.source_of(level) else None


def _key_of(request: Request[object]) -> str:
    match request:
        case Get() | Head() | Put():
            return request.key
        case List():
            return request.prefix
        case Copy():
            return request.source
    return ""
