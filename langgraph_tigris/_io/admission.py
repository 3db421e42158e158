"""Bounding how many of a loop's saves are under way, so that a crowd waits before it starts and not halfway through.

An operation times its own requests, and after a slow one it looks at the bucket again. If all of a thousand runs sent
at once, every request would queue and seem slow, and the extra looks would make the queue longer still.
"""

import asyncio
from weakref import WeakValueDictionary

from langgraph_tigris._io.requests import ABOUT_OBJECTS, Wave

# An operation that needs more is doing bulk work, such as moving a thread over, and others should not wait for that.
_WAVES = 4


class Seat:
    """One operation's seat among those under way."""

    def __init__(self, seats: asyncio.Semaphore) -> None:
        self._seats, self._waves_left = seats, _WAVES
        self._is_held = True

    def before(self, wave: Wave) -> None:
        """One that sleeps or calls out gives its seat up, since it may be waiting for one that has none yet."""
        self._waves_left -= 1
        if self._waves_left < 0 or not all(isinstance(request, ABOUT_OBJECTS) for request in wave):
            self.leave()

    def leave(self) -> None:
        if self._is_held:
            self._is_held = False
            self._seats.release()


class Admission:
    def __init__(self, size: int) -> None:
        self._size = size
        # A loop's entry lasts while any operation holds a seat or waits for one.
        self._by_loop: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakValueDictionary()

    async def enter(self) -> Seat:
        seats = self._by_loop.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self._size))
        await seats.acquire()
        return Seat(seats)
