"""Seeing a run begin and end, which a saver's own calls do not show. LangChain's callbacks do."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from langgraph_tigris._runs import internals


@dataclass(eq=False)
class Chain:
    """One call of any Runnable, of which a graph is one."""

    id: UUID
    has_input: bool
    on_end: Callable[[], None] | None = None


_NEWEST: ContextVar[Chain | None] = ContextVar("langgraph_tigris_chain", default=None)
_OPEN: "WeakValueDictionary[UUID, Chain]" = WeakValueDictionary()


class _Watcher(BaseCallbackHandler):
    # In the caller's own context, where the graph then reads its thread.
    run_inline = True

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **_: Any) -> None:
        chain = _OPEN[run_id] = Chain(run_id, internals.is_input(inputs))
        _NEWEST.set(chain)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        chain = _OPEN.pop(run_id, None)
        if chain and chain.on_end:
            chain.on_end()

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_chain_end(None, run_id=run_id)


@functools.cache
def watch() -> None:
    register_configure_hook(ContextVar("langgraph_tigris_watcher", default=_Watcher()), inheritable=False)  # noqa: B039


def just_started() -> Chain | None:
    """The chain of the graph that is reading its thread, if its start was seen."""
    chain = _NEWEST.get()
    return chain if chain and chain.id in _OPEN and chain.on_end is None else None
