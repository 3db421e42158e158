"""Migrating the threads. No checkpoint is rewritten: tombstones are settled, and each thread is entered in recent/."""

from collections.abc import Callable

from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan, list_thread
from langgraph_tigris._format import activity, keys
from langgraph_tigris._index import status
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import delete, gather, one
from langgraph_tigris._reports import UpgradeReport
from langgraph_tigris._upgrade import tombstones
from langgraph_tigris._upgrade.state import ENTERED, PrefixState
from langgraph_tigris._upgrade.tombstones import Tombstones


def migrate(
    ctx: Context, state: PrefixState, report: UpgradeReport, go_on: Callable[[], bool], enters_all: bool
) -> Op[None]:
    """`go_on` is asked after each batch. Without `enters_all`, only the threads that have a tombstone are visited."""
    stored = yield from Pager(ctx.keys.prefix + tombstones.FOLDER).rest()
    highest, scan, skips = Tombstones.of(stored).highest, ThreadScan(ctx), Skips()

    def visit(listing: ThreadListing) -> Op[None]:
        up_to = highest.get(tombstones.start_of(ctx, listing.thread_id))
        if up_to or enters_all:
            is_entered = yield from _migrate_thread(ctx, listing, up_to)
            report.threads += is_entered

    while batch := (yield from scan.batch()):
        yield from gather(skips.attempt(listing.thread_id, visit(listing)) for listing in batch)
        if not go_on():
            return
    report.skipped |= skips.reasons
    unsettled = tuple(tombstones.start_of(ctx, thread_id) for thread_id in skips.reasons)
    skips.finish()
    if enters_all and not skips.reasons:
        yield [Put(ctx.keys.prefix + ENTERED)]
        state.note_entered()
    yield from delete(meta.key for meta in stored if not meta.key.startswith(unsettled))
    state.tombstones = Tombstones.of(meta for meta in stored if meta.key.startswith(unsettled))


def _migrate_thread(ctx: Context, listing: ThreadListing, up_to: str | None) -> Op[bool]:
    if up_to:
        yield from tombstones.settle(ctx, listing, up_to)
    if (latest := listing.latest) is None:
        return False
    yield from status.enter(ctx, listing)
    if not (yield from one(Head(latest.manifest.key))):
        yield from _take_back(ctx, listing.thread_id)
    return True


def _take_back(ctx: Context, thread_id: str) -> Op[None]:
    """Say that we listed the thread, another pod erased it, and only then our entries landed. They spell out its id."""
    listing = yield from list_thread(ctx, thread_id)
    if not listing.fences.fence or listing.fences.drafts:
        return
    # The erasure's fence has ended ours. Those that still count are a new run's.
    alive = {each.key(listing.thread) for each in listing.activity}
    alive.update(keys.tag(listing.thread, tag) for tag in listing.tags)
    others = (meta.key for meta in listing.objects if meta.key not in alive)
    pointers = [key for key in others if activity.entries_of(ctx.keys, thread_id, [key])]
    yield from delete(activity.entries_of(ctx.keys, thread_id, pointers))
    yield from delete(pointers)
