"""When idle connections can no longer be trusted.

A NAT forgets a quiet connection without telling either end, and so does a machine that is suspended. A request on such
a connection waits out its whole timeout.
"""

import time

# Less than the time after which S3 hangs up on an idle connection.
IDLE_SECONDS = 12


class LastUse:
    """By the wall clock, since the monotonic one stands still while a machine is suspended."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._time = time.time()

    @property
    def is_stale(self) -> bool:
        return abs(time.time() - self._time) > IDLE_SECONDS
