"""What the folder and memory buckets share: S3's requests in terms of four file-like calls."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from langgraph_tigris._io import requests as r
from langgraph_tigris._io import telemetry
from langgraph_tigris._io.bucket import Bucket


class LocalBucket(Bucket):
    is_remote = False
    clock: Callable[[], float] = staticmethod(time.time)

    @abstractmethod
    def read(self, key: str, span: tuple[int, int] | None = None) -> r.Body | None: ...

    @abstractmethod
    def write(self, key: str, data: bytes, if_absent: bool) -> str | None: ...

    @abstractmethod
    def remove(self, keys: list[str]) -> None: ...

    @abstractmethod
    def scan(self, prefix: str, after: str) -> Iterator[r.ObjectMeta]:
        """The objects under `prefix` that sort after `after`, in order."""

    def exists(self, key: str) -> bool:
        return self.read(key) is not None

    def put(self, request: r.Put) -> str | None:
        return self.write(request.key, request.data, request.create_only)

    def copy(self, request: r.Copy) -> bool:
        body = self.read(request.source)
        return body is not None and self.write(request.key, body.data, False) is not None

    def page(self, request: r.List) -> r.Page:
        now = self.clock()
        ahead = list(islice(self.scan(request.prefix, request.token or request.after), request.limit + 1))
        objects = ahead[: request.limit]
        return r.Page(objects, objects[-1].key if len(ahead) > request.limit else None, now)

    def perform(self, request: r.Request[Any]) -> Any:
        r.refuse_if_late(request)
        with telemetry.attempt(request) as attempt:
            result = self.answer(request)
            attempt.received = telemetry.size_of(result)
        return result

    def answer(self, request: r.Request[Any]) -> Any:
        match request:
            case r.Get():
                return self.read(request.key, request.span)
            case r.Head():
                return self.exists(request.key)
            case r.Put():
                return self.put(request)
            case r.Copy():
                return self.copy(request)
            case r.Delete():
                return self.remove(list(request.keys))
            case r.List():
                return self.page(request)
            case r.HeadBucket():
                return {}
        # There are no versions, snapshots or lifecycle rules here, and the bucket always exists.
        return None
