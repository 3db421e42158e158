"""One pass over the bucket: expire idle threads, and free what removals and crashes left behind."""

from datetime import timedelta

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._forks import copies
from langgraph_tigris._format import keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import PAGE, Head, ObjectMeta, Op, Put
from langgraph_tigris._io.waves import delete, each, gather, one
from langgraph_tigris._reports import SweepReport
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._retention.tombstones import OldTombstones
from langgraph_tigris._retention.versions import purge_deleted
from langgraph_tigris._threads.delete import hide
from langgraph_tigris._threads.listing import ThreadListing, ThreadScan, list_thread


def sweep(removal: Removal, older_than: timedelta | float | None, purge_in: str | None = None) -> Op[SweepReport]:
    """`purge_in` is the bucket's name, if its old versions are to go too."""
    idle = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if idle is not None and not (isinstance(idle, int | float) and idle >= 0):
        raise InvalidArgumentError("older_than must be a timedelta or a number of seconds, 0 or more.")
    ctx, scan, attempt = removal.ctx, ThreadScan(removal.ctx), removal.skips.attempt
    # Hashes, since a large bucket has millions. A collision only spares an entry.
    tagged: set[int] = set()
    tombstones = yield from OldTombstones.listed(removal)
    # The threads of one page were listed together, and share their DELETE calls.
    while batch := (yield from scan.batch(objects=PAGE)):
        tagged.update(hash(meta.key) for listing in batch for meta in listing.tags.values())
        yield from gather(attempt(each.thread_id, tombstones.settle(each)) for each in batch)
        yield from removal.in_threads((each.thread_id, _sweep_thread(removal, each, idle)) for each in batch)
    yield from attempt(ctx.keys.deleted, tombstones.free())
    entries = Pager(ctx.keys.index)
    while page := (yield from entries.next()):
        old = [meta for meta in page if removal.grace <= 0 or entries.now - meta.modified >= removal.grace]
        yield from gather(attempt(meta.key, _sweep_entry(removal, meta, tagged)) for meta in old)
    removal.report.objects += yield from copies.sweep(ctx, removal.grace, removal.dry_run, removal.skips)
    if purge_in is not None:
        purge = purge_deleted(purge_in, ctx.keys.prefix, removal.grace, removal.dry_run)
        removal.report.versions = (yield from attempt("old versions", purge)) or 0
    return removal.finish()


def _sweep_thread(removal: Removal, listing: ThreadListing, idle: float | None) -> Op[None]:
    def is_idle(seen: ThreadListing) -> bool:
        return idle is not None and bool(seen.listed()) and (idle == 0 or seen.now - seen.last_activity >= idle)

    # The bucket's listing may be minutes old by now.
    if is_idle(listing) and is_idle(listing := (yield from list_thread(removal.ctx, listing.thread_id))):
        yield from removal.delete(listing) if removal.grace <= 0 else _expire(removal, listing)
    else:
        yield from removal.find_garbage(listing)


def _expire(removal: Removal, listing: ThreadListing) -> Op[None]:
    """Hide the thread now, and leave its objects to a later sweep: a run may be resuming it this instant."""
    if not removal.dry_run:
        started = removal.ctx.clock()
        markers = yield from hide(listing)
        removal.ctx.cache.drop_under(listing.thread)
        after = yield from list_thread(removal.ctx, listing.thread_id)
        known = {meta.key for meta in listing.objects}
        resumed = any(
            part.key not in known
            for checkpoint in after.checkpoints()
            for part in checkpoint.manifests + checkpoint.writes
        )
        # After a long stall, another process may be freeing what the markers hide.
        if resumed and removal.ctx.clock() - started < GRACE_SECONDS / 2:
            yield from delete(reversed(markers))
            return
    removal.count_thread(listing)
    removal.report.waiting += len(listing.objects)


def _sweep_entry(removal: Removal, meta: ObjectMeta, tagged: set[int]) -> Op[None]:
    """An entry whose tag was lost in a crash: nothing else would ever delete it."""
    ctx = removal.ctx
    if entry := ctx.keys.parse_entry(meta.key):
        thread = ctx.keys.thread(entry[0])
        tag = keys.tag(thread, entry[1])
        if hash(tag) in tagged or (yield from one(Head(tag))):
            return
        if (yield from exists(thread)):
            yield from each([] if removal.dry_run else [Put(tag)])
            return
    elif not keys.is_temporary(meta.key):
        return
    removal.report.objects += 1
    yield from delete([] if removal.dry_run else [meta.key])
