"""Blocking work for an async caller. It stays off the loop's default executor, which a graph's sync nodes can fill."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def in_pool(pool: ThreadPoolExecutor, function: Callable[..., T], *args: object) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(pool, contextvars.copy_context().run, function, *args)


async def in_new_thread(function: Callable[..., T], *args: object) -> T:
    """For what is seldom done, such as opening and closing."""
    pool = ThreadPoolExecutor(1, "langgraph-tigris-once")
    try:
        return await in_pool(pool, function, *args)
    finally:
        pool.shutdown(wait=False)
