"""The background sweeper, as LangGraph's stores have it."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from langgraph_tigris._errors import TigrisError
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.requests import Op

logger = logging.getLogger("langgraph_tigris")
_DEFAULT_MINUTES = 5


class Sweeper:
    """A thread that sweeps now and then at each interval, until it is stopped."""

    def __init__(self, url: str, driver: Driver, sweep: Callable[[], Op[object]], minutes: float | None) -> None:
        self._url, self._driver, self._sweep = url, driver, sweep
        self._seconds = min((minutes or _DEFAULT_MINUTES) * 60, threading.TIMEOUT_MAX)
        self._stopping = threading.Event()
        self.stopped = Future[None]()
        self.stopped.set_running_or_notify_cancel()
        self._thread = threading.Thread(target=self._loop, name="langgraph-tigris-sweeper", daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive() and not self._stopping.is_set()

    def stop(self, timeout: float | None) -> bool:
        self._stopping.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _loop(self) -> None:
        while not self._stopping.is_set():
            try:
                self._driver.run(self._until_stopped(self._sweep()))
            except Exception as error:
                why = error if isinstance(error, TigrisError) else type(error).__name__
                logger.warning("The TTL sweep of %s failed, and will be tried again: %s", self._url, why)
            self._stopping.wait(self._seconds)
        self.stopped.set_result(None)

    def _until_stopped(self, op: Op[object]) -> Op[None]:
        """Abandon the operation between two waves. That is a crash, which every operation allows for."""
        outcome: Any = None
        while not self._stopping.is_set():
            try:
                wave = op.throw(outcome) if isinstance(outcome, Exception) else op.send(outcome)
            except StopIteration:
                return
            try:
                outcome = yield wave
            except Exception as error:
                outcome = error
