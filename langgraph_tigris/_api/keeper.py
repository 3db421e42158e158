"""One thread that keeps every lease of the process. It serves async callers too, whose loop a node may block."""

import atexit
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from langgraph_tigris._api.runner import Runner
from langgraph_tigris._errors import TigrisError
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.leases import Lease
from langgraph_tigris._io.requests import Op
from langgraph_tigris._locks import locks
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris._process import PerProcess
from langgraph_tigris._runs import ending
from langgraph_tigris._runs.run import Run

logger = logging.getLogger("langgraph_tigris")
# A renewal can fail twice before the lease ends.
_RENEWALS_A_LEASE = 4
_LONGEST_TICK = 0.5


class Kept(NamedTuple):
    runner: Runner
    ctx: Context
    holder: Holder
    run: Run | None = None

    def release(self, op: Op[None]) -> None:
        try:
            self.runner.run(op)
        except TigrisError as error:
            self._say_it_stays(error)

    async def arelease(self, op: Op[None]) -> None:
        try:
            await self.runner.arun(op)
        except TigrisError as error:
            self._say_it_stays(error)

    def _say_it_stays(self, error: TigrisError) -> None:
        logger.warning("The lock on thread %r stays until its lease ends: %s", self.holder.root.thread_id, error)


class _Keeper(PerProcess):
    def reset(self) -> None:
        """A forked child keeps nothing, since the leases are still its parent's."""
        super().reset()
        self._kept: dict[Holder, Kept] = {}
        self._tick, self._wake, self._is_running = _LONGEST_TICK, threading.Event(), False
        # Threads of its own, so that a renewal never waits behind other requests.
        self._senders = ThreadPoolExecutor(8, "langgraph-tigris-lease")

    def keep(self, kept: Kept) -> None:
        with self.lock:
            self._kept[kept.holder] = kept
            if _tick_for(kept.holder) < self._tick:
                self._wake.set()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._loop, name="langgraph-tigris-keeper", daemon=True).start()

    def drop(self, holder: Holder) -> bool:
        """False if it was not kept, as in a forked child, or once the interpreter has begun to exit."""
        with self.lock:
            return self._kept.pop(holder, None) is not None

    def _loop(self) -> None:
        while True:
            with self.lock:
                everything = list(self._kept.values())
                if not everything:
                    self._is_running, self._tick = False, _LONGEST_TICK
                    return
                self._tick = min(_tick_for(kept.holder) for kept in everything)
            # Executors refuse work once the interpreter is exiting.
            with suppress(RuntimeError):
                for kept in everything:
                    self._tend(kept)
            del everything
            self._wake.wait(self._tick)
            self._wake.clear()

    def _tend(self, kept: Kept) -> None:
        with kept.ctx.leases.lock:
            lease = kept.holder.tenure.lease if kept.holder.tenure else None
            if lease is None or lease.is_over or lease.lapsed or lease.is_being_renewed:
                return
            if kept.run and ending.is_idle(kept.run) and kept.holder.is_innermost:
                self._senders.submit(kept.release, ending.rest(kept.ctx, kept.run))
            elif lease.age > lease.seconds / _RENEWALS_A_LEASE:
                self._senders.submit(_renew, kept, lease)
                lease.is_being_renewed = True

    def release_all(self) -> None:
        """A generator can still hold a thread when the interpreter exits."""
        with self.lock:
            everything, self._kept = list(self._kept.values()), {}
        for kept in reversed(everything):
            kept.release(ending.rest(kept.ctx, kept.run) if kept.run else kept.holder.leave(kept.ctx))


def _tick_for(holder: Holder) -> float:
    return min(_LONGEST_TICK, (holder.lock_seconds or _LONGEST_TICK * 16) / 16)


def _renew(kept: Kept, lease: Lease) -> None:
    try:
        with suppress(TigrisError):
            kept.runner.run(locks.renew(lease))
    finally:
        with kept.ctx.leases.lock:
            lease.is_being_renewed = False


KEEPER = _Keeper()
atexit.register(KEEPER.release_all)
