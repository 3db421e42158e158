"""What `checkpointer.lock` gives: a block, for `with` or `async with`, that holds a thread."""

import logging
from typing import Self

from langgraph_tigris._api.keeper import KEEPER, Kept
from langgraph_tigris._api.runner import Runner
from langgraph_tigris._api.runs import to_its_end
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._locks import locks
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris._runs import running

logger = logging.getLogger("langgraph_tigris")


class ThreadLock:
    def __init__(self, runner: Runner, ctx: Context, thread_id: str, wait_seconds: float, lease_seconds: float) -> None:
        locks.check_wait(wait_seconds)
        locks.check_lease(lease_seconds)
        self._runner, self._ctx, self._root = runner, ctx, NamespaceRef.of(ctx, thread_id, "")
        self._wait_seconds, self._lease_seconds = wait_seconds, lease_seconds
        self._held: list[Kept] = []

    def __enter__(self) -> Self:
        kept = self._new()
        try:
            self._runner.run(self._enter(kept.holder), "lock")
        except BaseException:
            kept.release(kept.holder.let_go(self._ctx))
            raise
        return self._hold(kept)

    async def __aenter__(self) -> Self:
        kept = self._new()
        kept.holder.enters_in_a_task = True
        entering = self._runner.arun(self._enter(kept.holder), "lock")
        await to_its_end(entering, lambda: kept.arelease(kept.holder.leave(self._ctx)))
        return self._hold(kept)

    def __exit__(self, *_: object) -> None:
        if kept := self._stop_holding():
            kept.release(kept.holder.leave(self._ctx))

    async def __aexit__(self, *_: object) -> None:
        if kept := self._stop_holding():
            await to_its_end(kept.arelease(kept.holder.leave(self._ctx)))

    def _new(self) -> Kept:
        holder = Holder(self._root, running.holders_here(self._ctx, self._root), self._lease_seconds)
        return Kept(self._runner, self._ctx, holder)

    def _enter(self, holder: Holder) -> Op[None]:
        yield from self._ctx.moving(self._root.thread_id, for_good=False)
        yield from holder.enter(self._ctx, self._wait_seconds)

    def _hold(self, kept: Kept) -> Self:
        KEEPER.keep(kept)
        running.enter_block(self._ctx, kept.holder)
        self._held.append(kept)
        return self

    def _stop_holding(self) -> Kept | None:
        kept = self._held.pop(0)
        running.leave_block(self._ctx, kept.holder)
        tenure = kept.holder.tenure
        if tenure and not tenure.lease.is_over and tenure.lease.lapsed:
            logger.warning("The lock on thread %r was lost: it was not renewed in time.", self._root.thread_id)
        return kept if KEEPER.drop(kept.holder) else None
