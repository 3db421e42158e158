"""The background sweeper, as LangGraph's stores have it."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from typing import Any

from langgraph.store.base import TTLConfig

from langgraph_tigris._api.connected import Connected
from langgraph_tigris._errors import InvalidArgumentError, TigrisError
from langgraph_tigris._format.limits import check_minutes
from langgraph_tigris._io.requests import Op

logger = logging.getLogger("langgraph_tigris")
_DEFAULT_MINUTES = 5


def check_ttl(ttl: TTLConfig | None) -> TTLConfig | None:
    if ttl is None:
        return None
    if not isinstance(ttl, dict) or ttl.keys() - TTLConfig.__annotations__.keys():
        raise InvalidArgumentError(f"ttl must be a dict with any of: {', '.join(TTLConfig.__annotations__)}.")
    check_minutes("default_ttl", ttl.get("default_ttl"))
    check_minutes("sweep_interval_minutes", ttl.get("sweep_interval_minutes"))
    return ttl.copy()


class Expiring(Connected):
    ttl_config: TTLConfig | None = None
    _sweeper: "tuple[threading.Thread, threading.Event, Future[None]] | None" = None

    def _sweep_ttl(self) -> Op[int]:
        raise NotImplementedError

    def _start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> "Future[None]":
        """Call `sweep_ttl` in a thread, now and then at each interval. The future is done once it has stopped."""
        check_minutes("sweep_interval_minutes", sweep_interval_minutes)
        if self._sweeper and self._sweeper[0].is_alive() and not self._sweeper[1].is_set():
            return self._sweeper[2]
        minutes = sweep_interval_minutes or (self.ttl_config or {}).get("sweep_interval_minutes") or _DEFAULT_MINUTES
        stop, stopped = threading.Event(), Future[None]()
        stopped.set_running_or_notify_cancel()

        def loop() -> None:
            while not stop.is_set():
                try:
                    self._run(_until(stop, self._sweep_ttl()))
                except Exception as error:
                    why = error if isinstance(error, TigrisError) else type(error).__name__
                    logger.warning("The TTL sweep of %s failed, and will be tried again: %s", self.url, why)
                stop.wait(min(minutes * 60, threading.TIMEOUT_MAX))
            stopped.set_result(None)

        self._sweeper = (threading.Thread(target=loop, name="langgraph-tigris-sweeper", daemon=True), stop, stopped)
        self._sweeper[0].start()
        return stopped

    def _stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it stopped within `timeout` seconds."""
        if self._sweeper is None:
            return True
        thread, stop, _ = self._sweeper
        stop.set()
        thread.join(timeout)
        return not thread.is_alive()

    async def _astart_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> "asyncio.Future[None]":
        """Call `sweep_ttl` in a thread, now and then at each interval. The future is done once it has stopped."""
        return asyncio.wrap_future(await asyncio.to_thread(self._start_ttl_sweeper, sweep_interval_minutes))

    async def _astop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it stopped within `timeout` seconds."""
        return await asyncio.to_thread(self._stop_ttl_sweeper, timeout)

    def _opened(self) -> None:
        if (self.ttl_config or {}).get("sweep_interval_minutes"):
            self._start_ttl_sweeper()

    def _closing(self) -> None:
        self._stop_ttl_sweeper()


def _until(stop: threading.Event, op: Op[Any]) -> Op[None]:
    """Abandon the operation between two waves. That is a crash, which every operation allows for."""
    answers = None
    while not stop.is_set():
        try:
            wave = op.throw(answers) if isinstance(answers, Exception) else op.send(answers)
        except StopIteration:
            return
        try:
            answers = yield wave
        except Exception as error:
            answers = error
