"""Factories for LangGraph's server, configured by the LANGGRAPH_TIGRIS_* settings. In langgraph.json:

"checkpointer": {"path": "langgraph_tigris.server.checkpointer"},
"store": {"path": "langgraph_tigris.server.store"}
"""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from langgraph_tigris._api import databases
from langgraph_tigris._api.opening import Opening, opened
from langgraph_tigris._api.persistence import Persistence
from langgraph_tigris._errors import UnsupportedError

__all__ = ["checkpointer", "store"]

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
    return _STACK.enter_context(opened(opening))


def _shared() -> Persistence:
    with _LOCK:
        return _open()


@asynccontextmanager
async def checkpointer() -> AsyncIterator[BaseCheckpointSaver[Any]]:
    # The server rejects blocking calls on its loop, such as reading .env.
    yield (await asyncio.to_thread(_shared)).checkpointer


@asynccontextmanager
async def store() -> AsyncIterator[BaseStore]:
    yield (await asyncio.to_thread(_shared)).store
