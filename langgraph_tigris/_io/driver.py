"""Runs operations: performs each wave in parallel, for a thread that blocks or for any event loop."""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast

from langgraph_tigris._errors import TigrisError
from langgraph_tigris._io.admission import Admission, Seat
from langgraph_tigris._io.bucket import Bucket
from langgraph_tigris._io.hedging import Flight, Hedger, Race, Sent, kind_of
from langgraph_tigris._io.requests import (
    Call,
    Elsewhere,
    Emit,
    Later,
    Op,
    Put,
    Request,
    Settle,
    Sleep,
    Stream,
    Wave,
    is_urgent,
)
from langgraph_tigris._io.threads import in_pool
from langgraph_tigris._io.waves import Joined, outcome_of
from langgraph_tigris._process import PerProcess

T = TypeVar("T")
_STEP_THREADS = 8
_SETTLE_SECONDS = 30


class _Done(NamedTuple):
    value: Any


class Workers(PerProcess):
    """Threads for requests, and apart from them, threads for the async callers' serializing and compressing."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.hedger = Hedger()
        super().__init__()

    def reset(self) -> None:
        super().reset()
        # An executor starts no thread until it has work, and its threads end when it is dropped.
        self.requests = ThreadPoolExecutor(self.size, "langgraph-tigris")
        self.steps = ThreadPoolExecutor(_STEP_THREADS, "langgraph-tigris-step")
        self.urgent = ThreadPoolExecutor(self.size, "langgraph-tigris-urgent")
        self.admission = Admission(self.size)

    def pool_for(self, request: Request[object]) -> ThreadPoolExecutor:
        return self.urgent if is_urgent(request) else self.requests


class Driver:
    def __init__(self, bucket: Bucket, workers: Workers) -> None:
        self.bucket = bucket
        self.workers = workers

    def run(self, op: Op[T]) -> T:
        return cast(T, self._advance(op).value)

    def stream(self, op: Stream[T]) -> Iterator[T]:
        while isinstance(reached := self._advance(op), Emit):
            yield reached.item

    async def arun(self, op: Op[T]) -> T:
        return cast(T, (await self._aadvance(op)).value)

    async def arun_in_turn(self, op: Op[T]) -> T:
        """For the short operations of which a busy server has thousands at once."""
        seat = await self.workers.admission.enter()
        try:
            return cast(T, (await self._aadvance(op, seat)).value)
        finally:
            seat.leave()

    async def astream(self, op: Stream[T]) -> AsyncIterator[T]:
        while isinstance(reached := await self._aadvance(op), Emit):
            yield reached.item

    def settle(self) -> bool:
        return bool(wait(self._hedger.stragglers(asyncio._get_running_loop()), _SETTLE_SECONDS).not_done)

    def _advance(self, op: Op[Any] | Stream[Any]) -> Any:
        """Run until the operation emits an item or ends."""
        self.bucket.check_can_block()
        step = _step(op, None)
        while not isinstance(step, Emit | _Done):
            outcome: list[object] | Exception
            try:
                outcome = self._wave(step)
            except Exception as error:
                outcome = error
            step = _step(op, outcome)
        return step

    async def _aadvance(self, op: Op[Any] | Stream[Any], seat: Seat | None = None) -> Any:
        # No one knows a value's size until it is serialized, so every step keeps off the loop.
        step = await in_pool(self.workers.steps, _step, op, None)
        while not isinstance(step, Emit | _Done):
            if seat:
                seat.before(step)
            if len(step) == 1:
                answers = [await self._afirst_answer(step[0])]
            else:
                answers = await asyncio.gather(*map(self._afirst_answer, step))
            step = await in_pool(self.workers.steps, _step, op, outcome_of(step, answers))
        return step

    # Sync requests. An answer is a result or an error.

    def _wave(self, wave: Wave) -> list[object]:
        """The caller does its own waiting. On the pool's threads, it would hold up the very work that it waits for."""
        seconds = max((self._seconds(request) for request in wave if isinstance(request, Sleep)), default=0)
        until = time.monotonic() + seconds
        sent = [request for request in wave if not isinstance(request, Sleep | Settle)]
        answers = iter(self._answers(sent, isinstance(wave, Joined)))
        has_given_up = any(isinstance(request, Settle) for request in wave) and self.settle()
        if seconds:
            time.sleep(max(until - time.monotonic(), 0))
        waits = {Sleep: None, Settle: has_given_up}
        return [waits[type(request)] if isinstance(request, Sleep | Settle) else next(answers) for request in wave]

    def _answers(self, requests: Wave, keeps_errors: bool) -> list[object]:
        flights = [self._flight(request) for request in requests]
        # The first request saves a handover by running on this thread, unless we may want to stop waiting for it.
        here = flights[:1] if flights and self._hedger.patience(flights[0]) is None else []
        races = [Race(self._hedger, flight, self._send) for flight in flights[len(here) :]]
        answers = []
        try:
            for answer in chain(map(self._answer, here), map(self._first_answer, races)):
                if isinstance(answer, Exception) and not keeps_errors:
                    # A request must not land after its operation has reported failure and the caller has moved on.
                    wait([copy for race in races for copy in race.copies if not copy.cancel()])
                    raise answer
                answers.append(answer)
        finally:
            # This stops only what still waits for a thread.
            for race in races:
                for copy in race.copies:
                    copy.cancel()
        return answers

    def _send(self, flight: Flight) -> Future[object]:
        return _submit(self.workers.pool_for(flight.request), self._answer, flight)

    def _first_answer(self, race: Race[Future[object]]) -> object:
        for copies, seconds in race.waits():
            wait(copies, seconds, FIRST_COMPLETED)
        return self._conclude(race, None)

    def _conclude(self, race: Race[Sent], loop: asyncio.AbstractEventLoop | None) -> object:
        """Gives the answer. A PUT that lost runs on: cancelling would not stop the server, or tell us the outcome."""
        request, answer = race.request, race.copies[0].result()
        if isinstance(request, Put) and len(race.copies) > 1:
            loser, ended = race.copies.pop(), self._hedger.straggle(loop)
            if loop is None:
                # It may still be waiting for a thread.
                loser.cancel()
            # An event loop keeps only a weak reference to a task.
            ended.add_done_callback(lambda _: loser)
            loser.add_done_callback(
                lambda _: _submit(
                    self.workers.requests,
                    self._undo,
                    request,
                    answer,
                    None if loser.cancelled() else loser.result(),
                    ended,
                )
            )
        return answer

    def _undo(self, request: Put, first: object, second: object, ended: Future[None]) -> None:
        """Both copies of a create-only PUT succeed only if the object was deleted in between."""
        if request.if_repeated and isinstance(first, str) and isinstance(second, str):
            self._tidy(request.if_repeated(), ended)
        else:
            ended.set_result(None)

    def _tidy(self, op: Op[object], ended: Future[None]) -> None:
        try:
            # A sweep frees what this fails to.
            with suppress(TigrisError):
                _Serial(self.bucket, self.workers).run(op)
        finally:
            ended.set_result(None)

    def _start(self, op: Op[object]) -> None:
        context = self.bucket.for_the_background(contextvars.Context())
        threading.Thread(
            target=context.run, args=(self.run, op), name="langgraph-tigris-background", daemon=True
        ).start()

    def _later(self, op: Op[object]) -> None:
        ended = self._hedger.straggle(None)
        if self.bucket.is_remote:
            context = self.bucket.for_the_background(contextvars.copy_context())
            _submit(self.workers.requests, context.run, self._tidy, op, ended)
        else:
            self._tidy(op, ended)

    def _flight(self, request: Request[object]) -> Flight:
        return Flight(request, kind_of(request) if self.bucket.is_remote else None)

    @property
    def _hedger(self) -> Hedger:
        return self.workers.hedger

    def _answer(self, flight: Flight) -> object:
        try:
            with self._hedger.timing(flight):
                return self._perform(flight.request)
        except Exception as error:
            return error

    def _perform(self, request: Request[object]) -> Any:
        if isinstance(request, Sleep):
            return time.sleep(self._seconds(request))
        if isinstance(request, Elsewhere):
            return request.perform(request.request)
        if isinstance(request, Later):
            return self._start(request.op) if request.is_long else self._later(request.op)
        if isinstance(request, Settle):
            return self.settle()
        return request.function() if isinstance(request, Call) else self.bucket.perform(request)

    def _seconds(self, sleep: Sleep) -> float:
        if (sleep.if_remote and not self.bucket.is_remote) or (sleep.if_durable and not self.bucket.is_durable):
            return 0
        return sleep.seconds

    # The same on an event loop.

    async def _afirst_answer(self, request: Request[object]) -> object:
        flight = self._flight(request)
        if self._hedger.patience(flight) is None:
            return await self._aanswer(flight)
        race = Race(self._hedger, flight, self._asend)
        try:
            for copies, seconds in race.waits():
                await asyncio.wait(copies, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return self._conclude(race, asyncio.get_running_loop())
        finally:
            for copy in race.copies:
                copy.cancel()

    async def _asettle(self) -> bool:
        watchers = [asyncio.wrap_future(ended) for ended in self._hedger.stragglers(None)]
        try:
            if watchers:
                await asyncio.wait(watchers, timeout=_SETTLE_SECONDS)
            return not all(watcher.done() for watcher in watchers)
        finally:
            # The stragglers run on, and may outlast this loop.
            for watcher in watchers:
                watcher.cancel()

    def _asend(self, flight: Flight) -> asyncio.Future[object]:
        return asyncio.create_task(self._aanswer(flight))

    async def _aanswer(self, flight: Flight) -> object:
        request = flight.request
        try:
            if isinstance(request, Sleep):
                await asyncio.sleep(self._seconds(request))
                return None
            if isinstance(request, Call) and request.afunction:
                return await request.afunction()
            if isinstance(request, Settle):
                return await self._asettle()
            if isinstance(request, Later) and self.bucket.is_remote:
                # It only hands the operation over.
                return self._perform(request)
            send = self.bucket.async_sender()
            if isinstance(request, Elsewhere | Call | Later) or send is None:
                return await in_pool(self.workers.pool_for(request), self._answer, flight)
            with self._hedger.timing(flight):
                return await send(request)
        except Exception as error:
            return error


class _Serial(Driver):
    """For work that is on a pool's thread already, and so must not wait for another."""

    def _wave(self, wave: Wave) -> list[object]:
        answers = [self._answer(Flight(request, None)) for request in wave]
        outcome = outcome_of(wave, answers)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _submit(pool: ThreadPoolExecutor, function: Callable[..., T], *args: object) -> Future[T]:
    try:
        return pool.submit(contextvars.copy_context().run, function, *args)
    except RuntimeError:
        # Executors refuse work once the interpreter is exiting, but a last checkpoint must still be saved.
        future: Future[T] = Future()
        future.set_result(function(*args))
        return future


def _step(op: Op[Any] | Stream[Any], outcome: Any) -> Any:
    try:
        return op.throw(outcome) if isinstance(outcome, Exception) else op.send(outcome)
    except StopIteration as stop:
        return _Done(stop.value)
