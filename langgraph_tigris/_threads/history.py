"""Listing checkpoints lazily: newest first within a thread or a user, and otherwise thread by thread."""

import heapq
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from langgraph_tigris._checkpoints import top
from langgraph_tigris._checkpoints.config import NamespaceRef, locate
from langgraph_tigris._checkpoints.cursor import Cursor, Finder
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._checkpoints.load import load, metadata_of, reading
from langgraph_tigris._checkpoints.reader import ObjectReader, link_key, values_of
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan, list_thread
from langgraph_tigris._errors import MissingObjectError, TigrisError
from langgraph_tigris._format import keys, names
from langgraph_tigris._index import lookup, stragglers
from langgraph_tigris._io.context import USER_ID, Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, Emit, Op, Stream
from langgraph_tigris._io.waves import gather
from langgraph_tigris._threads import metadata_filter

_BATCH = 32
# How much to download ahead of the caller.
_AHEAD_BYTES = 16 << 20


class History:
    def __init__(
        self, ctx: Context, config: Any, filter: Mapping[str, Any] | None, before: Any, limit: int | None
    ) -> None:
        self.ctx = ctx
        self.config = config
        self.filter = metadata_filter.checked(filter)
        self.left = float("inf") if limit is None else limit
        configurable = (config or {}).get("configurable") or {}
        self.thread_id = configurable.get("thread_id")
        self.checkpoint_ns = configurable.get("checkpoint_ns")
        self.only = str(only) if (only := configurable.get("checkpoint_id")) else None
        before_id = ((before or {}).get("configurable") or {}).get("checkpoint_id")
        self.before = str(before_id) if before_id else None
        # A checkpoint is a manifest and about one writes object.
        self.page = PAGE if self.filter else int(min(3 * self.left + 8, PAGE))
        # The namespaces whose latest checkpoint we have come to.
        self._reached: set[str] = set()

    def run(self) -> Stream[CheckpointTuple]:
        if self.left <= 0:
            return
        if self.thread_id is None:
            yield from self._across_threads()
            return
        namespace = locate(self.ctx, self.config)[0]
        yield from self.ctx.moving(namespace.thread_id, for_good=False)
        if self.checkpoint_ns is None:
            yield from self._emit((yield from self._namespaces(namespace)))
        else:
            after = keys.checkpoint(namespace.folder, self.before) + keys.END if self.before else ""
            cursor = Cursor.open(namespace, self.page, "" if self.only else after, self.only, ctx=self.ctx)
            yield from self._emit([cursor])

    def _across_threads(self) -> Stream[CheckpointTuple]:
        # Only user_id is sure to be in the index. Release 0.2 could lose the entry of a run_id, and a field of
        # index_fields may have been named after some threads were saved.
        if texts := metadata_filter.index_texts(self.filter.get(USER_ID)):
            tags = [lookup.tag_for(self.ctx, USER_ID, text) for text in texts]
            tags += [tag.as_guest() for tag in tags]
            indexed = yield from gather(lookup.indexed_threads(self.ctx, tag) for tag in tags)
            listings = yield from gather(list_thread(self.ctx, each) for each in sorted(set().union(*indexed)))
            yield from self._emit([cursor for listing in listings for cursor in self._cursors(listing)])
            return
        scan = ThreadScan(self.ctx)
        while self.left > 0 and (listing := (yield from scan.next())):
            yield from self._emit(self._cursors(listing))

    def _cursors(self, listing: ThreadListing) -> list[Cursor]:
        named = self.checkpoint_ns is not None and keys.namespace(listing.thread, self.checkpoint_ns)
        return [Cursor(each) for folder, each in listing.namespaces.items() if named in (False, folder)]

    def _namespaces(self, root: NamespaceRef) -> Op[list[Cursor]]:
        """A cursor on each namespace of the thread. A long namespace is skipped over, not read to its end."""
        listings: dict[str, NamespaceListing] = {}
        unfinished: dict[str, Pager] = {}
        pager, fences = Pager(root.thread, limit=self.page), Fences()
        while objects := (yield from pager.next()):
            fences.add(objects)
            fences.listed_at = fences.listed_at or pager.now
            if listings and top.may_be_of_a_draft(fences, objects):
                yield from top.catch_up(root, fences)
            for meta in objects:
                if (folder := keys.namespace_of(root.thread, meta.key)) is None:
                    continue
                if folder not in listings:
                    listings[folder] = NamespaceListing(NamespaceRef(root.thread_id, root.thread, folder), fences)
                listings[folder].add([meta])
            last = objects[-1].key
            if pager.done or last > root.thread + keys.TAGS:
                break
            if folder := keys.namespace_of(root.thread, last):
                unfinished[folder] = Pager(folder, last)
                pager = Pager(root.thread, folder + keys.END)
        return [Cursor(listing, unfinished.get(folder), ctx=self.ctx) for folder, listing in listings.items()]

    def _emit(self, cursors: list[Cursor]) -> Stream[CheckpointTuple]:
        heads: list[tuple[str, int, CheckpointObjects]] = []
        behind = list(range(len(cursors)))
        self._reached.clear()
        while self.left > 0:
            batch: list[CheckpointObjects] = []
            size = 0
            while len(batch) < (_BATCH if self.filter else min(_BATCH, self.left)) and size < _AHEAD_BYTES:
                while behind:
                    if checkpoint := (yield from cursors[number := behind.pop()].pop()):
                        heapq.heappush(heads, (names.reverse(checkpoint.checkpoint_id), number, checkpoint))
                if not heads:
                    break
                _, number, checkpoint = heapq.heappop(heads)
                behind.append(number)
                if self._in_range(checkpoint):
                    batch.append(checkpoint)
                    size += sum(part.meta.size for part in checkpoint.parts)
            if not batch:
                return
            # A reader opens the objects of one thread.
            for _, stretch in groupby(batch, lambda checkpoint: checkpoint.namespace.thread):
                if self.left > 0:
                    yield from self._emit_batch(list(stretch))

    def _in_range(self, checkpoint: CheckpointObjects) -> bool:
        if self.before is not None and checkpoint.checkpoint_id >= self.before:
            return False
        return checkpoint.listed if self.only is None else checkpoint.checkpoint_id == self.only and checkpoint.readable

    def _emit_batch(self, batch: list[CheckpointObjects]) -> Stream[CheckpointTuple]:
        reader, listed = ObjectReader(self.ctx, batch[0].namespace.thread), batch
        if self.filter:
            yield from reader.fetch(checkpoint.manifest for checkpoint in batch)
            batch = [checkpoint for checkpoint in batch if self._may_match(reader, checkpoint)]
        wanted = batch[: int(min(len(batch), self.left))]
        yield from reader.fetch(part for checkpoint in wanted for part in (checkpoint.manifest, *checkpoint.pending))
        yield from reader.fetch(_first_needs(reader, wanted))
        for checkpoint in batch:
            if self.left <= 0:
                return
            if checkpoint.namespace.folder not in self._reached:
                if (yield from stragglers.outranked(reader, checkpoint, listed)):
                    continue
                self._reached.add(checkpoint.namespace.folder)
            loaded = yield from reading(
                Finder(self.ctx, checkpoint.namespace),
                checkpoint.checkpoint_id,
                lambda checkpoint: load(reader.scratch(), checkpoint),
                checkpoint,
            )
            if loaded is not None and self._matches(loaded.metadata):
                self.left -= 1
                yield Emit(loaded)

    def _may_match(self, reader: ObjectReader, checkpoint: CheckpointObjects) -> bool:
        try:
            return self._matches(metadata_of(self.ctx, checkpoint.namespace, reader.manifest(checkpoint)))
        except MissingObjectError:
            return True

    def _matches(self, metadata: Mapping[str, Any]) -> bool:
        return metadata_filter.matches(metadata, self.filter)


def _first_needs(reader: ObjectReader, checkpoints: list[CheckpointObjects]) -> list[str]:
    """The bases of as many of these checkpoints as fit in the read-ahead."""
    sizes: dict[str, int] = {}
    for checkpoint in checkpoints:
        # An error waits until the caller reaches that checkpoint.
        with suppress(TigrisError):
            links = [link for value in values_of(reader.manifest(checkpoint)) for link in value.chain]
            sizes.update((link_key(checkpoint.namespace, link), link.stored) for link in links)
        if sum(sizes.values()) > _AHEAD_BYTES:
            break
    return list(sizes)
