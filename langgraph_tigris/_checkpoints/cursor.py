"""Walking a namespace from its newest checkpoint down, and listing no further than the walk goes."""

from collections.abc import Container
from typing import Self

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, Op
from langgraph_tigris._io.waves import each

# Enough for the latest checkpoint, a few writes, and the first key of the next one.
_FIRST_PAGE = 8


class Cursor:
    """A position in a listing. With a `pager`, the listing is unfinished, and grows as the cursor needs it to."""

    def __init__(self, listing: NamespaceListing, pager: Pager | None = None, markers: Pager | None = None) -> None:
        self.listing, self._pager, self._markers = listing, pager, markers
        self._at = 0

    @classmethod
    def open(cls, namespace: NamespaceRef, limit: int = PAGE, after: str = "", only: str | None = None) -> Self:
        """Starts at the newest checkpoint, or after the key `after`. With `only`, sees just that checkpoint."""
        prefix = namespace.folder if only is None else keys.checkpoint(namespace.folder, only)
        # The namespace's markers sort first, so a listing that starts further on must ask for them.
        markers = Pager(keys.hidden(namespace.folder)) if after or only is not None else None
        return cls(NamespaceListing(namespace), Pager(prefix, after, limit), markers)

    @property
    def pages(self) -> int:
        return self._pager.pages if self._pager else 0

    def ahead(self, count: int) -> list[CheckpointObjects]:
        """The next checkpoints, as far as they are listed already."""
        return self.listing.checkpoints[self._at : self._at + count]

    def peek(self) -> Op[CheckpointObjects | None]:
        while unfinished := self._unfinished():
            # What is behind the cursor is dropped, so that a long history takes little memory.
            del self.listing.checkpoints[: self._at]
            self._at = 0
            for pager, page in zip(unfinished, (yield from each(p.request for p in unfinished)), strict=True):
                self.listing.add(pager.accept(page))
        return next(iter(self.ahead(1)), None)

    def pop(self) -> Op[CheckpointObjects | None]:
        if checkpoint := (yield from self.peek()):
            self._at += 1
        return checkpoint

    def _unfinished(self) -> list[Pager]:
        """The pagers to ask before the next checkpoint is known whole. The last of a page may go on in the next."""
        pagers = [pager for pager in (self._markers, self._pager) if pager and not pager.done]
        return pagers if self._markers in pagers or len(self.ahead(2)) < 2 else []


def find(
    ctx: Context, namespace: NamespaceRef, checkpoint_id: str | None, skip: Container[str] = ()
) -> Op[CheckpointObjects | None]:
    """The checkpoint of that id, or the latest, if it may be read. `skip` has manifests that count as hidden."""
    if checkpoint_id is not None:
        cursor = Cursor.open(namespace, only=checkpoint_id)
        checkpoint = yield from cursor.pop()
        _observe(ctx, cursor, checkpoint)
        return checkpoint if checkpoint and checkpoint.readable and checkpoint.manifest.key not in skip else None
    earlier: object = None
    while True:
        cursor, passed = Cursor.open(namespace, _FIRST_PAGE), []
        while (checkpoint := (yield from cursor.pop())) and (not checkpoint.listed or checkpoint.manifest.key in skip):
            passed.append(checkpoint.checkpoint_id if checkpoint.manifests else None)
        _observe(ctx, cursor, checkpoint)
        # A listing is no snapshot. Say that it has passed the top when a run saves checkpoint 5, and a prune then
        # hides 4. The listing shows no 5 and a hidden 4, and we would roll the thread back to 3. So what lies
        # behind a marker counts only when two listings in a row agree on it.
        outcome = (checkpoint and checkpoint.manifest.key, passed)
        if outcome == earlier or not (any(passed) or (checkpoint is None and cursor.pages > 1)):
            return checkpoint
        earlier = outcome


def find_parent(ctx: Context, namespace: NamespaceRef, parent_id: str) -> Op[CheckpointObjects | None]:
    """As `find`, for a put to build on. It is most often the latest, so one listing from the top finds it.

    `find` lists the markers and the checkpoint side by side. As a sweep frees an expired thread, one of those can
    show the manifest just before it goes, and the other no marker just after.
    """
    cursor = Cursor.open(namespace, 8 * _FIRST_PAGE)
    while (checkpoint := (yield from cursor.pop())) and checkpoint.checkpoint_id > parent_id:
        pass
    _observe(ctx, cursor, checkpoint)
    return checkpoint if checkpoint and checkpoint.checkpoint_id == parent_id and checkpoint.readable else None


def _observe(ctx: Context, cursor: Cursor, checkpoint: CheckpointObjects | None) -> None:
    parts = cursor.listing.hidden + (checkpoint.parts if checkpoint else [])
    ctx.sequencer.observe(max((part.seq for part in parts), default="0"))
