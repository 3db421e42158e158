"""Expiring a thread that has been idle for too long."""

from contextlib import suppress
from dataclasses import dataclass

from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import UNREADABLE, LateError
from langgraph_tigris._format import activity, keys
from langgraph_tigris._format.limits import DEADLINE_SECONDS, GRACE_SECONDS
from langgraph_tigris._index import status, stragglers, verdict
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import PAGE, Delete, Op, Put
from langgraph_tigris._io.waves import batches, both, delete, each
from langgraph_tigris._locks import tickets
from langgraph_tigris._locks.tickets import Tickets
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
        if listing.holds:
            removal.report.spared += 1
            return False
        # The bucket's listing may be minutes old by now.
        ctx, thread_id = removal.ctx, listing.thread_id
        listing, found = yield from both(list_thread(ctx, thread_id), tickets.of_thread(ctx, thread_id))
        if not self._is_idle(listing):
            return False
        is_in_use = bool(listing.holds) or found.is_busy(tickets.top_of(listing))
        is_interrupted = not is_in_use and (yield from self._is_interrupted(listing, found))
        if is_in_use or (is_interrupted and self.spare_interrupted):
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

    def _is_interrupted(self, listing: ThreadListing, found: Tickets) -> Op[bool]:
        if self.spare_interrupted:
            yield from stragglers.leave_out(self.removal.ctx, listing.top)
        if (latest := listing.latest) is None:
            return False
        is_entered = verdict.is_entered_as_paused(latest)
        if not (self.spare_interrupted or latest.pending):
            return is_entered
        reader, is_cut_off = ObjectReader(self.removal.ctx, listing.thread), found.cut_off(tickets.top_of(listing))
        try:
            return (yield from verdict.read_status(reader, latest, bool(is_cut_off))) == "interrupted"
        except UNREADABLE:
            if self.spare_interrupted and latest.pending:
                raise
            # A sweep needs no encryption key to expire a thread.
            return is_entered

    def _hide(self, listing: ThreadListing) -> Op[bool]:
        """Hide the thread now, and leave its objects for later: a run may be resuming it this instant."""
        removal, ctx = self.removal, self.removal.ctx
        if not removal.dry_run:
            yield from removal.note(listing)
            markers = yield from _hide_all(listing)
            ctx.cache.drop_under(listing.thread)
            is_late = ctx.is_past(ctx.clock() + DEADLINE_SECONDS)
            after = yield from list_thread(ctx, listing.thread_id)
            known = {meta.key for meta in listing.objects}
            written = (part for checkpoint in after.checkpoints() for part in checkpoint.manifests + checkpoint.writes)
            # A newer version of the record is above our marker, and would outlast the thread.
            is_wanted = after.holds or any(part.key not in known for part in (*written, *after.record))
            # Once a marker is old, another process may be freeing what it hides. Its listed age decides, and not our
            # clock: if we froze for hours before it landed, it is new, and the thread may have been in use since.
            is_new = any(meta.key in markers[:1] and not after.older(meta, GRACE_SECONDS / 2) for meta in after.objects)
            if is_wanted and is_new:
                # Another expiry may have found the same marker and nothing new, and be taking the thread off the lists.
                yield from status.enter_anew(ctx, listing)
                with suppress(LateError):
                    for batch in batches(reversed(markers), PAGE):
                        yield [Delete(batch, is_late=is_late)]
                    return False
            yield from removal.note(listing)
            # The marker of the root may be that of another expiry, which has taken it back.
            if not is_wanted and after.latest is None:
                yield from _leave_the_lists(ctx, listing)
        removal.count_thread(listing)
        removal.report.waiting += len(listing.objects)
        return True


def _leave_the_lists(ctx: Context, listing: ThreadListing) -> Op[None]:
    """Now, or each search would read the thread until its objects are freed. The activity goes last, as ever."""
    spent = [entered.key(listing.thread) for entered in listing.activity]
    yield from delete(activity.entries_of(ctx.keys, listing.thread_id, spent))
    yield from delete(spent)


def _hide_all(listing: ThreadListing) -> Op[list[str]]:
    """The root first: from then on the thread reads as absent. Unlike a fence, these markers can be taken back."""
    markers = [
        keys.hidden(folder, max(part.seq for part in namespace.parts + namespace.record_parts))
        for folder, namespace in listing.namespaces.items()
        if any(checkpoint.readable for checkpoint in namespace.checkpoints)
    ]
    for wave in (markers[:1], markers[1:]):
        yield from each(map(Put, wave))
    return markers
