"""A thread as it will be once a draft's fence is up, on which the ordinary operations can run.

The view knows every key of the draft, so it answers listings itself. It holds PUTs back until `upload`, and then
forgets their bodies. Only a GET of what it has uploaded reaches the bucket.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from typing import TypeVar

from langgraph_tigris._buckets.local import LocalBucket
from langgraph_tigris._format import keys
from langgraph_tigris._io.requests import ABOUT_OBJECTS, Body, Get, ObjectMeta, Op, Put, Request, Wave
from langgraph_tigris._io.waves import Joined, relayed
from langgraph_tigris._threads.draft import Draft

T = TypeVar("T")
# No key of a draft is written twice, so one will do for all.
_ETAG = "draft"


class DraftView(LocalBucket):
    def __init__(self, draft: Draft) -> None:
        self._draft, self.clock = draft, draft.ctx.clock
        self._listed: dict[str, ObjectMeta] = {}
        self._order: list[str] = []
        self._held: dict[str, bytes] = {}
        self.held_bytes = 0
        self._uploaded: set[str] = set()
        self._to_delete: list[str] = []
        self._list(keys.fence(draft.thread, draft.seq), len(b"imported"))

    def run(self, op: Op[T]) -> Op[T]:
        return relayed(op, self._relay)

    def upload(self) -> Op[None]:
        held, self._held, self.held_bytes = self._held, {}, 0
        to_delete, self._to_delete = self._to_delete, []
        yield from self._draft.remove(to_delete)
        # The tags go first. After a crash, an erasure finds what we have uploaded through their index entries.
        yield from self._draft.store(Put(key) for key, data in held.items() if not data)
        yield from self._draft.store(Put(key, data) for key, data in held.items() if data)
        self._uploaded.update(held)

    def _relay(self, wave: Wave) -> Op[Sequence[object]]:
        passed_on = {at: request for at, request in enumerate(wave) if self._needs_the_bucket(request)}
        answers: dict[int, object] = {}
        if passed_on:
            requests = Joined(passed_on.values()) if isinstance(wave, Joined) else list(passed_on.values())
            answers = dict(zip(passed_on, (yield requests), strict=True))
        return [answers[at] if at in answers else self.answer(request) for at, request in enumerate(wave)]

    def _needs_the_bucket(self, request: Request[object]) -> bool:
        if isinstance(request, Get):
            return request.key in self._uploaded
        return not isinstance(request, ABOUT_OBJECTS)

    def read(self, key: str, span: tuple[int, int] | None = None) -> Body | None:
        if key not in self._held:
            return None
        return Body(self._held[key][slice(*span)] if span else self._held[key], _ETAG)

    def exists(self, key: str) -> bool:
        return key in self._listed

    def write(self, key: str, data: bytes, if_absent: bool) -> str | None:
        if key in self._listed:
            return None
        self._list(key, len(data))
        # Index entries are only listed, since the draft derives its own from the tags and the activity.
        if key.startswith(self._draft.thread):
            self._held[key] = data
            self.held_bytes += len(data)
        return _ETAG

    def _list(self, key: str, size: int) -> None:
        self._listed[key] = ObjectMeta(key, size, _ETAG, self.clock())
        insort(self._order, key)

    def remove(self, keys: list[str]) -> None:
        for key in keys:
            if self._listed.pop(key, None):
                del self._order[bisect_left(self._order, key)]
            self.held_bytes -= len(self._held.pop(key, b""))
            if key in self._uploaded:
                self._uploaded.remove(key)
                self._to_delete.append(key)

    def scan(self, prefix: str, after: str) -> Iterator[ObjectMeta]:
        start = max(bisect_left(self._order, prefix), bisect_right(self._order, after))
        for at in range(start, len(self._order)):
            if not self._order[at].startswith(prefix):
                return
            yield self._listed[self._order[at]]
