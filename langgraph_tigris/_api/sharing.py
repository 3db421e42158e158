"""Store calls that wait at the same moment go to the bucket as one batch.

Calls of one kind on one namespace form a *lane*. They gather in a *group*, whose first caller runs the batch for all.
A group takes no more calls once it has set off, so a read never begins before a write that its caller has seen end.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from langgraph.store import base

from langgraph_tigris._errors import UnavailableError
from langgraph_tigris._format import pack_keys
from langgraph_tigris._io import telemetry
from langgraph_tigris._io.requests import Op, Put, Wave
from langgraph_tigris._io.waves import relayed
from langgraph_tigris._process import PerProcess

Results = list[base.Result]
Batch = Callable[[list[base.Op]], Op[Results]]
Event = TypeVar("Event", threading.Event, asyncio.Event)

# A group waits only behind this many others, and only this long, so a batch that stalls holds up no later one.
_UNDER_WAY = 2
_PATIENCE_SECONDS = 0.1


class _AbandonedError(Exception):
    """One of the group's callers has stopped waiting."""


@dataclass
class _Group(Generic[Event]):
    lane: Hashable
    has_room: Event
    ended: Event
    calls: list[list[base.Op]] = field(default_factory=list)
    has_left: bool = False
    is_abandoned: bool = False
    results: list[Results] | None = None
    # What would have failed each of the calls alone.
    error: Exception | None = None

    def run(self, batch: Batch) -> Op[None]:
        results = iter((yield from relayed(batch([op for call in self.calls for op in call]), self._send)))
        self.results = [[next(results) for _ in call] for call in self.calls]

    def _send(self, wave: Wave) -> Op[Sequence[object]]:
        # Say that a put is cancelled while we embed it, and its caller puts the key again. Ours must not land above.
        if self.is_abandoned and any(isinstance(each, Put) and pack_keys.split(each.key) for each in wave):
            raise _AbandonedError
        return (yield wave)

    def outcome(self, place: int) -> Results | None:
        """None if another call may be to blame."""
        if self.error:
            raise self.error
        return None if self.results is None else self.results[place]

    def half(self, place: int) -> Hashable:
        """The lane for another try. Each try halves the group, until a bad call is alone with its error."""
        return self.lane, self.ended, 2 * place < len(self.calls)


def lane_of(ops: list[base.Op]) -> Hashable | None:
    """None for a call that has nothing to share, or that its batch will refuse."""
    try:
        (lane,) = {(type(op).__name__, _namespace_of(op)) for op in ops}
    except (TypeError, ValueError):
        return None
    # A `meter` block counts its own requests, and no others.
    return lane, telemetry.open_tallies()


def _namespace_of(op: base.Op) -> tuple[str, ...]:
    return tuple(op.namespace_prefix if isinstance(op, base.SearchOp) else getattr(op, "namespace", ()))


class Sharing(PerProcess):
    """Threads share with threads, and tasks with those of their loop. So no call depends on a loop that it blocks."""

    def reset(self) -> None:
        super().reset()
        self._gathering: dict[Hashable, _Group[Any]] = {}
        self._under_way: dict[Hashable, int] = {}

    def call(self, lane: Hashable, ops: list[base.Op], batch: Batch, run: Callable[[Op[None]], None]) -> Results:
        while True:
            with self._member(lane, ops, threading.Event) as (group, place):
                if place == 0:
                    group.has_room.wait(_PATIENCE_SECONDS)
                    run(self._set_off(group, batch))
                else:
                    group.ended.wait()
            if (results := group.outcome(place)) is not None:
                return results
            lane = group.half(place)

    async def acall(
        self, lane: Hashable, ops: list[base.Op], batch: Batch, run: Callable[[Op[None]], Awaitable[None]]
    ) -> Results:
        lane = lane, asyncio.get_running_loop()
        while True:
            with self._member(lane, ops, asyncio.Event) as (group, place):
                if place == 0:
                    # The tasks that are ready to run join first.
                    await asyncio.sleep(0)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_PATIENCE_SECONDS):
                            await group.has_room.wait()
                    await run(self._set_off(group, batch))
                else:
                    await group.ended.wait()
            if (results := group.outcome(place)) is not None:
                return results
            lane = group.half(place)

    @contextmanager
    def _member(self, lane: Hashable, ops: list[base.Op], event: type[Event]) -> Iterator[tuple[_Group[Event], int]]:
        with self.lock:
            if lane not in self._gathering:
                self._gathering[lane] = _Group(lane, event(), event())
                self._offer_room(lane)
            group = self._gathering[lane]
            place = len(group.calls)
            group.calls.append(ops)
        try:
            yield group, place
        except Exception as error:
            if place or not group.has_left:
                # A signal's handler has raised while this thread waited.
                self._withdraw(group, place)
                raise
            if len(group.calls) == 1 or isinstance(error, UnavailableError):
                group.error = error
        except BaseException:
            self._withdraw(group, place)
            raise
        finally:
            if place == 0:
                self._end(group)

    def _withdraw(self, group: _Group[Event], place: int) -> None:
        with self.lock:
            if group.has_left:
                group.is_abandoned = True
            else:
                group.calls[place] = []

    def _set_off(self, group: _Group[Event], batch: Batch) -> Op[None]:
        with self.lock:
            del self._gathering[group.lane]
            group.has_left = True
            self._under_way[group.lane] = self._under_way.get(group.lane, 0) + 1
        return group.run(batch)

    def _end(self, group: _Group[Event]) -> None:
        with self.lock:
            if not group.has_left:
                del self._gathering[group.lane]
            elif others := self._under_way.pop(group.lane, 1) - 1:
                self._under_way[group.lane] = others
            self._offer_room(group.lane)
        group.ended.set()

    def _offer_room(self, lane: Hashable) -> None:
        if lane in self._gathering and self._under_way.get(lane, 0) < _UNDER_WAY:
            self._gathering[lane].has_room.set()
