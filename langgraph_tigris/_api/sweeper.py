"""The background sweeper, as LangGraph's stores have it."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from langgraph_tigris._api.runner import Runner
from langgraph_tigris._errors import TigrisError
from langgraph_tigris._io.requests import Op, Wave
from langgraph_tigris._io.waves import relayed

logger = logging.getLogger("langgraph_tigris")
_DEFAULT_MINUTES = 5


class Sweeper:
    """A thread that sweeps now and then at each interval, until it is stopped."""

    def __init__(self, url: str, runner: Runner, sweep: Callable[[], Op[object]], minutes: float | None) -> None:
        self._url, self._runner, self._sweep = url, runner, sweep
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
                self._runner.run(relayed(self._sweep(), self._unless_stopped), "sweep_ttl")
            except _Stopped:
                break
            except Exception as error:
                why = error if isinstance(error, TigrisError) else type(error).__name__
                logger.warning("The TTL sweep of %s failed, and will be tried again: %s", self._url, why)
            self._stopping.wait(self._seconds)
        self.stopped.set_result(None)

    def _unless_stopped(self, wave: Wave) -> Op[Sequence[object]]:
        """Abandon the sweep between two waves. That is a crash, which every operation allows for."""
        if self._stopping.is_set():
            raise _Stopped
        return (yield wave)


class _Stopped(BaseException):
    pass
