"""What savers, stores and caches share: a connection, `with` blocks, `setup` and the background sweeper."""

import asyncio
import copy
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, Self, TypeVar

from langgraph.store.base import TTLConfig

from langgraph_tigris._admin import setup
from langgraph_tigris._api.background import BACKGROUND
from langgraph_tigris._api.connection import Connection
from langgraph_tigris._api.meter import Meter
from langgraph_tigris._api.methods import known_as
from langgraph_tigris._api.runner import Runner
from langgraph_tigris._api.sweeper import Sweeper
from langgraph_tigris._buckets.address import is_tigris
from langgraph_tigris._first_use import check
from langgraph_tigris._first_use.encryption import STORE
from langgraph_tigris._format.limits import check_minutes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.requests import CreateBucket, Op
from langgraph_tigris._io.threads import in_new_thread
from langgraph_tigris._locks import holder
from langgraph_tigris._reports import UpgradeReport

T = TypeVar("T")


class Connected:
    _connection: Connection
    # The part of the prefix that it writes to.
    _area: str
    ttl_config: TTLConfig | None = None

    @property
    def url(self) -> str:
        """The connection string that opens the same data."""
        return self._connection.address.url

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: object) -> Self:
        """Another handle on the same data and client, with its own `with` blocks and sweeper."""
        clone = copy.copy(self)
        clone._connection, clone.ttl_config = self._connection.shared(), copy.copy(self.ttl_config)
        return clone

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"A {type(self).__name__} cannot be pickled, since it holds connections and may hold keys. "
            "Pass its `url` to the other process, and open it there."
        )

    @property
    def _ctx(self) -> Context:
        return self._connection.ctx

    @property
    def _driver(self) -> Driver:
        return self._connection.driver

    @property
    def _runner(self) -> Runner:
        return Runner(self._driver, self._ctx, self._connection.address.name)

    def _run(self, op: Op[T], name: str = "") -> T:
        return self._runner.run(op, name)

    async def _arun(self, op: Op[T], name: str = "") -> T:
        return await self._runner.arun(op, name)

    def meter(self) -> Meter:
        """Counts the requests of a `with` or `async with` block, and of the graphs that it runs. It gives a Usage.

        It counts what the block causes through any saver, store or cache, in the background too, and leaves out other
        tasks and threads that share them. Read the counts after the block. It also works on a folder.
        """
        return Meter(self._driver)

    def _setup(self, *, location: str | None = None, snapshots: bool | None = None) -> Op[None]:
        """Create the bucket if it is missing, and raise now if a write would be refused. Optional, and safe to repeat.

        On Tigris a new bucket needs a `location`: a region such as "iad", or "usa" or "eur". With `snapshots` it
        forks natively, and keeps what you delete until it is purged.

        It warns if an existing bucket does not match these options.
        """
        yield from self._create_if_missing(location, snapshots)
        yield from check.examine(self._ctx, self._area)

    def _create_if_missing(self, location: str | None, snapshots: bool | None) -> Op[None]:
        address = self._connection.address
        if address.scheme == "file":
            yield [CreateBucket(address.name)]
        endpoint = self._connection.endpoint
        on_tigris = is_tigris(endpoint) or (None if endpoint else False)
        yield from setup.setup(self._ctx, self.url, address.name, on_tigris, location, snapshots)

    def _upgrade(self, *, progress: Callable[[UpgradeReport], None] | None = None) -> Op[UpgradeReport]:
        """Pack the store items that version 0.1 wrote, now. The store's first write starts that in the background.

        It is safe beside traffic, and to stop and call again. `progress` gets the report so far.
        """
        return self._connection.upgrades.upgrade(self._ctx, [STORE], progress)

    def _finish_upgrade(self, area: str) -> Op[UpgradeReport]:
        return self._connection.upgrades.finish(self._ctx, area)

    def _sweep_ttl(self) -> Op[int]:
        raise NotImplementedError

    @known_as("start_ttl_sweeper")
    def _start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Call `sweep_ttl` in a thread, now and then at each interval. The future is done once it has stopped.

        The interval defaults to the one in `ttl`, or else to 5 minutes.
        """
        check_minutes("sweep_interval_minutes", sweep_interval_minutes)
        blocks = self._connection.blocks
        with blocks.lock:
            if blocks.sweeper is None or not blocks.sweeper.running:
                minutes = sweep_interval_minutes or (self.ttl_config or {}).get("sweep_interval_minutes")
                blocks.sweeper = Sweeper(self.url, self._runner, self._sweep_ttl, minutes)
            return blocks.sweeper.stopped

    @known_as("stop_ttl_sweeper")
    def _stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it stopped within `timeout` seconds."""
        sweeper = self._connection.blocks.sweeper
        return sweeper is None or sweeper.stop(timeout)

    @known_as("start_ttl_sweeper")
    async def _astart_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> "asyncio.Future[None]":
        """Call `sweep_ttl` in a thread, now and then at each interval. The future is done once it has stopped."""
        return asyncio.wrap_future(await in_new_thread(self._start_ttl_sweeper, sweep_interval_minutes))

    @known_as("stop_ttl_sweeper")
    async def _astop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it stopped within `timeout` seconds."""
        return await in_new_thread(self._stop_ttl_sweeper, timeout)

    def __enter__(self) -> Self:
        self._connection.blocks.enter()
        if (self.ttl_config or {}).get("sweep_interval_minutes"):
            self._start_ttl_sweeper()
        return self

    def __exit__(self, *_: object) -> None:
        # Taken first: once this block has left, another may enter and start a sweeper of its own.
        sweeper = self._connection.blocks.sweeper
        if self._connection.blocks.leave():
            self._close(sweeper)

    async def __aenter__(self) -> Self:
        await self._driver.bucket.aopen()
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        sweeper = self._connection.blocks.sweeper
        try:
            if self._connection.blocks.leave():
                await in_new_thread(self._close, sweeper)
        finally:
            await self._driver.bucket.aclose()

    def _close(self, sweeper: Sweeper | None) -> None:
        if sweeper:
            sweeper.stop(None)
        if self._connection.owned:
            BACKGROUND.wait(self._connection)
            self._ctx.view.close()
        self._driver.settle()
        if self._ctx.leases.lingering:
            self._run(holder.tidy(self._ctx))
        if self._connection.owned:
            self._driver.bucket.close()
            self._driver.workers.reset()
