"""Running an operation for a public method: through the overlays' layer, and then the driver."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import TypeVar

from langgraph_tigris._format import overlay_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.requests import Elsewhere, Op, Stream
from langgraph_tigris._io.waves import wrapped
from langgraph_tigris._overlays.layer import layered

T = TypeVar("T")


class Runner:
    def __init__(self, driver: Driver, ctx: Context) -> None:
        self.driver = driver
        self._layered = partial(layered, root=overlay_keys.root_of(ctx.keys.prefix), cache=ctx.cache)

    def run(self, op: Op[T]) -> T:
        return self.driver.run(self._layered(op))

    async def arun(self, op: Op[T]) -> T:
        return await self.driver.arun(self._layered(op))

    def stream(self, op: Stream[T]) -> Iterator[T]:
        return self.driver.stream(self._layered(op))

    def astream(self, op: Stream[T]) -> AsyncIterator[T]:
        return self.driver.astream(self._layered(op))

    def from_elsewhere(self, op: Op[T]) -> Op[T]:
        """The operation on this bucket, as a step of an operation on another."""
        return wrapped(self._layered(op), partial(Elsewhere, self.driver.bucket.perform))
