"""Listing checkpoints lazily: thread by thread, and newest first within each."""

import heapq
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langgraph_tigris._checkpoints.get import load, metadata_of, reading
from langgraph_tigris._checkpoints.listing import Cursor, Group
from langgraph_tigris._checkpoints.reader import Objects, link_key, values_of
from langgraph_tigris._errors import MissingObjectError, TigrisError
from langgraph_tigris._format import keys, names
from langgraph_tigris._io.context import Context, Place, locate
from langgraph_tigris._io.requests import PAGE, Emit, Op
from langgraph_tigris._io.waves import Listing
from langgraph_tigris._threads.listing import Surveys

_BATCH = 32
# How much to download ahead of the caller.
_AHEAD_BYTES = 16 << 20


class History:
    def __init__(
        self, ctx: Context, config: Any, filter: Mapping[str, Any] | None, before: Any, limit: int | None
    ) -> None:
        self.ctx = ctx
        self.config = config
        self.filter = filter or {}
        self.left = float("inf") if limit is None else limit
        configurable = (config or {}).get("configurable") or {}
        self.thread_id = configurable.get("thread_id")
        self.checkpoint_ns = configurable.get("checkpoint_ns")
        self.only = str(only) if (only := configurable.get("checkpoint_id")) else None
        before_id = ((before or {}).get("configurable") or {}).get("checkpoint_id")
        self.before = str(before_id) if before_id else None
        # A checkpoint is a manifest and about one writes object.
        self.page = PAGE if self.filter else int(min(3 * self.left + 8, PAGE))

    def run(self) -> Op[None]:
        if self.left <= 0:
            return
        if self.thread_id is None:
            surveys = Surveys(self.ctx)
            while self.left > 0 and (survey := (yield from surveys.next())):
                named = self.checkpoint_ns is not None and keys.namespace(survey.thread, self.checkpoint_ns)
                yield from self._emit([c for folder, c in survey.cursors.items() if named in (False, folder)])
            return
        place = locate(self.ctx, self.config)[0]
        if self.checkpoint_ns is None:
            yield from self._emit((yield from self._namespaces(place)))
        else:
            after = keys.checkpoint(place.folder, self.before) + keys.END if self.before else ""
            yield from self._emit([Cursor(place, self.page, "" if self.only else after, self.only)])

    def _namespaces(self, root: Place) -> Op[list[Cursor]]:
        """A cursor on each namespace of the thread. A long namespace is skipped over, not read to its end."""
        cursors: dict[str, Cursor] = {}
        listing = Listing(root.thread, limit=self.page)
        while objects := (yield from listing.next()):
            for stored in objects:
                if (folder := keys.namespace_of(root.thread, stored.key)) is None:
                    continue
                if folder not in cursors:
                    cursors[folder] = Cursor(Place(root.thread_id, root.thread, folder))
                    cursors[folder].listing.done = True
                cursors[folder].feed([stored])
            last = objects[-1].key
            if listing.done or last > root.thread + keys.TAGS:
                break
            if folder := keys.namespace_of(root.thread, last):
                cursors[folder].listing = Listing(folder, last)
                listing = Listing(root.thread, folder + keys.END)
        return list(cursors.values())

    def _emit(self, cursors: list[Cursor]) -> Op[None]:
        heads: list[tuple[str, int, Group]] = []
        behind = list(range(len(cursors)))
        while self.left > 0:
            batch: list[Group] = []
            size = 0
            while len(batch) < (_BATCH if self.filter else min(_BATCH, self.left)) and size < _AHEAD_BYTES:
                while behind:
                    if group := (yield from cursors[number := behind.pop()].pop()):
                        heapq.heappush(heads, (names.reverse(group.checkpoint_id), number, group))
                if not heads:
                    break
                _, number, group = heapq.heappop(heads)
                behind.append(number)
                if self._in_range(group):
                    batch.append(group)
                    size += sum(part.stored.size for part in group.parts)
            if not batch:
                return
            yield from self._emit_batch(batch)

    def _in_range(self, group: Group) -> bool:
        if self.before is not None and group.checkpoint_id >= self.before:
            return False
        return group.listed if self.only is None else group.checkpoint_id == self.only and group.readable

    def _emit_batch(self, batch: list[Group]) -> Op[None]:
        objects = Objects(self.ctx, batch[0].place.thread)
        if self.filter:
            yield from objects.fetch(group.manifest for group in batch)
            batch = [group for group in batch if self._may_match(objects, group)]
        wanted = batch[: int(min(len(batch), self.left))]
        yield from objects.fetch(part for group in wanted for part in (group.manifest, *group.pending))
        yield from objects.fetch(_first_needs(objects, wanted))
        for group in batch:
            if self.left <= 0:
                return
            found = yield from reading(
                self.ctx,
                group.place,
                group.checkpoint_id,
                lambda group: load(objects.scratch(), group),
                group,
            )
            if found is not None and self._matches(found.metadata):
                self.left -= 1
                yield Emit(found)

    def _may_match(self, objects: Objects, group: Group) -> bool:
        try:
            return self._matches(metadata_of(self.ctx, group.place, objects.manifest(group)))
        except MissingObjectError:
            return True

    def _matches(self, metadata: Mapping[str, Any]) -> bool:
        return all(metadata.get(field) == value for field, value in self.filter.items())


def _first_needs(objects: Objects, groups: list[Group]) -> list[str]:
    """The bases of as many of these checkpoints as fit in the read-ahead."""
    sizes: dict[str, int] = {}
    for group in groups:
        # An error waits until the caller reaches that checkpoint.
        with suppress(TigrisError):
            links = [link for value in values_of(objects.manifest(group)) for link in value.chain]
            sizes.update((link_key(group.place, link), link.stored) for link in links)
        if sum(sizes.values()) > _AHEAD_BYTES:
            break
    return list(sizes)
