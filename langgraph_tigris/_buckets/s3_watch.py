"""Watching each attempt at a request: it is counted, and trouble is logged."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from langgraph_tigris._buckets.s3_calls import Retry, S3Call
from langgraph_tigris._io import telemetry

logger = logging.getLogger("langgraph_tigris.requests")
_SLOW_SECONDS = 2.0
# A large object may take this much longer.
_BYTES_A_SECOND = 1 << 20
# In an outage every request fails, and one line for each would bury everything else.
_LINES, _WINDOW_SECONDS = 20, 60


class Watch:
    def __init__(self) -> None:
        self._since, self._lines = -float("inf"), 0

    @contextmanager
    def over(self, call: S3Call) -> Iterator[None]:
        with telemetry.attempt(call.request) as attempt:
            try:
                yield
            except Retry as retry:
                telemetry.note_retry(call.request, retry.code)
                self._warn(f"{retry}. Retrying in {retry.seconds:.2f} s.")
                raise
            attempt.received = call.received
        size = call.received + len(call.params.get("Body", b""))
        if attempt.seconds > _SLOW_SECONDS + size / _BYTES_A_SECOND:
            self._warn(f"{call.describe()} was slow: it took {attempt.seconds:.1f} s.")

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._since > _WINDOW_SECONDS:
            if self._lines > _LINES:
                message += f" {self._lines - _LINES:,} such lines were left out before this one."
            self._since, self._lines = time.monotonic(), 0
        self._lines += 1
        if self._lines <= _LINES:
            logger.warning("%s", message)
