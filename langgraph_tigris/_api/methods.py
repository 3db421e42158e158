"""An operation as a public method. `fork = blocking(Base._fork)` runs it, and `awaited` makes its async twin."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from langgraph_tigris._api.runner import Runner
from langgraph_tigris._io.requests import Op, Stream


class _Driven(Protocol):
    @property
    def _runner(self) -> Runner: ...


P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound=_Driven)


def blocking(make: Callable[Concatenate[S, P], Op[T]]) -> Callable[Concatenate[S, P], T]:
    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._runner.run(make(self, *args, **kwargs), method.__name__)

    return _named(method, make)


def awaited(make: Callable[Concatenate[S, P], Op[T]]) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    async def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._runner.arun(make(self, *args, **kwargs), method.__name__)

    return _named(method, make)


def iterated(make: Callable[Concatenate[S, P], Stream[T]]) -> Callable[Concatenate[S, P], Iterator[T]]:
    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return self._runner.stream(make(self, *args, **kwargs), method.__name__)

    return _named(method, make)


def aiterated(make: Callable[Concatenate[S, P], Stream[T]]) -> Callable[Concatenate[S, P], AsyncIterator[T]]:
    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        return self._runner.astream(make(self, *args, **kwargs), method.__name__)

    return _named(method, make)


def known_as(name: str) -> Callable[[T], T]:
    """Have the TypeError for a wrong argument name the public method, and not this private one."""

    def rename(function: Any) -> Any:
        function.__qualname__ = name
        return function

    return rename


def _named(method: T, make: Any) -> T:
    """Give the method the operation's parameters and docstring, under its name without the underscore."""
    wrapper: Any = functools.update_wrapper(method, make, assigned=("__doc__", "__module__"))  # type: ignore[arg-type]
    wrapper.__name__ = wrapper.__qualname__ = make.__name__.lstrip("_")
    known_as(wrapper.__name__)(make)
    wrapper.__signature__ = inspect.signature(make).replace(return_annotation=inspect.Signature.empty)
    return method
