"""Keeping a thread's idle time when its objects are stored anew, as by an import or a rekey."""

from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete


def backdate(ctx: Context, thread_id: str, saved_at: float) -> Op[None]:
    """Make all that the thread holds now count as written at this time."""
    listing = yield from list_thread(ctx, thread_id)
    if listing.last_activity > saved_at + 0.001:
        yield from date(listing, saved_at)


def date(listing: ThreadListing, saved_at: float) -> Op[list[str]]:
    """Make the listed objects count as written at this time at the latest. Gives the marker, if it needs one."""
    if not listing.listed():
        return []
    parts = (part.seq for namespace in listing.namespaces.values() for part in namespace.parts)
    key = keys.imported(listing.thread, max([*parts, *(seqs.of_key(meta.key) for meta in listing.values)]), saved_at)
    yield [Put(key)]
    yield from delete(meta.key for meta in listing.imports.values() if meta.key != key)
    return [key]
