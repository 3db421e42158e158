"""What `checkpointer.lock` gives: a block, for `with` or `async with`, that holds a thread's lock."""

import asyncio
import logging
import threading
from contextlib import suppress
from functools import partial
from typing import Self

from langgraph_tigris._api.runner import Runner
from langgraph_tigris._errors import TigrisError
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.leases import Lease
from langgraph_tigris._io.waves import delete
from langgraph_tigris._locks import locks

logger = logging.getLogger("langgraph_tigris")
# A renewal can fail twice before the lease ends.
_RENEWALS_A_LEASE = 4


class ThreadLock:
    def __init__(
        self, runner: Runner, ctx: Context, thread_id: str, wait_seconds: float, lease_seconds: float, folder: str = ""
    ) -> None:
        locks.check_times(wait_seconds, lease_seconds)
        self._runner, self._ctx, self._thread = runner, ctx, ctx.keys.thread(thread_id)
        self._thread_id, self._wait_seconds = thread_id, wait_seconds
        self._contender = partial(locks.Contender, ctx, thread_id, lease_seconds, folder)
        self._held: list[tuple[Lease, threading.Event, threading.Thread]] = []

    def __enter__(self) -> Self:
        contender = self._contender()
        try:
            return self._hold(self._runner.run(contender.acquire(self._wait_seconds), "lock"))
        except BaseException:
            self._delete(contender.ticket)
            raise

    async def __aenter__(self) -> Self:
        contender = self._contender()
        try:
            return self._hold(await self._runner.arun(contender.acquire(self._wait_seconds), "lock"))
        except BaseException:
            await asyncio.to_thread(self._delete, contender.ticket)
            raise

    def __exit__(self, *_: object) -> None:
        lease, stopping, renewer = self._held.pop(0)
        stopping.set()
        # Or a renewal could land after the delete, and keep the thread locked for one more lease.
        renewer.join()
        self._delete(self._ctx.leases.leave(self._thread, lease))

    async def __aexit__(self, *_: object) -> None:
        # Shielded, so that the lock of a request that is cancelled twice is still released.
        await asyncio.shield(asyncio.to_thread(self.__exit__))

    def _hold(self, lease: Lease) -> Self:
        stopping = threading.Event()
        # A thread even for async callers, whose loop a node may block.
        renewer = threading.Thread(
            target=self._renew, args=(lease, stopping), name="langgraph-tigris-lock", daemon=True
        )
        renewer.start()
        self._held.append((lease, stopping, renewer))
        self._ctx.leases.enter(self._thread, lease)
        return self

    def _renew(self, lease: Lease, stopping: threading.Event) -> None:
        while not stopping.wait(lease.seconds / _RENEWALS_A_LEASE) and not lease.lapsed:
            with suppress(TigrisError):
                self._runner.run(locks.renew(lease))
        if lease.lapsed:
            logger.warning("The lock on thread %r was lost: it was not renewed in time.", self._thread_id)

    def _delete(self, ticket: str) -> None:
        try:
            self._runner.run(delete([ticket] if ticket else []))
        except TigrisError as error:
            logger.warning("The lock on thread %r stays until its lease ends: %s", self._thread_id, error)
