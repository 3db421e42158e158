"""What a process remembers between operations. It changes speed only."""

import os
import secrets
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

# What Python spends on an entry besides its content.
_OVERHEAD = 400
_LOCKED: "weakref.WeakSet[_Locked]" = weakref.WeakSet()


class _Locked:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        _LOCKED.add(self)

    def after_fork(self) -> None:
        # Another thread may have held the lock at the moment of the fork.
        self._lock = threading.RLock()


def _after_fork() -> None:
    for locked in _LOCKED:
        locked.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class Memo(_Locked):
    """A least-recently-used map, bounded in bytes. Each key starts with the object key that it is about."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit
        self.size = 0
        self._entries: OrderedDict[str, tuple[Any, int]] = OrderedDict()

    def after_fork(self) -> None:
        super().after_fork()
        self.size = sum(size for _, size in self._entries.values())

    def get(self, key: str) -> Any:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def set(self, key: str, value: object, size: int = 0) -> None:
        size += len(key) + _OVERHEAD
        with self._lock:
            self._drop(key)
            if size > self.limit // 2:
                return
            self._entries[key] = (value, size)
            self.size += size
            while self.size > self.limit:
                self._drop(next(iter(self._entries)))

    def add(self, key: str, *members: str) -> None:
        """Add to the set kept under `key`."""
        with self._lock:
            merged = (self.get(key) or frozenset()).union(members)
            self.set(key, merged, 120 * len(merged))

    def drop(self, key: str) -> None:
        with self._lock:
            self._drop(key)

    def drop_under(self, prefix: str) -> None:
        with self._lock:
            for key in [key for key in self._entries if key.startswith(prefix)]:
                self._drop(key)

    def _drop(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= entry[1]


class Sequencer(_Locked):
    """Gives each object its `seq`: the time, but above any seq seen, since clocks differ between hosts."""

    def __init__(self, clock: Callable[[], float], suffix: Callable[[], int] | None = None) -> None:
        super().__init__()
        self._clock = clock
        self._suffix = suffix or (lambda: secrets.randbits(32))
        self._last = 0

    def next(self) -> str:
        with self._lock:
            self._last = max(self._last + 1, int(self._clock() * 1e6))
            return f"{self._last:014x}{self._suffix():08x}"

    def observe(self, seq: str) -> None:
        # No clock gives a seq this high (the year 3000), and following it could overflow the 14 digits.
        if seq < "8":
            with self._lock:
                self._last = max(self._last, int(seq[:14], 16))
