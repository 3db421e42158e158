"""What savers, stores and caches share: a connection, `with` blocks, `setup` and the background sweeper."""

import asyncio
from concurrent.futures import Future
from typing import Self, TypeVar

from langgraph.store.base import TTLConfig

from langgraph_tigris._admin import setup
from langgraph_tigris._api.connection import Connection
from langgraph_tigris._api.methods import known_as
from langgraph_tigris._api.sweeper import Sweeper
from langgraph_tigris._buckets.address import is_tigris
from langgraph_tigris._format.limits import check_minutes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.requests import CreateBucket, Op

T = TypeVar("T")


class Connected:
    _connection: Connection
    ttl_config: TTLConfig | None = None
    _sweeper: Sweeper | None = None

    @property
    def url(self) -> str:
        """The connection string that opens the same data."""
        return self._connection.address.url

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    @property
    def _ctx(self) -> Context:
        return self._connection.ctx

    @property
    def _driver(self) -> Driver:
        return self._connection.driver

    def _run(self, op: Op[T]) -> T:
        return self._driver.run(op)

    async def _arun(self, op: Op[T]) -> T:
        return await self._driver.arun(op)

    def _setup(self, *, location: str | None = None, snapshots: bool | None = None) -> Op[None]:
        """Check the bucket, and create it if it is missing. Optional, and safe to repeat.

        On Tigris a new bucket needs a `location`: a region such as "iad", or "usa" or "eur". It gets `snapshots`
        unless that is False. They make forks free, and keep what you delete until it is purged.
        """
        address = self._connection.address
        if address.scheme == "file":
            yield [CreateBucket(address.name)]
        endpoint = self._connection.endpoint
        on_tigris = is_tigris(endpoint) or (None if endpoint else False)
        yield from setup.setup(self._ctx, self.url, address.name, on_tigris, location, snapshots)

    def _sweep_ttl(self) -> Op[int]:
        raise NotImplementedError

    @known_as("start_ttl_sweeper")
    def _start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Call `sweep_ttl` in a thread, now and then at each interval. The future is done once it has stopped."""
        check_minutes("sweep_interval_minutes", sweep_interval_minutes)
        if self._sweeper is None or not self._sweeper.running:
            minutes = sweep_interval_minutes or (self.ttl_config or {}).get("sweep_interval_minutes")
            self._sweeper = Sweeper(self.url, self._driver, self._sweep_ttl, minutes)
        return self._sweeper.stopped

    @known_as("stop_ttl_sweeper")
    def _stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it stopped within `timeout` seconds."""
        return self._sweeper is None or self._sweeper.stop(timeout)

    @known_as("start_ttl_sweeper")
    async def _astart_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> "asyncio.Future[None]":
        """Call `sweep_ttl` in a thread, now and then at each interval. The future is done once it has stopped."""
        return asyncio.wrap_future(await asyncio.to_thread(self._start_ttl_sweeper, sweep_interval_minutes))

    @known_as("stop_ttl_sweeper")
    async def _astop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it stopped within `timeout` seconds."""
        return await asyncio.to_thread(self._stop_ttl_sweeper, timeout)

    def _opened(self) -> None:
        if (self.ttl_config or {}).get("sweep_interval_minutes"):
            self._start_ttl_sweeper()

    def __enter__(self) -> Self:
        self._opened()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_ttl_sweeper()
        if self._connection.owned:
            self._driver.bucket.close()
            self._driver.workers.reset()

    async def __aenter__(self) -> Self:
        if self._connection.owned:
            await self._driver.bucket.aopen()
        self._opened()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._stop_ttl_sweeper)
        if self._connection.owned:
            await self._driver.bucket.aclose()
            self._driver.workers.reset()
