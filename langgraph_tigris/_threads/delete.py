"""Deleting a thread: put up a fence, and then clear what it has ended."""

from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Settle
from langgraph_tigris._threads import fencing


def delete_thread(ctx: Context, thread_id: str, reason: fencing.Reason = "deleted") -> Op[int]:
    """Gives the number of objects that went. A thread that has none gets its fence too, since a run may have begun."""
    yield [Settle()]
    if ctx.fallback:
        yield from ctx.fallback.close(ctx, thread_id)
    listing = yield from list_thread(ctx, thread_id)
    yield from fencing.put_up(listing.thread, fencing.fresh_seq(ctx, listing), reason)
    ctx.cache.drop_under(listing.thread)
    return (yield from fencing.clear_thread(ctx, thread_id))
