"""Which run a saver's call belongs to."""

from contextvars import ContextVar
from typing import Any, NamedTuple

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._io.context import Context
from langgraph_tigris._process import PerProcess
from langgraph_tigris._runs import chains, internals
from langgraph_tigris._runs.run import Run


class _Where(NamedTuple):
    # Stands for the saver and its copies.
    saver: object
    thread: str


class _Running(PerProcess):
    """The runs whose chains are open. A context would not do: Starlette reads each chunk of a stream in a new one."""

    def reset(self) -> None:
        super().reset()
        self.runs: dict[_Where, list[tuple[Run, chains.Chain]]] = {}

    def add(self, where: _Where, run: Run, chain: chains.Chain) -> None:
        with self.lock:
            self.runs[where] = [(run, chain), *self.runs.get(where, ())]

    def remove(self, where: _Where, run: Run) -> None:
        with self.lock:
            others = [pair for pair in self.runs.pop(where, ()) if pair[0] is not run]
            if others:
                self.runs[where] = others


_RUNNING = _Running()
# A run whose chain we did not see. LangGraph hands its context to the threads that save.
_UNSEEN: ContextVar[tuple[_Where, Run] | None] = ContextVar("langgraph_tigris_run", default=None)


def find(ctx: Context, namespace: NamespaceRef, config: Any) -> Run | None:
    """None outside a graph's run."""
    where, runtime = _Where(ctx.leases, namespace.thread), internals.runtime_of(config)
    if runtime is None:
        return None
    runs = [run for run, _ in _RUNNING.runs.get(where, ())]
    if (unseen := _UNSEEN.get()) and unseen[0] == where:
        runs.append(unseen[1])
    for run in runs:
        if run.runtime is runtime:
            return run
    if namespace.is_root:
        return None
    return next((run for run in runs if internals.is_same_run(runtime, run.runtime)), None)


def writer_for(ctx: Context, namespace: NamespaceRef, config: Any) -> Run:
    return find(ctx, namespace, config) or Run(namespace.root)


def begin(ctx: Context, namespace: NamespaceRef, config: Any) -> Run | None:
    """If this read of the thread is a run's first. Call it in the caller's own context."""
    where, runtime = _Where(ctx.leases, namespace.thread), internals.runtime_of(config)
    if runtime is None or not namespace.is_root or internals.is_of_a_task(config) or find(ctx, namespace, config):
        return None
    run = Run(namespace, runtime)
    if chain := chains.just_started():
        run.has_input = chain.has_input
        _RUNNING.add(where, run, chain)
        chain.on_end = lambda: _RUNNING.remove(where, run)
    else:
        _UNSEEN.set((where, run))
    return run
