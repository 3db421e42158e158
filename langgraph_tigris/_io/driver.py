"""Runs operations: performs each wave in parallel, for a thread that blocks or for any event loop."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar, cast

from langgraph_tigris._io.bucket import Bucket
from langgraph_tigris._io.requests import Call, Emit, Op, Request, Sleep, Stream, Wave
from langgraph_tigris._io.waves import Joined, outcome_of
from langgraph_tigris._process import PerProcess

T = TypeVar("T")
_STEP_THREADS = 8


class _Done(NamedTuple):
    value: Any


class Workers(PerProcess):
    """Threads for requests, and apart from them, threads for the async callers' serializing and compressing."""

    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__()

    def reset(self) -> None:
        super().reset()
        # An executor starts no thread until it has work, and its threads end when it is dropped.
        self.requests = ThreadPoolExecutor(self.size, "langgraph-tigris")
        self.steps = ThreadPoolExecutor(_STEP_THREADS, "langgraph-tigris-step")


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

    async def astream(self, op: Stream[T]) -> AsyncIterator[T]:
        while isinstance(reached := await self._aadvance(op), Emit):
            yield reached.item

    def _advance(self, op: Op[Any] | Stream[Any]) -> Any:
        """Run until the operation emits an item or ends."""
        self.bucket.check_can_block()
        outcome: Any = None
        while not isinstance(step := _step(op, outcome), Emit | _Done):
            try:
                outcome = self._wave(step)
            except Exception as error:
                outcome = error
        return step

    async def _aadvance(self, op: Op[Any] | Stream[Any]) -> Any:
        outcome: Any = None
        # No one knows a value's size until it is serialized, so every step keeps off the loop.
        while not isinstance(step := await _in_thread(self.workers.steps, _step, op, outcome), Emit | _Done):
            if len(step) == 1:
                answers = [await self._aanswer(step[0])]
            else:
                answers = await asyncio.gather(*map(self._aanswer, step))
            outcome = outcome_of(step, answers)
        return step

    def _wave(self, wave: Wave) -> list[Any]:
        if not wave:
            return []
        perform = self._answer if isinstance(wave, Joined) else self._perform
        futures = [self._submit(perform, request) for request in wave[1:]]
        try:
            return [perform(wave[0]), *(future.result() for future in futures)]
        except Exception:
            # A request must not land after its operation has reported failure and the caller has moved on.
            wait([future for future in futures if not future.cancel()])
            raise
        except BaseException:
            for future in futures:
                future.cancel()
            raise

    def _submit(self, perform: Callable[[Request[Any]], Any], request: Request[Any]) -> "Future[Any]":
        try:
            return self.workers.requests.submit(contextvars.copy_context().run, perform, request)
        except RuntimeError:
            # Executors refuse work once the interpreter is exiting, but a last checkpoint must still be saved.
            future: Future[Any] = Future()
            future.set_result(perform(request))
            return future

    def _answer(self, request: Request[Any]) -> Any:
        try:
            return self._perform(request)
        except Exception as error:
            return error

    def _perform(self, request: Request[Any]) -> Any:
        if isinstance(request, Sleep):
            return time.sleep(request.seconds)
        return request.function() if isinstance(request, Call) else self.bucket.perform(request)

    async def _aanswer(self, request: Request[Any]) -> Any:
        try:
            if isinstance(request, Sleep):
                return await asyncio.sleep(request.seconds)
            if isinstance(request, Call):
                return await request.afunction()
            if send := self.bucket.async_sender():
                return await send(request)
            return await _in_thread(self.workers.requests, self.bucket.perform, request)
        except Exception as error:
            return error


def _step(op: Op[Any] | Stream[Any], outcome: Any) -> Any:
    try:
        return op.throw(outcome) if isinstance(outcome, Exception) else op.send(outcome)
    except StopIteration as stop:
        return _Done(stop.value)


def _in_thread(executor: ThreadPoolExecutor, function: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
    return asyncio.get_running_loop().run_in_executor(executor, contextvars.copy_context().run, function, *args)
