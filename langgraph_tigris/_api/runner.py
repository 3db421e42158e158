"""Running an operation for a public method: through the bucket's view, the overlays' layer and the driver."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

from langgraph_tigris._api.spans import span
from langgraph_tigris._forks.layer import layered
from langgraph_tigris._format import overlay_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.requests import Elsewhere, Op, Stream
from langgraph_tigris._io.waves import G, wrapped

T = TypeVar("T")


class Runner:
    """An operation that is given a name gets a span."""

    def __init__(self, driver: Driver, ctx: Context, bucket: str) -> None:
        self.driver, self._ctx, self._bucket = driver, ctx, bucket

    def _layered(self, op: G) -> G:
        ctx = self._ctx
        return layered(ctx.view.around(ctx, op), overlay_keys.root_of(ctx.keys.prefix), ctx.cache, ctx.clock)

    def run(self, op: Op[T], name: str = "") -> T:
        with self._span(name):
            return self.driver.run(self._layered(op))

    async def arun(self, op: Op[T], name: str = "") -> T:
        with self._span(name):
            return await self.driver.arun(self._layered(op))

    async def arun_in_turn(self, op: Op[T], name: str) -> T:
        with self._span(name):
            return await self.driver.arun_in_turn(self._layered(op))

    def stream(self, op: Stream[T], name: str = "") -> Iterator[T]:
        with self._span(name, is_current=False):
            yield from self.driver.stream(self._layered(op))

    async def astream(self, op: Stream[T], name: str = "") -> AsyncIterator[T]:
        with self._span(name, is_current=False):
            async for item in self.driver.astream(self._layered(op)):
                yield item

    def _span(self, name: str, is_current: bool = True) -> AbstractContextManager[None]:
        return span(name, self._bucket, is_current) if name else nullcontext()

    def from_elsewhere(self, op: Op[T]) -> Op[T]:
        """The operation on this bucket, as a step of an operation on another."""
        return wrapped(self._layered(op), partial(Elsewhere, self.driver.bucket.perform))
