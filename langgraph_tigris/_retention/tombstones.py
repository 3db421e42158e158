"""A sweep's last word on a deleted thread: tidy up what a run saved beside the delete, then free the tombstone."""

from dataclasses import dataclass, field
from typing import Self

from langgraph_tigris._checkpoints.lineage import Lineage
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._checkpoints.tombstones import builds_on_deleted
from langgraph_tigris._errors import MissingObjectError
from langgraph_tigris._format import keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import status
from langgraph_tigris._io.context import RUN_ID
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete, each
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._threads.delete import cut_off


@dataclass
class OldTombstones:
    """The tombstones past the grace period. Any put that was under way beside their deletes has landed."""

    removal: Removal
    # By the start that a thread's tombstones share.
    by_thread: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def listed(cls, removal: Removal) -> Op[Self]:
        old, pager = cls(removal), Pager(removal.ctx.keys.deleted)
        for meta in (yield from pager.rest()):
            if removal.grace <= 0 or pager.now - meta.modified >= removal.grace:
                old.by_thread.setdefault(meta.key.removesuffix(keys.seq_of(meta.key) or ""), []).append(meta.key)
        return old

    def settle(self, listing: ThreadListing) -> Op[None]:
        """For a thread that has objects although it was deleted. It keeps its tombstones while it needs them."""
        ctx = self.removal.ctx
        if not (tombstones := self.by_thread.pop(start := ctx.keys.tombstones(listing.thread_id), None)):
            return
        up_to, lineage = max(tombstones).removeprefix(start), Lineage(ObjectReader(ctx, listing.thread), listing)
        try:
            manifests = yield from lineage.manifests(each for each in listing.checkpoints() if each.manifests)
            lacking = yield from cut_off(lineage.reader, listing, up_to)
        except MissingObjectError:
            # Another removal is at work here.
            return
        markers = [
            checkpoint.mark(keys.RETIRED, checkpoint.manifest.seq, listing.now)
            for checkpoint in lacking
            if listing.older(checkpoint.manifest.meta, self.removal.grace)
        ]
        listing.objects += markers
        # A put sends its index entries first. The delete may have taken them, and missed the manifest that followed.
        held = {Tag.parse(tag) for checkpoint in manifests if checkpoint.listed for tag in manifests[checkpoint].tags}
        tags = sorted(tag for tag in held if tag and tag.field != RUN_ID and tag.seq <= up_to)
        index = [key for tag in tags for key in (keys.tag(listing.thread, tag), ctx.keys.entry(listing.thread_id, tag))]
        if not self.removal.dry_run:
            yield from each(map(Put, [*(marker.key for marker in markers), *index]))
            if not lacking and (yield from status.lacking(ctx, listing)):
                yield from status.enter(ctx, listing)
        if not any(builds_on_deleted(manifest, up_to) for manifest in manifests.values()):
            self.by_thread[start] = tombstones

    def free(self) -> Op[None]:
        spent = [key for tombstones in self.by_thread.values() for key in tombstones]
        self.removal.report.objects += len(spent)
        if not self.removal.dry_run:
            yield from delete(spent)
