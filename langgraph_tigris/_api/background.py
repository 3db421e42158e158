"""Starting a share of garbage collection after a write, on a thread of its own."""

import contextvars
import logging
import threading
from collections.abc import Hashable

from langgraph_tigris._api.connection import Connection
from langgraph_tigris._api.runner import Runner
from langgraph_tigris._errors import ConfigurationError, TigrisError
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io import notes
from langgraph_tigris._process import PerProcess
from langgraph_tigris._retention.upkeep import Upkeep

logger = logging.getLogger("langgraph_tigris")
# Between two looks that find nothing. Most processes write to all three areas, and should list about once a minute.
_SECONDS = {notes.THREADS: 90, notes.ITEMS: 300, notes.CACHE: 600}
_CLOSING_SECONDS = 2


class Background(PerProcess):
    """One for the process, since many programs open a saver for each request."""

    is_on = True

    def reset(self) -> None:
        super().reset()
        self._next_look: dict[Hashable, float] = {}
        self._running: dict[Hashable, tuple[threading.Thread, Connection]] = {}

    def after_a_write(self, connection: Connection, area: str, idle: float | None = None, spare: bool = False) -> None:
        name, now = (connection.endpoint, connection.address.url, area, idle, spare), connection.ctx.clock()
        if not self.is_on or now < self._next_look.get(name, 0):
            return
        with self.lock:
            if name in self._running:
                return
            self._next_look = {other: time for other, time in self._next_look.items() if time > now}
            self._next_look[name] = now + _SECONDS[area]
            upkeep = Upkeep(connection.ctx, area, idle, spare)
            context = connection.driver.bucket.for_the_background(contextvars.Context())
            work = (self._share, name, connection, upkeep)
            thread = threading.Thread(target=context.run, args=work, name="langgraph-tigris-upkeep", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                # The interpreter is exiting, and the write must still succeed.
                return
            self._running[name] = thread, connection

    def _share(self, name: Hashable, connection: Connection, upkeep: Upkeep) -> None:
        seconds: float = _SECONDS[upkeep.area]
        try:
            if Runner(connection.driver, upkeep.ctx, connection.address.name).run(upkeep.run()):
                seconds = 0
        except Exception as error:
            if isinstance(error, ConfigurationError):
                # Such as an access key that may not delete.
                seconds = GRACE_SECONDS
            why = error if isinstance(error, TigrisError) else type(error).__name__
            logger.warning("Garbage collection in %s stopped, and will be tried again: %s", connection.address.url, why)
        finally:
            with self.lock:
                self._next_look[name] = connection.ctx.clock() + seconds
                self._running.pop(name, None)

    def wait(self, connection: Connection, seconds: float = _CLOSING_SECONDS) -> None:
        """For the shares on that client. Without this, a process that lives for one turn would never end one."""
        with self.lock:
            threads = [thread for thread, on in self._running.values() if on.driver.bucket is connection.driver.bucket]
        for thread in threads:
            thread.join(seconds / len(threads))


BACKGROUND = Background()
