"""Listing the objects under a prefix."""

from langgraph_tigris._format.keys import END
from langgraph_tigris._io.requests import PAGE, List, ObjectMeta, Op, Page
from langgraph_tigris._io.waves import delete, one


class Pager:
    """A listing that is read a page at a time."""

    def __init__(self, prefix: str, after: str = "", limit: int = PAGE, urgent: bool = False) -> None:
        self.request = List(prefix, after, max(1, min(limit, PAGE)), urgent=urgent)
        self.done = False
        self.pages = 0
        self.now = 0.0

    def accept(self, page: Page) -> list[ObjectMeta]:
        last = self.request
        # The token says where to go on. `after` lets the bucket check that the next page does follow this one.
        after = page.objects[-1].key if page.objects else last.after
        self.request = List(last.prefix, after, min(last.limit * 16, PAGE), page.token, urgent=last.urgent)
        self.done = page.token is None
        self.pages += 1
        # Ages are taken from the first page, so that a slow listing makes nothing look older.
        self.now = self.now or page.now
        return page.objects

    def next(self) -> Op[list[ObjectMeta]]:
        """The next objects. Empty only at the end."""
        while not self.done:
            if objects := self.accept((yield from one(self.request))):
                return objects
        return []

    def rest(self) -> Op[list[ObjectMeta]]:
        objects: list[ObjectMeta] = []
        while page := (yield from self.next()):
            objects += page
        return objects


def exists(prefix: str) -> Op[bool]:
    return bool((yield from Pager(prefix, limit=1).next()))


def delete_under(prefix: str) -> Op[int]:
    pager, count = Pager(prefix), 0
    while page := (yield from pager.next()):
        yield from delete(meta.key for meta in page)
        count += len(page)
    return count


def folders(prefix: str) -> Op[list[str]]:
    """The prefixes one segment further down, at one LIST each."""
    found: list[str] = []
    after = ""
    while first := (yield from Pager(prefix, after, 1).next()):
        segment, slash, _ = first[0].key[len(prefix) :].partition("/")
        found += [prefix + segment + slash] if slash else []
        after = found[-1] + END if slash else first[0].key
    return found
