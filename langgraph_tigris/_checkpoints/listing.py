"""A namespace's listing, read as checkpoints from the newest down."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.requests import PAGE, Op, Stored
from langgraph_tigris._io.waves import Listing

# Enough for the latest checkpoint, a few writes, and the first key of the next one.
_FIRST_PAGE = 8


class Part(NamedTuple):
    kind: str
    seq: str
    stored: Stored

    @property
    def key(self) -> str:
        return self.stored.key


@dataclass(eq=False)
class Group:
    """The objects of one checkpoint id, each kind in `seq` order."""

    place: Place
    checkpoint_id: str
    # The markers of the whole namespace, shared among its groups.
    hidden: list[Part]
    markers: list[Part] = field(default_factory=list)
    writes: list[Part] = field(default_factory=list)
    manifests: list[Part] = field(default_factory=list)

    @property
    def manifest(self) -> Part:
        return self.manifests[-1]

    @property
    def parts(self) -> list[Part]:
        return self.markers + self.writes + self.manifests

    def marker(self, kind: str) -> str:
        """The key of a marker that covers all that the checkpoint has now."""
        return keys.part(self.place.folder, self.checkpoint_id, kind, max(part.seq for part in self.parts))

    @property
    def covers(self) -> list[Part]:
        """The markers that apply to the checkpoint."""
        return [marker for marker in self.hidden + self.markers if marker.seq >= self.manifest.seq]

    @property
    def listed(self) -> bool:
        return bool(self.manifests) and not self.covers

    @property
    def readable(self) -> bool:
        return bool(self.manifests) and all(marker.kind == keys.UNLISTED for marker in self.covers)

    @property
    def pending(self) -> list[Part]:
        """The writes, less those of an earlier checkpoint of this id that was removed."""
        earlier = [m.seq for m in self.markers if m.kind == keys.RETIRED and m.seq < self.manifest.seq]
        floor = max(earlier, default="")
        return [part for part in self.writes if part.seq > floor]


class Cursor:
    """Starts at the newest checkpoint, or after the key `after`. With `only`, sees just that checkpoint."""

    def __init__(self, place: Place, limit: int = PAGE, after: str = "", only: str | None = None) -> None:
        self.place = place
        self.hidden: list[Part] = []
        self.groups: deque[Group] = deque()
        prefix = place.folder if only is None else keys.checkpoint(place.folder, only)
        self.listing = Listing(prefix, after, limit)
        # The namespace's markers sort first, so a listing that starts further on must ask for them.
        self._markers = Listing(keys.hidden(place.folder)) if after or only is not None else None

    def feed(self, objects: list[Stored]) -> None:
        for stored in objects:
            if (name := keys.parse_name(stored.key[len(self.place.folder) :])) is None:
                continue
            part = Part(name.kind, name.seq, stored)
            if name.kind == keys.HIDDEN:
                self.hidden.append(part)
                continue
            if not self.groups or self.groups[-1].checkpoint_id != name.checkpoint_id:
                self.groups.append(Group(self.place, name.checkpoint_id, self.hidden))
            group = self.groups[-1]
            {keys.MANIFEST: group.manifests, keys.WRITES: group.writes}.get(name.kind, group.markers).append(part)

    @property
    def ready(self) -> bool:
        """Whether `peek` needs no request. The last group of a page may go on in the next."""
        return self.listing.done or len(self.groups) > 1

    def peek(self) -> Op[Group | None]:
        while not self.ready or (self._markers and not self._markers.done):
            unfinished = [each for each in (self._markers, self.listing) if each and not each.done]
            pages = yield [listing.request for listing in unfinished]
            for listing, page in zip(unfinished, pages, strict=True):
                self.feed(listing.accept(page))
        return self.groups[0] if self.groups else None

    def pop(self) -> Op[Group | None]:
        return self.groups.popleft() if (yield from self.peek()) else None


def find(ctx: Context, place: Place, checkpoint_id: str | None) -> Op[Group | None]:
    """The checkpoint of that id, or the latest, if it may be read."""
    if checkpoint_id is not None:
        cursor = Cursor(place, only=checkpoint_id)
        group = yield from cursor.pop()
        _observe(ctx, cursor, group)
        return group if group and group.readable else None
    earlier: object = None
    while True:
        cursor, passed = Cursor(place, _FIRST_PAGE), []
        while (group := (yield from cursor.pop())) and not group.listed:
            passed.append(group.checkpoint_id if group.manifests else None)
        _observe(ctx, cursor, group)
        # A listing is no snapshot. It can miss a new checkpoint, and then meet the marker that a prune has
        # since put on the one before. So what lies behind a marker counts only when it is found twice.
        outcome = (group and group.manifest.key, passed)
        if outcome == earlier or not (any(passed) or (group is None and cursor.listing.pages > 1)):
            return group
        earlier = outcome


def _observe(ctx: Context, cursor: Cursor, group: Group | None) -> None:
    ctx.sequencer.observe(max((part.seq for part in cursor.hidden + (group.parts if group else [])), default="0"))
