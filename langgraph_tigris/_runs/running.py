"""Which run a saver's call belongs to, and inside which holders of its thread it is made."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._io.context import Context
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris._process import PerProcess
from langgraph_tigris._runs import chains
from langgraph_tigris._runs.run import Reading, Run


class _Where(NamedTuple):
    # Stands for the saver and its copies.
    saver: object
    thread: str

    @classmethod
    def of(cls, ctx: Context, namespace: NamespaceRef) -> "_Where":
        return cls(ctx.leases, namespace.thread)


@dataclass(eq=False)
class _Block:
    """A `lock()` block. Only the contexts that are inside it refer to this."""

    holder: Holder


class _Running(PerProcess):
    """A context would not do for these, since Starlette reads each chunk of a stream in a new one."""

    def reset(self) -> None:
        super().reset()
        # Newest first. The lists are replaced and never changed, so that readers need no lock.
        self.runs: dict[_Where, list[Run]] = {}
        self.locks: dict[_Where, list[tuple[Holder, Callable[[], _Block | None]]]] = {}

    def change(self, table: dict[_Where, Any], where: _Where, change: Callable[[Any], list[Any]]) -> None:
        with self.lock:
            if changed := change(table.get(where, [])):
                table[where] = changed
            else:
                table.pop(where, None)


_RUNNING = _Running()
_BLOCKS: ContextVar[tuple[_Block, ...]] = ContextVar("langgraph_tigris_locks", default=())
# A run whose chain we did not see. LangGraph hands its context to the threads that save.
_UNSEEN: ContextVar[tuple[_Where, Run] | None] = ContextVar("langgraph_tigris_run", default=None)
_LAST_READ: ContextVar[tuple[_Where, Reading] | None] = ContextVar("langgraph_tigris_read", default=None)


def find(ctx: Context, namespace: NamespaceRef, config: Any) -> Run | None:
    """None outside a graph's run."""
    where, runtime = _Where.of(ctx, namespace), internals.runtime_of(config)
    if runtime is None:
        return None
    runs = list(_RUNNING.runs.get(where, ()))
    if (unseen := _UNSEEN.get()) and unseen[0] == where:
        runs.append(unseen[1])
    for run in runs:
        if run.runtime is runtime:
            return run
    if namespace.is_root:
        return None
    return next((run for run in runs if internals.is_same_run(runtime, run.runtime)), None)


def writer_for(ctx: Context, namespace: NamespaceRef, config: Any) -> Run:
    if run := find(ctx, namespace, config):
        return run
    last = _LAST_READ.get()
    reading = last[1] if last and last[0] == _Where.of(ctx, namespace) and namespace.is_root else None
    return Run(Holder(namespace.root, holders_here(ctx, namespace)), reading=reading)


def begin(ctx: Context, namespace: NamespaceRef, config: Any) -> Run | None:
    """If this read of the thread is a run's first. Call it in the caller's own context."""
    where, runtime = _Where.of(ctx, namespace), internals.runtime_of(config)
    if runtime is None or not namespace.is_root or internals.is_of_a_task(config) or find(ctx, namespace, config):
        return None
    run = Run(Holder(namespace, holders_here(ctx, namespace)), runtime, chains.just_started())
    if run.chain is None:
        _UNSEEN.set((where, run))
        return run
    # What a node runs on its own thread is part of the node's run, and no rival to it.
    called = {chain.outer for chain in chains.around_here() if chain.is_called_by_outer}
    if host := next((other for other in _RUNNING.runs.get(where, ()) if other.chain in called), None):
        run.stored, run.known_writes = host.stored, host.known_writes
    _RUNNING.change(_RUNNING.runs, where, lambda runs: [run, *runs])
    return run


def forget(ctx: Context, run: Run) -> None:
    _RUNNING.change(_RUNNING.runs, _Where.of(ctx, run.root), lambda runs: [each for each in runs if each is not run])


def note_read(ctx: Context, root: NamespaceRef, checkpoint_id: str | None, config: Any) -> Reading:
    """For a read outside any run. Gives what the read is to fill in."""
    where, last = _Where.of(ctx, root), _LAST_READ.get()
    # LangGraph's server reads a checkpoint's ancestors by id. Naming the checkpoint itself is time travel.
    if checkpoint_id is None or not (last and last[0] == where) or checkpoint_id == last[1].latest_id:
        _LAST_READ.set((where, reading := Reading()))
        if last and last[0] == where and not last[1].is_of_the_latest and internals.is_a_second_look(config):
            # What `update_state` builds on is still what its first read showed.
            reading.writes = last[1].writes
        return reading
    return last[1]


def holders_here(ctx: Context, namespace: NamespaceRef) -> list[Holder]:
    """The runs and the `lock()` blocks on this thread inside which our caller is."""
    where = _Where.of(ctx, namespace)
    runs, locks = _RUNNING.runs.get(where, ()), _RUNNING.locks.get(where, ())
    around = set(chains.around_here()) if runs else ()
    # FastAPI enters a dependency in a context that it then drops. Such a block counts for the whole process.
    blocks = [holder for holder, block in locks if block() is None or block() in _BLOCKS.get()]
    return [*(run.holder for run in runs if run.chain in around), *blocks]


def tickets_here(ctx: Context) -> frozenset[str]:
    """Those of the `lock()` blocks inside which our caller is, unless a run is under way in them."""
    with _RUNNING.lock:
        locks = [pair for where, pairs in _RUNNING.locks.items() if where.saver is ctx.leases for pair in pairs]
    tenures = [holder.tenure for holder, block in locks if block() is None or block() in _BLOCKS.get()]
    return frozenset(each.lease.ticket for each in tenures if each and all(one.lock_seconds for one in each.holders))


def enter_block(ctx: Context, holder: Holder) -> None:
    block = _Block(holder)
    _BLOCKS.set((*(other for other in _BLOCKS.get() if not other.holder.has_left), block))
    _RUNNING.change(_RUNNING.locks, _Where.of(ctx, holder.root), lambda locks: [(holder, weakref.ref(block)), *locks])


def leave_block(ctx: Context, holder: Holder) -> None:
    where = _Where.of(ctx, holder.root)
    _RUNNING.change(_RUNNING.locks, where, lambda locks: [pair for pair in locks if pair[0] is not holder])
