"""The interface of a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

from langgraph_tigris._errors import DamagedObjectError, damaged
from langgraph_tigris._format import limits
from langgraph_tigris._io.requests import Request

Sender = Callable[[Request[Any]], Awaitable[Any]]


class Bucket(ABC):
    """Answers the requests of requests.py, from any thread, and raises only TigrisError."""

    # Only across a network can a second copy of a request overtake the first.
    is_remote = True
    is_durable = True

    @abstractmethod
    def perform(self, request: Request[Any]) -> Any: ...

    @property
    def endpoint(self) -> str | None:
        """The server's URL. None for a folder or memory, and for AWS when no setting names it."""
        return None

    def async_sender(self) -> Sender | None:
        """A way to perform requests on the running loop, if there is one. Otherwise threads are used."""
        return None

    def for_the_background(self, context: Context) -> Context:
        """The context in which to run work that may outlast its caller."""
        return context

    def sibling(self, name: str) -> "Bucket":
        """Another bucket on the same server and client."""
        raise NotImplementedError

    def check_can_block(self) -> None:  # noqa: B027
        """Raise if waiting for `perform` in this thread would never end."""

    async def aopen(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass

    async def aclose(self) -> None:  # noqa: B027
        """Undo one `aopen` on this loop."""


def oversized(key: str, size: int) -> DamagedObjectError | None:
    return damaged(key, f"at {size:,} bytes it is larger than any of ours") if size > limits.OBJECT_BYTES else None
