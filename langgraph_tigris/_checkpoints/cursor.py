"""Walking a namespace from its newest checkpoint down, and listing no further than the walk goes."""

import math
from collections.abc import Sequence
from typing import Self

from langgraph_tigris._checkpoints import top
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, ObjectMeta, Op
from langgraph_tigris._io.waves import each

# Enough for the thread's activity and record, the latest checkpoint, a few writes, and the first key of the next one.
_FIRST_PAGE = 12


class Cursor:
    """A position in a listing. With a `pager`, the listing is unfinished, and grows as the cursor needs it to.

    One whose caller reads what it lists has a `ctx`, and shows the thread as it was before any draft that it missed.
    """

    def __init__(
        self,
        listing: NamespaceListing,
        pager: Pager | None = None,
        tops: Sequence[Pager] = (),
        ctx: Context | None = None,
    ) -> None:
        self.listing, self._pager, self._ctx = listing, pager, ctx
        # Listings of the markers that `pager` does not pass, and what has come while any of them is unfinished.
        self._tops, self._arrived = tops, {each: list[ObjectMeta]() for each in (*tops, pager) if each}
        self._at = 0
        # A fence has ended what this listing shows.
        self.is_outdated = False

    @classmethod
    def open(
        cls,
        namespace: NamespaceRef,
        limit: int = PAGE,
        after: str = "",
        only: str | None = None,
        fences: Fences | None = None,
        ctx: Context | None = None,
    ) -> Self:
        """Starts at the newest checkpoint, or after the key `after`. With `only`, sees just that checkpoint.

        A subgraph's namespace does not show the thread's fences. A caller who knows them saves a request.
        """
        prefix = namespace.folder if only is None else keys.checkpoint(namespace.folder, only)
        tops = [] if fences or namespace.is_root else [Pager(namespace.root.folder + keys.TOP)]
        # The namespace's markers sort first, so a listing that starts further on must ask for them.
        tops += [Pager(namespace.folder + keys.TOP)] if after or only is not None else []
        fences = fences if fences and not namespace.is_root else Fences(listed_at=math.inf)
        return cls(NamespaceListing(namespace, fences), Pager(prefix, after, limit), tops, ctx)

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
            has_the_top = self._is_at_the_top()
            for pager, page in zip(unfinished, (yield from each(p.request for p in unfinished)), strict=True):
                self._arrived[pager] += pager.accept(page)
                self.listing.fences.listed_at = min(self.listing.fences.listed_at, page.now)
            if all(pager.done for pager in self._tops):
                yield from self._take_in(has_the_top)
        return next(iter(self.ahead(1)), None)

    def pop(self) -> Op[CheckpointObjects | None]:
        if checkpoint := (yield from self.peek()):
            self._at += 1
        return checkpoint

    def _is_at_the_top(self) -> bool:
        """Whether the next page shows the thread's fences itself."""
        request = self._pager and self._pager.request
        return bool(
            request and request.prefix == self.listing.namespace.root.folder and not (request.after or request.token)
        )

    def _take_in(self, has_the_top: bool) -> Op[None]:
        """Move what has arrived to the listing, once the fences are known by which it counts."""
        listing = self.listing
        for objects in self._arrived.values():
            listing.fences.add(objects)
        if self._pager and not has_the_top and self._may_be_torn(self._arrived[self._pager]):
            self.is_outdated |= yield from top.catch_up(listing.namespace, listing.fences)
        for pager, objects in self._arrived.items():
            if pager.request.prefix.startswith(listing.namespace.folder):
                listing.add(objects)
            objects.clear()

    def _may_be_torn(self, listed: list[ObjectMeta]) -> bool:
        """A first page comes right beside the top, so what we have cached of it, we wrote or have read before."""
        if self._ctx is None:
            return False
        suspects = top.may_be_of_a_draft(self.listing.fences, listed)
        return any(self.pages > 1 or not self._ctx.cache.get(meta.key) for meta in suspects)

    def _unfinished(self) -> list[Pager]:
        """The pagers to ask before the next checkpoint is known whole. The last of a page may go on in the next."""
        return [pager for pager in self._arrived if not pager.done] if len(self.ahead(2)) < 2 else []


class Finder:
    """Finds checkpoints in one namespace. `listing` is the last that it made, even if that showed none."""

    def __init__(self, ctx: Context, namespace: NamespaceRef, fences: Fences | None = None) -> None:
        self.ctx, self.namespace, self._fences = ctx, namespace, fences
        self.listing = NamespaceListing(namespace)

    def find(self, checkpoint_id: str | None) -> Op[CheckpointObjects | None]:
        """The checkpoint of that id, or the latest, if it may be read."""
        if checkpoint_id is None:
            return (yield from self._latest())
        cursor = Cursor.open(self.namespace, only=checkpoint_id, fences=self._fences, ctx=self.ctx)
        self._observe(cursor, checkpoint := (yield from cursor.pop()))
        if cursor.is_outdated:
            return (yield from self.find_again(checkpoint_id))
        return checkpoint if checkpoint and checkpoint.readable else None

    def _latest(self) -> Op[CheckpointObjects | None]:
        earlier: object = None
        while True:
            cursor, passed = Cursor.open(self.namespace, _FIRST_PAGE, fences=self._fences, ctx=self.ctx), []
            while (checkpoint := (yield from cursor.pop())) and not checkpoint.listed:
                passed.append(checkpoint.checkpoint_id if checkpoint.manifests else None)
            self._observe(cursor, checkpoint)
            # A delete that begins between two pages may leave no trace of the newest checkpoint.
            is_paged = checkpoint is not None and cursor.pages > 1
            if cursor.is_outdated or (is_paged and (yield from top.catch_up(self.namespace, cursor.listing.fences))):
                return (yield from self.find_again(None))
            # A listing is no snapshot. Say that it has passed the top when a run saves checkpoint 5, and a prune then
            # hides 4. The listing shows no 5 and a hidden 4, and we would roll the thread back to 3. So what lies
            # behind a marker counts only when two listings in a row agree on it.
            outcome = (checkpoint and checkpoint.manifest.key, passed)
            if outcome == earlier or not (any(passed) or ((passed or checkpoint is None) and cursor.pages > 1)):
                return checkpoint
            earlier = outcome

    def find_again(self, checkpoint_id: str | None) -> Op[CheckpointObjects | None]:
        """After an object has vanished, or anything else that a fence which we do not know of would explain."""
        self._fences = None
        return self.find(checkpoint_id)

    def parent(self, parent_id: str) -> Op[CheckpointObjects | None]:
        """That checkpoint's objects, even if hidden. It is most often the latest, so a listing from the top finds it.

        `find` lists the markers and the checkpoint side by side. As a sweep frees an expired thread, one of those can
        show the manifest just before it goes, and the other no marker just after.
        """
        cursor = Cursor.open(self.namespace, 8 * _FIRST_PAGE, ctx=self.ctx)
        while (checkpoint := (yield from cursor.pop())) and checkpoint.checkpoint_id > parent_id:
            pass
        self._observe(cursor, checkpoint)
        if cursor.is_outdated:
            return (yield from self.parent(parent_id))
        return checkpoint if checkpoint and checkpoint.checkpoint_id == parent_id else None

    def _observe(self, cursor: Cursor, checkpoint: CheckpointObjects | None) -> None:
        listing = self.listing = cursor.listing
        parts = listing.hidden + listing.record_parts + (checkpoint.parts if checkpoint else [])
        seen = [part.seq for part in parts] + [written.seq for written in listing.activity]
        self.ctx.sequencer.observe(max([listing.fences.fence, *seen]))
