"""A bucket, a clock and any number of savers, all driven by one seed.

Sync calls run request by request, and can be stopped at one. Async calls hand their requests to `World.race`.
"""

import contextvars
import functools
import os
import random
import re
import types
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

from langgraph_tigris import UnavailableError
from langgraph_tigris._api import runs, settings
from langgraph_tigris._buckets.memory import MemoryBucket
from langgraph_tigris._errors import LateError
from langgraph_tigris._io import driver
from langgraph_tigris._io.requests import Call, Delete, Emit, Get, Later, List, Page, Put, Settle, Sleep
from langgraph_tigris._io.sequencer import Sequencer
from langgraph_tigris._io.waves import Joined, outcome_of
from langgraph_tigris.aio import AsyncTigrisSaver

LONG = bool(os.environ.get("TEST_LONG"))
_settings = functools.cache(settings.load)
SIGNATURE_SECONDS = 900


class Killed(BaseException):
    """The process is gone, so no handler of the operation runs."""


class Named:
    """A cipher that only signs its name, since a real one would take most of the time."""

    def __init__(self, name):
        self.name = name

    def encrypt(self, plaintext):
        return self.name, plaintext

    def decrypt(self, name, ciphertext):
        if name != self.name:
            raise ValueError
        return ciphertext


OLD, NEW = Named("old"), Named("new")


class Event(NamedTuple):
    """A request that `World.race` performed. The actor is the name of the coroutine that sent it."""

    step: int
    actor: str
    request: object
    answer: object


def _one_by_one(request):
    """A server deletes the keys of a batch separately, and in any order."""
    if not isinstance(request, Delete):
        return [request]
    return [
        replace(request, keys=[key], versions=request.versions and [request.versions[at]])
        for at, key in enumerate(request.keys)
    ]


class Stepping(driver.Driver):
    """Performs a wave in order or backwards, and the keys of a batch delete in an order that `seed` decides.

    `stop` is a request's number, whether it applies, and what is raised. Each key of a batch counts as a request.
    """

    def __init__(self, bucket, backwards=False, stop=(None, False, Killed), seed=0):
        super().__init__(bucket, None)
        self.backwards, (self.stop, self.applied, self.raises) = backwards, stop
        self.count, self.random = 0, random.Random(seed)

    def _wave(self, wave):
        order = -1 if self.backwards else 1
        outcome = outcome_of(wave, [self._unless_late(request) for request in wave[::order]][::order])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _unless_late(self, request):
        try:
            return self._step(request)
        except LateError as error:
            return error

    def _step(self, request):
        if isinstance(request, Sleep) and hasattr(self.bucket, "world"):
            self.bucket.world.now += request.seconds
        if isinstance(request, Settle | Sleep):
            return None
        if isinstance(request, Later):
            return Stepping(self.bucket).run(request.op)
        parts, answer = _one_by_one(request), None
        self.random.shuffle(parts)
        for at, part in enumerate(parts):
            self.count += 1
            if self.count - 1 == self.stop:
                self._stop(part, parts[at + 1 :])
            answer = self._perform(part)
        return answer

    def _stop(self, request, rest_of_batch):
        if self.applied:
            self._perform(request)
        elif self.raises is not Killed:
            # A server that refuses one key of a batch still deletes the others.
            for other in rest_of_batch:
                self._perform(other)
        raise self.raises("stopped")

    # The schedule alone decides who goes next.
    arun_in_turn = driver.Driver.arun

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


def parts(short, long):
    """The seeds of a proof, in parts that workers can share."""
    return [range(start, start + 1000) for start in range(0, long, 1000)] if LONG else [range(short)]


def schedules(run, seeds):
    """Run each seed, and add up what the runs counted. One that fails does not keep the others from running."""
    seen, errors = Counter(), {}
    for seed in seeds:
        # A waiter for a lock draws its pauses from here.
        random.seed(seed)
        try:
            seen += run(seed)
        except Exception as error:
            errors[seed] = error
    print(dict(seen))
    for error in errors.values():
        error.add_note(f"seeds {list(errors)}")
        raise error
    return seen


