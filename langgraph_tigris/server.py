"""Factories for LangGraph's server, configured by the LANGGRAPH_TIGRIS_* settings. In langgraph.json:

"checkpointer": {"path": "langgraph_tigris.server.checkpointer"},
"store": {"path": "langgraph_tigris.server.store"}

The store also takes the `index` and `ttl` that stand beside its path.

That `ttl` applies to what graphs put. The server's HTTP API passes on each request's own, so an item that a client puts
without one never expires. With LANGGRAPH_STRICT_MSGPACK=true, the server loads your own types as plain dicts until
LANGGRAPH_TIGRIS_ALLOW lists them, and the log names each one that is missing.
"""

import functools
import json
import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.store.base import BaseStore

from langgraph_tigris._api.environment import PREFIX
from langgraph_tigris._api.inspecting import fallback_of
from langgraph_tigris._api.opening import Opening, opened
from langgraph_tigris._api.persistence import Persistence
from langgraph_tigris._databases import databases
from langgraph_tigris._errors import UnsupportedError
from langgraph_tigris._io.threads import in_new_thread

__all__ = ["checkpointer", "store"]

logger = logging.getLogger("langgraph_tigris")
# The server opens both once for each of its threads. They share one client and cache for the process's life.
_STACK = ExitStack()
_LOCK = threading.Lock()


@functools.cache
def _open() -> Persistence:
    opening = Opening(None, {})
    if databases.kind(opening.url) or databases.kind(opening.store_url):
        raise UnsupportedError(
            "These factories open a bucket or a folder. For a database, use the server's own settings."
        )
    _configure_store(opening)
    old = _STACK.enter_context(fallback_of(opening))
    persistence = _STACK.enter_context(opened(opening, old))
    _STACK.callback(register_serde_event_listener(_explain_blocked))
    return persistence


def _configure_store(opening: Opening) -> None:
    """The server passes a factory nothing. It keeps the `store` section of langgraph.json in this variable."""
    section = json.loads(os.environ.get("LANGGRAPH_STORE") or "{}")
    if not section.get("path"):
        # The section is for the server's built-in store.
        return
    if index := section.get("index"):
        from langgraph_api.graph import resolve_embeddings  # type: ignore[import-untyped]

        opening.index = index | {"embed": index.get("embed") and resolve_embeddings(index)}
    if ttl := section.get("ttl"):
        opening.store_ttl = (opening.store_ttl or {}) | ttl


def _explain_blocked(event: SerdeEvent) -> None:
    # With strict msgpack, a graph adds its state's types to its checkpointer's allowlist. Under the server that
    # does not reach ours, and LangGraph's own warning names an argument that the user has nowhere to pass.
    if event["kind"] == "msgpack_blocked":
        _point_to_allow(f"{event['module']}:{event['name']}")


@functools.lru_cache(maxsize=1000)
def _point_to_allow(name: str) -> None:
    """Once for each type."""
    logger.warning("%r was loaded as plain data. If the type is yours, add it to %sALLOW.", name, PREFIX)


def _shared() -> Persistence:
    with _LOCK:
        return _open()


@asynccontextmanager
async def checkpointer() -> AsyncIterator[BaseCheckpointSaver[Any]]:
    # The server rejects blocking calls on its loop, such as reading .env.
    yield (await in_new_thread(_shared)).checkpointer


@asynccontextmanager
async def store() -> AsyncIterator[BaseStore]:
    yield (await in_new_thread(_shared)).store
