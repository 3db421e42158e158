"""Expiring a thread that has been idle for too long."""

from dataclasses import dataclass

from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import activity, keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._index import status
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete, each
from langgraph_tigris._retention.prune import Removal


@dataclass
class Expiry:
    removal: Removal
    idle: float | None
    spare_interrupted: bool

    def takes(self, listing: ThreadListing) -> Op[bool]:
        """False if the thread is to stay, and the listing still holds."""
        removal = self.removal
        if not self._is_idle(listing):
            return False
        if not removal.dry_run:
            # The old side may have later turns than the copy here.
            yield from removal.ctx.moving(listing.thread_id)
        # The bucket's listing may be minutes old by now.
        if not listing.holds and not self._is_idle(listing := (yield from list_thread(removal.ctx, listing.thread_id))):
            return False
        is_interrupted = not listing.holds and (yield from self._is_interrupted(listing))
        if listing.holds or (is_interrupted and self.spare_interrupted):
            removal.report.spared += 1
            return False
        if removal.grace <= 0:
            yield from removal.delete(listing)
        elif not (yield from self._hide(listing)):
            return True
        removal.report.interrupted += is_interrupted
        return True

    def _is_idle(self, listing: ThreadListing) -> bool:
        idle = self.idle
        return (
            idle is not None and bool(listing.listed()) and (idle == 0 or listing.now - listing.last_activity >= idle)
        )

    def _is_interrupted(self, listing: ThreadListing) -> Op[bool]:
        if (latest := listing.latest) is None:
            return False
        yield from (reader := ObjectReader(self.removal.ctx, listing.thread)).fetch(latest.pending)
        try:
            stops = status.stops(reader, latest.pending)
        except UNREADABLE:
            if self.spare_interrupted:
                raise
            # A sweep needs no encryption key to expire a thread, and the count can do without one too.
            paused = (activity.INTERRUPTED, activity.checkpoint_hash(latest.checkpoint_id))
            return any((entered.status, entered.checkpoint) == paused for entered in listing.activity)
        return any(stop.status == activity.INTERRUPTED for stop in stops)

    def _hide(self, listing: ThreadListing) -> Op[bool]:
        """Hide the thread now, and leave its objects to a later sweep: a run may be resuming it this instant."""
        removal, ctx = self.removal, self.removal.ctx
        if not removal.dry_run:
            started = ctx.clock()
            markers = yield from _hide_all(listing)
            ctx.cache.drop_under(listing.thread)
            after = yield from list_thread(ctx, listing.thread_id)
            known = {meta.key for meta in listing.objects}
            written = (part for checkpoint in after.checkpoints() for part in checkpoint.manifests + checkpoint.writes)
            is_wanted = after.holds or any(part.key not in known for part in written)
            # After a long stall, another process may be freeing what the markers hide.
            if is_wanted and ctx.clock() - started < GRACE_SECONDS / 2:
                yield from delete(reversed(markers))
                return False
        removal.count_thread(listing)
        removal.report.waiting += len(listing.objects)
        return True


def _hide_all(listing: ThreadListing) -> Op[list[str]]:
    """The root first: from then on the thread reads as absent. Unlike a fence, these markers can be taken back."""
    markers = [
        keys.hidden(folder, max(part.seq for part in namespace.parts))
        for folder, namespace in listing.namespaces.items()
        if any(checkpoint.readable for checkpoint in namespace.checkpoints)
    ]
    for wave in (markers[:1], markers[1:]):
        yield from each(map(Put, wave))
    return markers
