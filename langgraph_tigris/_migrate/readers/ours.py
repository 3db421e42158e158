"""What a migration needs of this library's own savers and stores, whose classes are a layer above it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeGuard, TypeVar

from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Stream
from langgraph_tigris._store.vectors import Index

T = TypeVar("T")


class Streaming(Protocol):
    def stream(self, op: Stream[T]) -> Iterator[T]: ...


class OnBucket(Protocol):
    """A saver or a store."""

    _connection: Any

    @property
    def _ctx(self) -> Context: ...

    @property
    def _runner(self) -> Streaming: ...

    def _run(self, op: Op[T], name: str = "") -> T: ...


class BucketStore(OnBucket, Protocol):
    _index: Index | None


def is_on_a_bucket(holder: object) -> TypeGuard[OnBucket]:
    return hasattr(holder, "_runner")


def alone(saver: OnBucket) -> Context:
    """For a migration, which must see the bucket itself: not its fallback, and not what the saver remembers."""
    return replace(saver._ctx.cold(), importing=True, fallback=None)
