"""`open_persistence` and `open_graph`: from a URL, keywords and settings to an opened bundle."""

from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from langgraph_tigris._api.connection import ConnString
from langgraph_tigris._api.inspecting import fallback_of
from langgraph_tigris._api.opening import Opening, PersistenceOptions, aopened, opened
from langgraph_tigris._api.persistence import AsyncPersistence, Persistence
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._io.threads import in_new_thread

if TYPE_CHECKING:
    from langgraph.graph.state import CompiledStateGraph, StateGraph
    from langgraph.pregel import Pregel
    from langgraph.typing import ContextT, InputT, OutputT, StateT

Compiled = TypeVar("Compiled", bound="Pregel[Any, Any, Any, Any]")


@contextmanager
def open_persistence(url: ConnString | None = None, **options: Unpack[PersistenceOptions]) -> Iterator[Persistence]:
    """A checkpointer, a store and a cache on one client. Without a URL, LANGGRAPH_TIGRIS_URL or a local folder.

    It creates a missing bucket, unless `setup=False`. A `url` overrides both URL and STORE_URL of the settings.

    A database URL opens LangGraph's own classes, and an option that they cannot honour raises UnsupportedError:

    - With the threads in a database, runs do not wait for each other. The bundle's methods, `wait_seconds` and
      `thread_ttl` are refused.
    - A store in a database cannot be forked or encrypted. With both there, the node cache is in memory.
    - MongoDB refuses `index` and `store_ttl`, and a TTL on an item.
    - Redis refuses encryption, `allow`, `setup=False`, and any `serde` but a JsonPlusRedisSerializer. It needs the
      RediSearch and RedisJSON modules. Neither its store nor MongoDB's has a sweeper.

    The path of a MongoDB URL names the database, which is `checkpointing_db` without one. LangGraph's own
    `from_conn_string` ignores the path, so put there the name that the application really uses. The collections are
    `checkpoints`, `checkpoint_writes` and `persistent-store`. Percent-encode any of `@ : / ? # % [ ]` in a password.
    """
    opening = Opening(url, options)
    opening.check()
    with fallback_of(opening) as old, opened(opening, old) as persistence:
        yield persistence


@asynccontextmanager
async def aopen_persistence(
    url: ConnString | None = None, **options: Unpack[PersistenceOptions]
) -> AsyncIterator[AsyncPersistence]:
    """A checkpointer, a store and a cache on one client. Without a URL, LANGGRAPH_TIGRIS_URL or a local folder."""
    opening = await in_new_thread(Opening, url, options)
    opening.check()
    async with AsyncExitStack() as stack:
        closing = ExitStack()
        stack.push_async_callback(in_new_thread, closing.close)
        old = await in_new_thread(closing.enter_context, fallback_of(opening))
        yield await stack.enter_async_context(aopened(opening, old))


@overload
def open_graph(
    graph: "StateGraph[StateT, ContextT, InputT, OutputT]",
    url: ConnString | None = None,
    **options: Unpack[PersistenceOptions],
) -> "AbstractContextManager[CompiledStateGraph[StateT, ContextT, InputT, OutputT]]": ...
@overload
def open_graph(
    graph: Compiled, url: ConnString | None = None, **options: Unpack[PersistenceOptions]
) -> AbstractContextManager[Compiled]: ...
@contextmanager
def open_graph(graph: Any, url: ConnString | None = None, **options: Unpack[PersistenceOptions]) -> Iterator[Any]:
    """A builder compiled with `open_persistence`'s bundle, or a copy of a compiled graph with it attached."""
    with open_persistence(url, **options) as persistence:
        yield _attach(graph, persistence)


@overload
def aopen_graph(
    graph: "StateGraph[StateT, ContextT, InputT, OutputT]",
    url: ConnString | None = None,
    **options: Unpack[PersistenceOptions],
) -> "AbstractAsyncContextManager[CompiledStateGraph[StateT, ContextT, InputT, OutputT]]": ...
@overload
def aopen_graph(
    graph: Compiled, url: ConnString | None = None, **options: Unpack[PersistenceOptions]
) -> AbstractAsyncContextManager[Compiled]: ...
@asynccontextmanager
async def aopen_graph(
    graph: Any, url: ConnString | None = None, **options: Unpack[PersistenceOptions]
) -> AsyncIterator[Any]:
    """A builder compiled with `open_persistence`'s bundle, or a copy of a compiled graph with it attached."""
    async with aopen_persistence(url, **options) as persistence:
        yield _attach(graph, persistence)


def _attach(graph: Any, persistence: Persistence | AsyncPersistence) -> Any:
    from langgraph.graph import StateGraph
    from langgraph.pregel import Pregel

    if isinstance(graph, StateGraph):
        return graph.compile(**vars(persistence))
    if isinstance(graph, Pregel):
        return graph.copy(vars(persistence))
    raise InvalidArgumentError(f"open_graph takes a StateGraph or a compiled graph, not {type(graph).__name__}.")
