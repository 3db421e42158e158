"""What a process remembers between operations. It changes speed only."""

from collections import OrderedDict
from typing import Any

from langgraph_tigris._io.sorted_keys import SortedKeys
from langgraph_tigris._process import PerProcess

# What Python spends on an entry besides its content.
_OVERHEAD = 400


class ByteCache(PerProcess):
    """A least-recently-used map, bounded in bytes. Each key starts with the object key that it is about."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self.size = 0
        self._entries: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._keys = SortedKeys()

    def get(self, key: str) -> Any:
        with self.lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def set(self, key: str, value: object, size: int = 0) -> None:
        size += len(key) + _OVERHEAD
        with self.lock:
            if size > self.limit // 2:
                self._drop(key)
                return
            if replaced := self._entries.pop(key, None):
                self.size -= replaced[1]
            else:
                self._keys.add(key)
            self._entries[key] = (value, size)
            self.size += size
            while self.size > self.limit:
                self._drop(next(iter(self._entries)))

    def add(self, key: str, *members: str) -> None:
        """Add to the set kept under `key`."""
        with self.lock:
            merged = (self.get(key) or frozenset()).union(members)
            self.set(key, merged, 120 * len(merged))

    def drop(self, key: str) -> None:
        with self.lock:
            self._drop(key)

    def drop_under(self, prefix: str) -> None:
        with self.lock:
            for key in self._keys.under(prefix):
                self._drop(key)

    def _drop(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= entry[1]
            self._keys.remove(key)
