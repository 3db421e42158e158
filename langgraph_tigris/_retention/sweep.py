"""One pass over the bucket: expire idle threads, and free what removals and crashes left behind."""

import logging
from datetime import timedelta

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._forks import copies, overlays
from langgraph_tigris._format import activity, keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index import status
from langgraph_tigris._index.spent import spent_tickets
from langgraph_tigris._io import notes
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import PAGE, Head, ObjectMeta, Op, Put
from langgraph_tigris._io.waves import delete, each, gather, one
from langgraph_tigris._locks import locks, tickets
from langgraph_tigris._reports import SweepReport
from langgraph_tigris._retention.expiry import Expiry
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._retention.versions import purge_deleted
from langgraph_tigris._threads import fencing

logger = logging.getLogger("langgraph_tigris")


class Sweep:
    def __init__(self, removal: Removal, older_than: timedelta | float | None, spare_interrupted: bool) -> None:
        idle = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        if idle is not None and not (isinstance(idle, int | float) and idle >= 0):
            raise InvalidArgumentError("older_than must be a timedelta or a number of seconds, 0 or more.")
        if not isinstance(spare_interrupted, bool):
            raise InvalidArgumentError("spare_interrupted must be True or False.")
        self.removal, self.ctx, self.expiry = removal, removal.ctx, Expiry(removal, idle, spare_interrupted)
        # The entries that the threads lead to. Hashes, since there may be millions. A collision only spares an entry.
        self._entries: set[int] = set()

    def run(self, purge_in: str | None) -> Op[SweepReport]:
        """`purge_in` is the bucket's name, if its old versions are to go too."""
        ctx, removal, scan, attempt = self.ctx, self.removal, ThreadScan(self.ctx), self.removal.skips.attempt
        served = yield from self._notes_served()
        # The threads of one page were listed together, and share their DELETE calls.
        while batch := (yield from scan.batch(objects=PAGE)):
            yield from removal.in_threads((each.thread_id, self._thread(each)) for each in batch)
        yield from attempt(ctx.keys.locks, self._tickets())
        for entries, check in ((Pager(ctx.keys.index), self._index_entry), (Pager(ctx.keys.recent), self._time_entry)):
            while page := (yield from entries.next()):
                old = [meta for meta in page if removal.grace <= 0 or entries.now - meta.modified >= removal.grace]
                yield from gather(attempt(meta.key, check(meta)) for meta in old if hash(meta.key) not in self._entries)
        removal.report.objects += yield from copies.sweep(ctx, removal.grace, removal.dry_run, removal.skips)
        removal.report.objects += (
            yield from attempt("overlays", overlays.sweep(ctx, removal.grace, removal.dry_run))
        ) or 0
        if not (removal.dry_run or removal.report.skipped):
            yield from attempt(notes.DUE, delete(served))
        if purge_in is not None:
            purge = purge_deleted(purge_in, ctx.keys.prefix, removal.grace, removal.dry_run)
            removal.report.versions = (yield from attempt("old versions", purge)) or 0
        report = removal.report
        logger.info(
            "The sweep of %r %s %d threads, freed %d objects of %d bytes, left %d to wait and skipped %d.",
            *(ctx.keys.prefix, "would have expired" if removal.dry_run else "expired", len(report.threads)),
            *(report.objects, report.bytes, report.waiting, len(report.skipped)),
        )
        return removal.finish()

    def _notes_served(self) -> Op[list[str]]:
        """The notes that ask for no more than this pass does."""
        pager, grace = Pager(notes.folder(self.ctx, notes.THREADS)), self.removal.grace
        listed = [(meta.key, notes.parse(self.ctx, notes.THREADS, meta.key)) for meta in (yield from pager.rest())]
        return [key for key, note in listed if note and (grace <= 0 or note.time + grace - GRACE_SECONDS <= pager.now)]

    def _thread(self, listing: ThreadListing) -> Op[None]:
        pointers = (meta.key for meta in listing.objects if not meta.size)
        self._entries.update(map(hash, activity.entries_of(self.ctx.keys, listing.thread_id, pointers)))
        fences, grace = listing.fences, self.removal.grace
        if fences.fence or fences.drafts:
            abandoned = [seq for seq in fences.open_drafts if _is_abandoned(listing, seq, grace)]
            listing = yield from behind_a_fence(self.removal, listing, abandoned)
        if not (yield from self.expiry.takes(listing)):
            yield from self.removal.find_garbage(listing)
            if not self.removal.dry_run and self._is_entered_amiss(listing):
                yield from status.enter(self.ctx, listing, grace=self.removal.grace)

    def _is_entered_amiss(self, listing: ThreadListing) -> bool:
        """After a crash, a run beside a delete, or a turn by a key that may not delete."""
        times = {each.seq for each in listing.activity if each.status == activity.WRITTEN}
        return len(times) != 1 or bool(status.past(listing, self.removal.grace))

    def _tickets(self) -> Op[None]:
        ctx, removal = self.ctx, self.removal
        judging = (
            removal.skips.attempt(thread_id, spent_tickets(ctx, thread_id, found, at_once=removal.grace <= 0))
            for thread_id, found in (yield from tickets.by_thread(ctx)).items()
        )
        yield from self._delete([key for spent in (yield from gather(judging)) for key in spent or ()])
        yield from self._delete((yield from locks.abandoned(ctx.keys.moving)))

    def _index_entry(self, meta: ObjectMeta) -> Op[None]:
        """An entry whose tag was lost in a crash: nothing else would ever delete it."""
        if entry := self.ctx.keys.parse_entry(meta.key):
            thread = self.ctx.keys.thread(entry[0])
            if (yield from one(Head(tag := keys.tag(thread, entry[1])))):
                return
            if (yield from exists(thread)):
                yield from each([] if self.removal.dry_run else [Put(tag)])
                return
        if entry or keys.is_temporary(meta.key):
            yield from self._delete([meta.key])

    def _time_entry(self, meta: ObjectMeta) -> Op[None]:
        if entry := activity.parse_entry(self.ctx.keys, meta.key):
            top = yield from list_top(NamespaceRef.of(self.ctx, entry.thread_id, ""))
            if any(meta.key in each.entries(self.ctx.keys, entry.thread_id) for each in top.activity):
                return
        if entry or keys.is_temporary(meta.key):
            yield from self._delete([meta.key])

    def _delete(self, spent: list[str]) -> Op[None]:
        self.removal.report.objects += len(spent)
        yield from delete([] if self.removal.dry_run else spent)


def _is_abandoned(listing: ThreadListing, draft: Seq, grace: float) -> bool:
    """Its writer gives up once it has sent nothing for half the grace period."""
    return all(listing.older(meta, grace) for meta in (listing.fences.drafts[draft], *listing.objects_of(draft)))


def behind_a_fence(removal: Removal, listing: ThreadListing, abandoned: list[Seq]) -> Op[ThreadListing]:
    """What a fence has ended goes at once. The fence itself goes once nothing else is left, and it is old."""
    ctx, fences = removal.ctx, listing.fences
    ended = fencing.ended(ctx, listing, abandoned)
    if not removal.dry_run and (yield from fencing.clear(ctx, listing, abandoned)) is None:
        return listing
    removal.count(ended)
    left = set(listing.objects).difference(ended)
    markers = list(fences.markers.values())
    is_empty = not left and len(abandoned) == len(fences.open_drafts)
    if is_empty and all(listing.older(meta, removal.grace) for meta in markers):
        removal.count(markers)
        yield from () if removal.dry_run else fencing.lift(listing)
    return ThreadListing(ctx, listing.thread_id, sorted({*left, *markers, *fences.drafts.values()}), listing.now)