class World:
    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.now = 1.8e9
        # Counts requests, and so orders events more finely than the clock does.
        self.step = 0
        self.events = []
        # In a race, the chance that a batch delete fails for one of its keys. The other keys still go.
        self.delete_failures = 0
        # The chance that an immutable PUT is sent twice.
        self.duplicates = 0
        # What `open` gives each saver, unless it is told otherwise.
        self.options = {}
        self.bucket = MemoryBucket()
        self.bucket.world, self.bucket.clock = self, lambda: self.now

    def open(self, cls=AsyncTigrisSaver, skew=0, **options):
        """What another process would have, with a clock that is `skew` seconds ahead."""

        def clock():
            self.now += 1e-5
            return self.now + skew

        # Reading the environment for each saver would take much of the time.
        with mock.patch.object(settings, "load", _settings):
            holder = cls(f"memory://world-{id(self)}", **self.options | options)
        sequencer = Sequencer(clock, lambda: self.random.getrandbits(32))
        ctx = replace(holder._connection.ctx, clock=clock, sequencer=sequencer)
        holder._connection = replace(holder._connection, ctx=ctx)
        return driven(holder, Stepping(self.bucket, seed=self.now))

    def keys(self, prefix=""):
        """All but the markers that say how the prefix is encrypted, and that it is upgraded, and the notes."""
        stored = (meta.key for meta in self.bucket.scan(prefix, ""))
        return [key for key in stored if not re.search(r"(^|/)(encryption|upgraded|due)/", key)]

    def on_its_way(self, request):
        """The request as it is once it has left its process. Then only the age of its signature can stop it."""
        if not getattr(request, "is_late", None) or request.is_late():
            return request
        runs_out = self.now + SIGNATURE_SECONDS
        return replace(request, is_late=lambda: self.now > runs_out and request.is_late())

    def clone(self):
        other = World(self.random.random())
        other.now = self.now
        other.bucket._objects, other.bucket._keys = dict(self.bucket._objects), list(self.bucket._keys)
        return other

    def race(self, *coroutines):
        """Run them to their ends, one request at a time. A few get far ahead while the others stall."""
        # There is no event loop, and nothing is cancelled.
        with mock.patch.object(runs, "to_its_end", lambda work, on_cancel=None: work):
            self._race([_Task(self, coroutine) for coroutine in coroutines])

    def _race(self, tasks):
        while waiting := [(task, part) for task in tasks for part in task.parts]:
            if self.random.random() < 0.1:
                self.random.choice(tasks).speed = self.speed()
            weights = [task.speed * part.speed / len(task.parts) for task, part in waiting]
            task, part = self.random.choices(waiting, weights)[0]
            if isinstance(part.request, Later):
                tasks.append(_Task(self, self._later(part.request.op)))
                task.answer(part, None)
                continue
            self.step += 1
            self.now += 0.01
            answer = UnavailableError("refused") if part.fails else self._perform(part.request)
            if isinstance(part.request, Settle):
                # It does not wait here, and so gives up on every late copy.
                answer = any(other.parts and other.coroutine.__name__ == "_straggler" for other in tasks)
            self.events.append(Event(self.step, task.coroutine.__name__, part.request, answer))
            if isinstance(part.request, Put) and part.request.immutable and self._repeats(task):
                tasks.append(_Task(self, self._straggler(part.request, answer)))
                tasks[-1].speed = 1
            task.answer(part, answer)

    def _repeats(self, task):
        return self.duplicates and task.coroutine.__name__ != "_straggler" and self.random.random() < self.duplicates

    async def _straggler(self, request, first):
        """The copy of a hedged PUT that lost, and what the driver does once it has landed."""
        (second,) = await _scheduled(Joined([request]))
        if isinstance(first, str) and isinstance(second, str) and request.if_repeated:
            await Stepping(self.bucket).arun(request.if_repeated())

    async def _later(self, op):
        with suppress(UnavailableError):
            await Stepping(self.bucket).arun(op)

    def speed(self):
        return 10 ** self.random.uniform(0, 2.5)

    def _perform(self, request):
        if isinstance(request, Sleep):
            self.now += request.seconds
            return None
        if isinstance(request, Call):
            return request.function()
        if isinstance(request, List) and self.random.random() < 0.3:
            if not (limit := self.random.randint(0, min(request.limit, 6))):
                return Page([], request.token or request.after, self.now)
            request = replace(request, limit=limit)
        try:
            return self.bucket.perform(request)
        except LateError as error:
            return error


def _in_a_fixed_order(wave):
    """The requests with their places. GETs may come from a set, whose order would differ between runs of one seed."""
    gets = iter(sorted((request.key, at) for at, request in enumerate(wave) if isinstance(request, Get)))
    places = [next(gets)[1] if isinstance(request, Get) else at for at, request in enumerate(wave)]
    return [(at, wave[at]) for at in places]


class _Task:
    def __init__(self, world, coroutine):
        self.world, self.coroutine, self.speed = world, coroutine, world.speed()
        self.parts, self.answers, self.wave, self.context = [], None, None, contextvars.Context()
        self._advance()

    def answer(self, part, result):
        self.parts = [other for other in self.parts if other is not part]
        if not isinstance(self.answers[part.at], Exception):
            self.answers[part.at] = result
        self._advance()

    def _advance(self):
        while not self.parts:
            try:
                wave = self.wave = self.context.run(
                    self.coroutine.send, self.answers and outcome_of(self.wave, self.answers)
                )
            except StopIteration:
                return
            world, self.answers = self.world, [None] * len(wave)
            for at, request in _in_a_fixed_order(wave):
                may_fail = world.delete_failures and len(_one_by_one(request)) > 1
                # A request may stall in its process, or in the network.
                for each in _one_by_one(world.on_its_way(request) if world.step % 2 else request):
                    fails = may_fail and world.random.random() < world.delete_failures
                    self.parts.append(types.SimpleNamespace(at=at, request=each, speed=world.speed(), fails=fails))
