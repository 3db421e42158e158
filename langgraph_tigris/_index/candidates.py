"""The threads that a search must look at, newest first: from the lists under recent/, or from a scan."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from langgraph_tigris._format import activity, keys, seqs
from langgraph_tigris._format.activity import Entry
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import lookup, status
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, ObjectMeta, Op
from langgraph_tigris._io.waves import gather

_LISTINGS = 8


class Candidates:
    def __init__(self) -> None:
        self.ahead: deque[Entry] = deque()

    def more(self) -> Op[bool]:
        """Whether any are `ahead`, after listing more if need be."""
        yield from ()
        return bool(self.ahead)


class Entries(Candidates):
    """The entries that are in all these lists."""

    def __init__(self, ctx: Context, folders: Sequence[str], after: str, limit: int) -> None:
        super().__init__()
        self._ctx, self._folders, self._after = ctx, folders, after
        self._limit = limit if len(folders) == 1 else PAGE
        self.pager = self._open(folders[0])

    def _open(self, folder: str, limit: int | None = None) -> Pager:
        return Pager(folder, self._after and folder + self._after, limit or self._limit)

    def _parsed(self, objects: list[ObjectMeta]) -> list[Entry]:
        return [entry for meta in objects if (entry := activity.parse_entry(self._ctx.keys, meta.key))]

    def start(self) -> Op[None]:
        """Follow the list whose first page reaches furthest back. The others' first pages only thin it out."""
        pagers = [self._open(folder) for folder in self._folders]
        pages = list(map(self._parsed, (yield from gather(pager.next() for pager in pagers))))
        ends = [
            keys.END if pager.done else page[-1].name if page else "" for pager, page in zip(pagers, pages, strict=True)
        ]
        self.pager, entries = pagers[at := ends.index(max(ends))], pages[at]
        for page, end in zip(pages, ends, strict=True):
            there = {entry.thread_id for entry in page}
            entries = [entry for entry in entries if entry.thread_id in there or entry.name > end]
        self.ahead.extend(entries)

    def more(self) -> Op[bool]:
        while not self.ahead and not self.pager.done:
            self.ahead.extend(self._parsed((yield from self.pager.next())))
        return bool(self.ahead)

    def again(self, up_to: str) -> Op[list[Entry]]:
        """A thread can move from a page that we have yet to list to one that we have passed. This finds it."""
        entries, is_in_pieces = list[Entry](), self.pager.pages > 1
        for _ in range(_LISTINGS if is_in_pieces else 0):
            pager, entries = self._open(self.pager.request.prefix, PAGE), []
            while not pager.done and (not entries or entries[-1].name < up_to):
                entries += self._parsed((yield from pager.next()))
            # If the server cut its pages short, a thread may have moved again. Another try may get them in one.
            if pager.pages == 1 or len(entries) >= PAGE:
                break
        return [entry for entry in entries if entry.name <= up_to]


class Scanned(NamedTuple):
    """What only a whole listing of the thread tells."""

    last_activity: float
    earlier_values: list[list[str]]


class Scan(Candidates):
    """For what no list can answer, such as a run id."""

    def __init__(self) -> None:
        super().__init__()
        self.threads: dict[str, Scanned] = {}

    def run(self, ctx: Context, tags: Sequence[Tag], after: str) -> Op[None]:
        more, entries = (yield from lookup.matching(ctx, tags)), []
        while batch := (yield from more()):
            for listing in (listing for listing in batch if listing.latest):
                thread_id = listing.thread_id
                self.threads[thread_id] = Scanned(listing.last_activity, status.earlier_values(listing))
                entries.append(Entry(activity.entry_name(seqs.at(listing.last_activity), thread_id), thread_id))
        self.ahead.extend(sorted(entry for entry in entries if entry.name > after))
