"""A bucket, a clock and any number of savers, all driven by one seed.

Sync calls run request by request, and can be stopped at one. Async calls hand their requests to `World.race`.
"""

import os
import random
import types
from dataclasses import replace

from langgraph_tigris import UnavailableError
from langgraph_tigris._buckets.memory import MemoryBucket
from langgraph_tigris._io import driver
from langgraph_tigris._io.byte_cache import Sequencer
from langgraph_tigris._io.requests import Delete, Emit, List, Page, Sleep
from langgraph_tigris.aio import AsyncTigrisSaver

LONG = bool(os.environ.get("TEST_LONG"))


class Killed(BaseException):
    """The process is gone, so no handler of the operation runs."""


class Stepping(driver.Driver):
    """Performs a wave in order, or backwards. `stop` is a request's number, whether it applies, and what is raised."""

    def __init__(self, bucket, backwards=False, stop=(None, False, Killed)):
        super().__init__(bucket, None)
        self.backwards, (self.stop, self.applied, self.raises) = backwards, stop
        self.count = 0

    def _wave(self, wave):
        order = -1 if self.backwards else 1
        return [self._step(request) for request in wave[::order]][::order]

    def _step(self, request):
        if isinstance(request, Delete) and len(request.keys) > 1:
            # A server may fail halfway through a batch.
            for at, key in enumerate(request.keys):
                self._step(Delete([key], request.versions and [request.versions[at]]))
            return None
        self.count += 1
        if self.count - 1 != self.stop:
            return self._perform(request)
        if self.applied:
            self._perform(request)
        raise self.raises("stopped")

    async def _aadvance(self, op):
        outcome = None
        while not isinstance(step := driver._step(op, outcome), Emit | driver._Done):
            outcome = await _scheduled(step)
        return step


def stops(count):
    """Each way to stop an operation of that many requests: the process dies, or the request fails."""
    return [
        (at, applied, how) for at in range(count) for applied in (False, True) for how in (Killed, UnavailableError)
    ]


def driven(holder, stepping):
    holder._connection = replace(holder._connection, driver=stepping)
    return holder


@types.coroutine
def _scheduled(wave):
    return (yield wave)


async def sleep(seconds):
    await _scheduled([Sleep(seconds)])


class World:
    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.now = 1.8e9
        # Counts requests, and so orders events more finely than the clock does.
        self.step = 0
        self.bucket = MemoryBucket()
        self.bucket.clock = lambda: self.now

    def open(self, cls=AsyncTigrisSaver, skew=0, **options):
        """What another process would have, with a clock that is `skew` seconds ahead."""

        def clock():
            self.now += 1e-5
            return self.now + skew

        holder = cls(f"memory://world-{id(self)}", **options)
        sequencer = Sequencer(clock, lambda: self.random.getrandbits(32))
        ctx = replace(holder._connection.ctx, clock=clock, sequencer=sequencer)
        holder._connection = replace(holder._connection, ctx=ctx)
        return driven(holder, Stepping(self.bucket))

    def keys(self, prefix=""):
        return [stored.key for stored in self.bucket.scan(prefix, "")]

    def clone(self):
        other = World(self.random.random())
        other.now = self.now
        other.bucket._objects, other.bucket._keys = dict(self.bucket._objects), list(self.bucket._keys)
        return other

    def race(self, *coroutines):
        """Run them to their ends, one request at a time. A few get far ahead while the others stall."""
        tasks = [_Task(self, coroutine) for coroutine in coroutines]
        while waiting := [(task, part) for task in tasks for part in task.parts]:
            if self.random.random() < 0.1:
                self.random.choice(tasks).speed = self.speed()
            weights = [task.speed * part.speed / len(task.parts) for task, part in waiting]
            task, part = self.random.choices(waiting, weights)[0]
            self.step += 1
            self.now += 0.01
            task.answer(part, self._perform(part.request))

    def speed(self):
        return 10 ** self.random.uniform(0, 2.5)

    def _perform(self, request):
        if isinstance(request, Sleep):
            self.now += request.seconds
            return None
        if isinstance(request, List) and self.random.random() < 0.3:
            if not (limit := self.random.randint(0, min(request.limit, 6))):
                return Page([], request.token or request.after, self.now)
            request = replace(request, limit=limit)
        return self.bucket.perform(request)


class _Task:
    def __init__(self, world, coroutine):
        self.world, self.coroutine, self.speed = world, coroutine, world.speed()
        self.parts, self.answers = [], None
        self._advance()

    def answer(self, part, result):
        self.parts = [other for other in self.parts if other is not part]
        self.answers[part.at] = result
        self._advance()

    def _advance(self):
        while not self.parts:
            try:
                wave = self.coroutine.send(self.answers)
            except StopIteration:
                return
            self.answers = [None] * len(wave)
            for at, request in enumerate(wave):
                # A batch of deletes is neither atomic nor ordered.
                for each in [Delete([key]) for key in request.keys] if isinstance(request, Delete) else [request]:
                    self.parts.append(types.SimpleNamespace(at=at, request=each, speed=self.world.speed()))
