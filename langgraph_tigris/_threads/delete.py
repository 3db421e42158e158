"""Deleting a thread at once."""

from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete, each
from langgraph_tigris._threads.listing import ThreadListing, list_thread

_ROUNDS = 50


def hide(listing: ThreadListing) -> Op[list[str]]:
    """Hide all that the listing shows, the root first: from then on the thread reads as absent."""
    markers = [
        keys.hidden(folder, max(part.seq for part in namespace.parts))
        for folder, namespace in listing.namespaces.items()
        if any(checkpoint.readable for checkpoint in namespace.checkpoints)
    ]
    for wave in (markers[:1], markers[1:]):
        yield from each(map(Put, wave))
    return markers


def delete_thread(ctx: Context, thread_id: str) -> Op[int]:
    """Gives the number of objects that went. Lists again until nothing is left, since a run may be saving."""
    count = 0
    for _ in range(_ROUNDS):
        listing = yield from list_thread(ctx, thread_id)
        ctx.cache.drop_under(listing.thread)
        if not listing.objects:
            return count
        markers = yield from hide(listing)
        checkpoints = list(listing.checkpoints())
        # A put checks only the oldest value and manifest that it needs, so those must be the first to go.
        values = [meta.key for meta in listing.values]
        manifests = [
            p.key for checkpoint in sorted(checkpoints, key=lambda c: c.checkpoint_id) for p in checkpoint.manifests
        ]
        markers += [p.key for checkpoint in checkpoints for p in checkpoint.markers]
        markers += [p.key for namespace in listing.namespaces.values() for p in namespace.hidden]
        # Should we crash, the next call finds the index entries through the tags, and the markers must still
        # hide what is left. So both go last.
        last = [meta.key for meta in listing.tags.values()] + markers
        rest = {meta.key for meta in listing.objects}.difference(values, manifests, last)
        entries = [ctx.keys.entry(thread_id, tag) for tag in listing.tags]
        for stage in (values, manifests, sorted(rest) + entries, dict.fromkeys(last)):
            yield from delete(stage)
        count += len(listing.objects) + len(entries)
    raise ConflictError(f"Thread {thread_id!r} is written to as fast as it is deleted. Stop its run first.")
