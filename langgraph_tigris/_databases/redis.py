"""LangGraph's Redis saver and store, opened once the server is known to have their modules. It needs the extra."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from langgraph.checkpoint.redis import RedisSaver
from langgraph.checkpoint.redis.aio import AsyncRedisSaver
from langgraph.store.redis import AsyncRedisStore, RedisStore
from redis import Redis, ResponseError

from langgraph_tigris._databases import server_urls
from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._io.threads import in_new_thread

# A command of each that only reads. Hosted servers often deny MODULE LIST.
_MODULES = {"RediSearch": ("FT._LIST",), "RedisJSON": ("JSON.TYPE", "checkpoint:")}


@contextmanager
def connected(url: object, what: str, **options: Any) -> Iterator[Any]:
    cls: Any = RedisSaver if what == "saver" else RedisStore
    with cls.from_conn_string(_checked(url), **options) as holder:
        yield holder


@asynccontextmanager
async def aconnected(url: object, what: str, **options: Any) -> AsyncIterator[Any]:
    cls: Any = AsyncRedisSaver if what == "saver" else AsyncRedisStore
    async with cls.from_conn_string(await in_new_thread(_checked, url), **options) as holder:
        yield holder


def _checked(url: object) -> str:
    # An unknown option fails only when the first connection is made.
    with server_urls.parsing(url) as text, Redis.from_url(text) as client:
        client.ping()
        missing = [module for module, command in _MODULES.items() if not _knows(client, command)]
    if missing:
        raise ConfigurationError(
            f"This Redis server lacks {' and '.join(missing)}, which LangGraph's Redis saver and store need. "
            "Use a server that loads both modules, such as Redis Stack."
        )
    return text


def _knows(client: Any, command: tuple[str, ...]) -> bool:
    try:
        client.execute_command(*command)
    except ResponseError as error:
        # The driver has a subclass for each other refusal, such as an ACL's. Those servers have the command.
        return type(error) is not ResponseError
    return True
