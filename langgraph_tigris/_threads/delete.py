"""Deleting a thread: put up a fence, and then clear what it has ended."""

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import NoSpaceError
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put, Settle
from langgraph_tigris._io.waves import both, delete
from langgraph_tigris._locks.tickets import list_tickets
from langgraph_tigris._threads import fencing


def delete_thread(ctx: Context, thread_id: str, reason: fencing.Reason = "deleted") -> Op[int]:
    """Gives the number of objects that went. A thread that has none gets its fence too, since a run may have begun."""
    yield [Settle()]
    if ctx.fallback:
        yield from ctx.fallback.close(ctx, thread_id)
    try:
        return (yield from _fence_and_clear(ctx, thread_id, reason))
    except NoSpaceError:
        # A delete is how a full disk gets room again. An empty fence takes no block, but a run's late writes still
        # count behind it, so a whole one follows.
        listing = yield from list_thread(ctx, thread_id)
        yield [Put(keys.fence(listing.thread, fencing.fresh_seq(ctx, listing)))]
        gone = yield from fencing.clear_thread(ctx, thread_id)
        return gone + (yield from _fence_and_clear(ctx, thread_id, reason))


def _fence_and_clear(ctx: Context, thread_id: str, reason: fencing.Reason) -> Op[int]:
    listing, _ = yield from both(list_thread(ctx, thread_id), _note_the_fence(ctx, thread_id, reason))
    yield from fencing.put_up(listing.thread, ours := fencing.fresh_seq(ctx, listing), reason)
    ctx.cache.drop_under(listing.thread)
    if reason != "erased":
        yield from _note_the_fence(ctx, thread_id, reason)
    listing, _ = yield from both(list_thread(ctx, thread_id), _delete_tickets(ctx, thread_id, ours))
    # 1. We list. 2. A promotion opens its draft, and makes its last check. 3. Our fence lands, below that draft.
    # 4. The promotion commits, with what it read before we erased it. So we go above it, once.
    if listing.fences.fence != ours or listing.fences.open_drafts:
        yield from fencing.put_up(listing.thread, fencing.fresh_seq(ctx, listing), reason)
    elif (gone := (yield from fencing.clear(ctx, listing))) is not None:
        return len(gone)
    return (yield from fencing.clear_thread(ctx, thread_id))


def _note_the_fence(ctx: Context, thread_id: str, reason: fencing.Reason) -> Op[None]:
    if reason == "erased":
        return notes.leave_nameless(ctx, notes.THREADS, GRACE_SECONDS)
    return notes.leave(ctx, notes.THREADS, ctx.keys.thread(thread_id))


def _delete_tickets(ctx: Context, thread_id: str, fence: Seq) -> Op[None]:
    """The fence has ended the runs that they stand for. A `lock()` block keeps its own."""
    found = yield from list_tickets(ctx.keys.tickets(thread_id))
    ours_to_take = (each for each in found.all if each.is_of_a_run or not each.is_held(found.now - each.seconds))
    ended = [each for each in ours_to_take if not seqs.is_stamped(each.seq, fence)]
    # A ticket above our fence is that of a run on a fast clock, unless a later fence has gone up.
    if any(each.seq > fence for each in ended):
        top = yield from list_top(NamespaceRef.of(ctx, thread_id, ""))
        ended = [each for each in ended if each.seq <= fence or top.fences.fence == fence]
    yield from delete(each.key for each in ended)
