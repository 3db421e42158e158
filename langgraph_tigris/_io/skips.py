"""Carrying on past the threads or items that fail, in an operation that walks many."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from langgraph_tigris._errors import ConfigurationError, EncryptionError, TigrisError, UnavailableError
from langgraph_tigris._io.requests import Op

T = TypeVar("T")
logger = logging.getLogger("langgraph_tigris.skips")
# So many refusals in a row are the bucket's fault, and no one object's.
_IN_A_ROW = 16


@dataclass
class Skips:
    """A fault in the data goes into `reasons`. A request that failed does too, and `finish` raises its error."""

    reasons: dict[str, str] = field(default_factory=dict)
    _refusal: TigrisError | None = None
    _in_a_row: int = 0

    def attempt(self, name: str, op: Op[T]) -> Op[T | None]:
        try:
            result = yield from op
        except TigrisError as error:
            self.reasons[name] = str(error)
            if isinstance(error, UnavailableError | ConfigurationError) and not isinstance(error, EncryptionError):
                self._refusal, self._in_a_row = self._refusal or error, self._in_a_row + 1
                if self._in_a_row >= _IN_A_ROW:
                    raise
            return None
        self._in_a_row = 0
        return result

    def finish(self) -> None:
        if self._refusal:
            names = list(self.reasons)
            self._refusal.args = (f"{self._refusal} {len(names):,} were skipped, among them {names[:5]}.",)
            raise self._refusal


def log_skipped(reasons: Mapping[str, str]) -> None:
    for name, why in reasons.items():
        logger.warning("Skipped %r: %s", name, why)


def logging_skips(walk: Callable[[Skips], Op[T]]) -> Op[T]:
    """For a method whose result has no room for what it skipped."""
    skips = Skips()
    result = yield from walk(skips)
    log_skipped(skips.reasons)
    skips.finish()
    return result
