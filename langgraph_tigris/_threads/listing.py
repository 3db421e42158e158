"""Everything that a thread has in the bucket, from listings alone."""

from collections import deque
from collections.abc import Iterator

from langgraph_tigris._checkpoints.listing import Cursor, Group
from langgraph_tigris._format import keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.requests import Op, Stored
from langgraph_tigris._io.waves import Listing


class Survey:
    def __init__(self, ctx: Context, thread_id: str, objects: list[Stored], now: float) -> None:
        self.thread_id = thread_id
        self.thread = ctx.keys.thread(thread_id)
        self.objects = objects
        self.now = now
        self.cursors: dict[str, Cursor] = {}
        self.values: list[Stored] = []
        self.tags: dict[Tag, Stored] = {}
        for stored in objects:
            name = stored.key[len(self.thread) :]
            if folder := keys.namespace_of(self.thread, stored.key):
                if folder not in self.cursors:
                    self.cursors[folder] = Cursor(Place(thread_id, self.thread, folder))
                    self.cursors[folder].listing.done = True
                self.cursors[folder].feed([stored])
            elif name.startswith(keys.VALUES) and not keys.is_temporary(name):
                self.values.append(stored)
            elif name.startswith(keys.TAGS) and (tag := Tag.parse(name[len(keys.TAGS) :])):
                self.tags[tag] = stored

    @property
    def root(self) -> str:
        return keys.namespace(self.thread, "")

    def groups(self) -> Iterator[Group]:
        for cursor in self.cursors.values():
            yield from cursor.groups

    def listed(self) -> dict[str, list[Group]]:
        """The checkpoints of each namespace that has any, newest first. The root comes first."""
        found = {folder: [g for g in cursor.groups if g.listed] for folder, cursor in self.cursors.items()}
        return {folder: groups for folder, groups in found.items() if groups}

    @property
    def last_activity(self) -> float:
        written = [part.stored for group in self.groups() for part in group.writes + group.manifests]
        return max((stored.modified for stored in written + self.values), default=0.0)

    def older(self, stored: Stored, seconds: float) -> bool:
        # Listing times are rounded, so a new object can seem to come from the future.
        return seconds <= 0 or self.now - stored.modified >= seconds


def survey(ctx: Context, thread_id: str) -> Op[Survey]:
    listing = Listing(ctx.keys.thread(thread_id))
    objects = yield from listing.rest()
    return Survey(ctx, thread_id, objects, listing.now)


class Surveys:
    """Every thread in key order, at one LIST for each thousand objects."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._listing = Listing(ctx.keys.threads)
        self._ahead: deque[Stored] = deque()

    def next(self) -> Op[Survey | None]:
        thread_id, thread = None, ""
        objects: list[Stored] = []
        while True:
            if not self._ahead:
                self._ahead.extend((yield from self._listing.next()))
            if not self._ahead or not self._ahead[0].key.startswith(thread):
                return None if thread_id is None else Survey(self._ctx, thread_id, objects, self._listing.now)
            stored = self._ahead.popleft()
            if thread_id is None:
                if (thread_id := self._ctx.keys.thread_id(stored.key)) is None:
                    continue
                thread = self._ctx.keys.thread(thread_id)
            objects.append(stored)

    def batch(self, size: int = 16) -> Op[list[Survey]]:
        found: list[Survey] = []
        while len(found) < size and (one := (yield from self.next())):
            found.append(one)
        return found
