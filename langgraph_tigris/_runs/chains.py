"""Seeing a run begin and end, which a saver's own calls do not show. LangChain's callbacks do."""

import functools
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._errors import TigrisError

Ending = Callable[[BaseException | None], Awaitable[None] | None]


@dataclass(eq=False)
class Chain:
    """One call of any Runnable. A graph's run is one, and so is each of its nodes."""

    id: UUID
    # None if it was given input. Otherwise it resumes, and these are the ids of the interrupts that it names.
    answers: frozenset[str] | None
    # The chain that called it, or the one whose stream its caller is reading.
    outer: "Chain | None"
    is_called_by_outer: bool
    # Gets the error, if there is one. For an async run it gives something to await.
    on_end: Ending | None = None
    # May raise, to keep a node from starting. It too can give something to await.
    before_a_node: Callable[[], Awaitable[None] | None] | None = None
    running: set[UUID] = field(default_factory=set)
    # A node that has failed may be waiting to try again.
    has_failed_node: bool = False
    active_at: float = field(default_factory=time.monotonic)


_NEWEST: ContextVar[Chain | None] = ContextVar("langgraph_tigris_chain", default=None)
_OPEN: "WeakValueDictionary[UUID, Chain]" = WeakValueDictionary()
_TO_AWAIT: ContextVar[Awaitable[None] | None] = ContextVar("langgraph_tigris_to_await", default=None)


def around_here() -> Iterator[Chain]:
    """The open chains in this context, innermost first."""
    chain = _NEWEST.get()
    while chain:
        if chain.id in _OPEN:
            yield chain
        chain = chain.outer


def just_started() -> Chain | None:
    """The chain of the graph that is reading its thread, if its start was seen."""
    chain = _NEWEST.get()
    return chain if chain and chain.id in _OPEN and chain.on_end is None else None


class _Handler(BaseCallbackHandler):
    # In the caller's own context, where the graph then reads its thread.
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_agent = ignore_retry = ignore_custom_event = True

    @property
    def raise_error(self) -> bool:  # type: ignore[override]
        """LangChain asks as it handles our error. Only the refusal of a node should reach the run."""
        return isinstance(sys.exception(), TigrisError)


class _Watcher(_Handler):
    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        parent = _OPEN.get(parent_run_id) if parent_run_id else None
        if parent:
            # First, or the run would count as idle while it takes its thread again.
            parent.running.add(run_id)
            if parent.before_a_node and (checking := parent.before_a_node()):
                _TO_AWAIT.set(checking)
        outer = parent or next(around_here(), None)
        chain = _OPEN[run_id] = Chain(run_id, internals.answers_in(inputs), outer, parent is not None)
        _NEWEST.set(chain)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any) -> None:
        _end(run_id, parent_run_id, None)

    def on_chain_error(
        self, error: BaseException, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        _end(run_id, parent_run_id, error)


def _end(run_id: UUID, parent_run_id: UUID | None, error: BaseException | None) -> None:
    if parent := _OPEN.get(parent_run_id) if parent_run_id else None:
        parent.running.discard(run_id)
        parent.active_at = time.monotonic()
        parent.has_failed_node |= error is not None
    chain = _OPEN.pop(run_id, None)
    if chain and chain.on_end:
        on_end, chain.on_end = chain.on_end, None
        if ending := on_end(error):
            _TO_AWAIT.set(ending)


class _Awaiter(_Handler, AsyncCallbackHandler):
    """Comes after the watcher, and awaits what that has left for an async run. LangChain skips it for all else."""

    @property
    def ignore_chain(self) -> bool:
        return _TO_AWAIT.get() is None

    async def on_chain_end(self, *_: Any, **__: Any) -> None:
        if work := _TO_AWAIT.get():
            _TO_AWAIT.set(None)
            await work

    on_chain_start = on_chain_error = on_chain_end


@functools.cache
def watch() -> None:
    for handler in (_Watcher(), _Awaiter()):
        # LangGraph gives a node only the handlers that it inherits from its graph.
        # With its class given, a copy that a config already has is not joined by a second.
        variable = ContextVar[Any]("langgraph_tigris_watcher", default=handler)
        register_configure_hook(variable, inheritable=True, handle_class=type(handler))
