"""A bucket in a dict, shared by name within the process."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator

import xxhash

from langgraph_tigris._buckets.local import LocalBucket
from langgraph_tigris._io.requests import Body, List, ObjectMeta, Page
from langgraph_tigris._process import PerProcess


class MemoryBucket(LocalBucket, PerProcess):
    is_durable = False

    def __init__(self) -> None:
        super().__init__()
        self._objects: dict[str, tuple[bytes, ObjectMeta]] = {}
        self._keys: list[str] = []

    def read(self, key: str, span: tuple[int, int] | None = None) -> Body | None:
        entry = self._objects.get(key)
        return Body(entry[0][slice(*span)] if span else entry[0], entry[1].etag) if entry else None

    def write(self, key: str, data: bytes, if_absent: bool) -> str | None:
        etag = xxhash.xxh3_128_hexdigest(data)
        with self.lock:
            if key not in self._objects:
                insort(self._keys, key)
            elif if_absent:
                return None
            self._objects[key] = (data, ObjectMeta(key, len(data), etag, self.clock()))
        return etag

    def remove(self, keys: list[str]) -> None:
        with self.lock:
            for key in keys:
                if self._objects.pop(key, None):
                    del self._keys[bisect_left(self._keys, key)]

    def scan(self, prefix: str, after: str) -> Iterator[ObjectMeta]:
        for at in range(max(bisect_left(self._keys, prefix), bisect_right(self._keys, after)), len(self._keys)):
            if not self._keys[at].startswith(prefix):
                return
            yield self._objects[self._keys[at]][1]

    def page(self, request: List) -> Page:
        with self.lock:
            return super().page(request)


_NAMED: dict[str, MemoryBucket] = {}


def named(name: str) -> MemoryBucket:
    return _NAMED.setdefault(name, MemoryBucket())
