"""What a process has found out about one prefix, and the requests that find it out."""

from dataclasses import dataclass

from langgraph_tigris._format import items
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._upgrade.tombstones import Tombstones

MARKERS = "upgraded/"
# Empty objects. Each says that every thread has its entries under recent/, as release 0.2 or this one enters it.
ENTERED_BY_2, ENTERED = MARKERS + "threads", MARKERS + "3"
# Old data only ever goes, so its absence is remembered for good. While some is left, we look again this often.
_RECHECK_SECONDS = 60


@dataclass
class PrefixState:
    # None until we have looked.
    has_items: bool | None = None
    tombstones: Tombstones | None = None
    # Whether any look has found items, even if a later one has not.
    had_items: bool = False
    has_entries: bool = False
    is_entered: bool = False
    _items_seen_at: float = 0
    _tombstones_seen_at: float = 0

    @property
    def is_free_of_tombstones(self) -> bool:
        return self.tombstones is not None and self.tombstones.are_none

    def look_for_items(self, ctx: Context) -> Op[None]:
        if self.has_items is None or (self.has_items and abs(ctx.clock() - self._items_seen_at) > _RECHECK_SECONDS):
            self.note_items(ctx, (yield from exists(ctx.keys.prefix + items.STORE)))

    def note_items(self, ctx: Context, are_there: bool) -> None:
        if are_there:
            self.had_items = True
        self.has_items, self._items_seen_at = are_there, ctx.clock()

    def look_for_tombstones(self, ctx: Context) -> Op[None]:
        is_stale = abs(ctx.clock() - self._tombstones_seen_at) > _RECHECK_SECONDS
        if self.tombstones is None or (is_stale and not self.tombstones.are_none):
            self.tombstones = yield from Tombstones.first_page(ctx)
            self._tombstones_seen_at = ctx.clock()

    def look_for_markers(self, ctx: Context) -> Op[None]:
        if not self.is_entered:
            found = {meta.key[len(ctx.keys.prefix) :] for meta in (yield from Pager(ctx.keys.prefix + MARKERS).rest())}
            if ENTERED in found:
                self.note_entered()
            elif ENTERED_BY_2 in found:
                self.has_entries = True

    def note_entered(self) -> None:
        self.has_entries = self.is_entered = True
