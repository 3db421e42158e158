"""What savers, stores and caches share, and the two ways to expose an operation as a method."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from langgraph_tigris._admin import setup
from langgraph_tigris._api.connection import Connection
from langgraph_tigris._buckets.address import is_tigris
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import CreateBucket, Op

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="Connected")
S = TypeVar("S", bound="Runner")


class Runner:
    def _run(self, op: Op[T]) -> T:
        raise NotImplementedError

    async def _arun(self, op: Op[T]) -> T:
        raise NotImplementedError


class Connected(Runner):
    _connection: Connection

    @property
    def url(self) -> str:
        """The connection string that opens the same data."""
        return self._connection.address.url

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    @property
    def _ctx(self) -> Context:
        return self._connection.ctx

    def _run(self, op: Op[T]) -> T:
        return self._connection.driver.run(op)

    async def _arun(self, op: Op[T]) -> T:
        return await self._connection.driver.arun(op)

    def _setup(self, *, location: str | None = None) -> Op[None]:
        """Check the bucket, and create it if it is missing. Optional, and safe to repeat.

        On Tigris a new bucket needs a `location`: a region such as "iad", or "usa" or "eur".
        """
        address = self._connection.address
        if address.scheme == "file":
            yield [CreateBucket(address.name)]
        yield from setup.setup(self._ctx, self.url, address.name, is_tigris(self._connection.endpoint), location)

    def _opened(self) -> None:
        """Start background work."""

    def _closing(self) -> None:
        """Stop background work, and wait for it."""

    def __enter__(self) -> Self:
        self._opened()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing()
        if self._connection.owned:
            self._connection.driver.bucket.close()
            self._connection.driver.workers.reset()

    async def __aenter__(self) -> Self:
        if self._connection.owned:
            await self._connection.driver.bucket.aopen()
        self._opened()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._closing)
        if self._connection.owned:
            await self._connection.driver.bucket.aclose()
            self._connection.driver.workers.reset()


def blocking(make: Callable[Concatenate[S, P], Op[T]]) -> Callable[Concatenate[S, P], T]:
    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(make(self, *args, **kwargs))

    return _named(method, make)


def awaited(make: Callable[Concatenate[S, P], Op[T]]) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    async def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._arun(make(self, *args, **kwargs))

    return _named(method, make)


def iterated(make: Callable[Concatenate[C, P], Op[None]], item: type[T]) -> Callable[Concatenate[C, P], Iterator[T]]:
    def method(self: C, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return self._connection.driver.stream(make(self, *args, **kwargs))

    return _named(method, make)


def aiterated(
    make: Callable[Concatenate[C, P], Op[None]], item: type[T]
) -> Callable[Concatenate[C, P], AsyncIterator[T]]:
    def method(self: C, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        return self._connection.driver.astream(make(self, *args, **kwargs))

    return _named(method, make)


def _named(method: T, make: Any) -> T:
    """Give the method the operation's parameters and docstring, under its name without the underscore."""
    wrapper: Any = functools.update_wrapper(method, make, assigned=("__doc__", "__module__"))  # type: ignore[arg-type]
    wrapper.__name__ = wrapper.__qualname__ = make.__name__.lstrip("_")
    wrapper.__signature__ = inspect.signature(make).replace(return_annotation=inspect.Signature.empty)
    return method
