"""Joining a saver's calls to the run that makes them, and to its lease."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from langgraph_tigris._api.keeper import KEEPER, Kept
from langgraph_tigris._api.runner import Runner
from langgraph_tigris._io.context import Context
from langgraph_tigris._runs import checks, ending, running
from langgraph_tigris._runs.run import Run

T = TypeVar("T")
# An event loop keeps only a weak reference to a task.
_TASKS: set["asyncio.Task[Any]"] = set()


def follow(runner: Runner, ctx: Context, run: Run, is_async: bool) -> None:
    """Keep the run's lease, and release it when the run's chain ends."""
    if run.chain is None:
        return
    kept, run.holder.enters_in_a_task = Kept(runner, ctx, run.holder, run), is_async

    def on_end(error: BaseException | None) -> Awaitable[None] | None:
        running.forget(ctx, run)
        if not KEEPER.drop(run.holder):
            return None
        if is_async:
            return kept.arelease(ending.end(ctx, run, error))
        kept.release(ending.end(ctx, run, error))
        return None

    def before_a_node() -> Awaitable[None] | None:
        """1. No one reads our stream, so we let the thread go. 2. Another run makes the refund. 3. It is read again."""
        if not run.may_be_overtaken:
            return None
        checking = checks.before_writing(ctx, run)
        return runner.arun(checking) if is_async else runner.run(checking)

    KEEPER.keep(kept)
    run.chain.on_end, run.chain.before_a_node = on_end, before_a_node


@contextmanager
def saving(run: Run) -> Iterator[None]:
    run.calls.add(call := object())
    try:
        yield
    finally:
        if run.chain:
            run.chain.active_at, run.chain.has_failed_node = time.monotonic(), False
        run.calls.discard(call)


async def to_its_end(
    work: Coroutine[Any, Any, T], on_cancel: Callable[[], Coroutine[Any, Any, None]] | None = None
) -> T:
    """If we are cancelled, the work goes on. A ticket that is on its way would otherwise be left in the bucket."""
    try:
        return await asyncio.shield(_start(work))
    except asyncio.CancelledError:
        if on_cancel:
            _start(on_cancel())
        raise


def _start(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    task = asyncio.create_task(work)
    _TASKS.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: "asyncio.Task[Any]") -> None:
    _TASKS.discard(task)
    if not task.cancelled():
        # Or the loop would log an error that no one is left to hear.
        task.exception()
