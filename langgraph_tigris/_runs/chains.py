"""Seeing how a run begins, which a saver's own calls do not show. LangChain's callbacks do."""

import functools
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

_HAS_INPUT = ContextVar("langgraph_tigris_has_input", default=True)


class _Watcher(BaseCallbackHandler):
    # In the caller's own context, where the graph then reads its thread.
    run_inline = True

    def on_chain_start(self, serialized: Any, inputs: Any, **_: Any) -> None:
        is_resume = type(inputs).__name__ == "Command" and inputs.resume is not None
        _HAS_INPUT.set(inputs is not None and not is_resume)


@functools.cache
def watch() -> None:
    register_configure_hook(ContextVar("langgraph_tigris_watcher", default=_Watcher()), inheritable=False)  # noqa: B039


def has_input() -> bool:
    """Whether the graph that has just started was given input. If not, it resumes an earlier run."""
    return _HAS_INPUT.get()
