"""What `meter()` gives: a block, for `with` or `async with`, that counts its own requests."""

from langgraph_tigris._io import telemetry
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.requests import Settle
from langgraph_tigris._io.telemetry import Usage
from langgraph_tigris._io.waves import one


class Meter:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def __enter__(self) -> Usage:
        self._tally = telemetry.start_tally()
        return self._tally.usage

    def __exit__(self, *_: object) -> None:
        # What the block has left to the background is its own too.
        self._driver.settle()
        self._tally.is_open = False

    async def __aenter__(self) -> Usage:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await self._driver.arun(one(Settle()))
        self._tally.is_open = False
