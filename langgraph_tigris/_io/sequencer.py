"""The `seq` that orders objects."""

import secrets
from collections.abc import Callable

from langgraph_tigris._format import seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._process import PerProcess


class Sequencer(PerProcess):
    """Gives each object its `seq`: the time, but above any seq seen, since clocks differ between hosts."""

    def __init__(self, clock: Callable[[], float], suffix: Callable[[], int] | None = None) -> None:
        super().__init__()
        self._clock = clock
        self._suffix = suffix or (lambda: secrets.randbits(32))
        self._last = 0

    def next(self) -> Seq:
        with self.lock:
            self._last = max(self._last + 1, int(self._clock() * 1e6))
            return seqs.make(self._last, self._suffix())

    def observe(self, seq: Seq) -> None:
        # No clock gives a seq this high (the year 3000), and following it could overflow the 14 digits.
        if seq < "8":
            with self.lock:
                self._last = max(self._last, seqs.micros(seq))
