"""Deleting a thread at once."""

from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete, each
from langgraph_tigris._threads.listing import Survey, survey

_ROUNDS = 50


def hide(found: Survey) -> Op[list[str]]:
    """Hide all that the survey saw, the root first: from then on the thread reads as absent."""
    markers = [
        keys.hidden(folder, max(part.seq for group in cursor.groups for part in group.parts))
        for folder, cursor in found.cursors.items()
        if any(group.readable for group in cursor.groups)
    ]
    for wave in (markers[:1], markers[1:]):
        yield from each(map(Put, wave))
    return markers


def delete_thread(ctx: Context, thread_id: str) -> Op[int]:
    """Gives the number of objects that went. Lists again until nothing is left, since a run may be saving."""
    count = 0
    for _ in range(_ROUNDS):
        found = yield from survey(ctx, thread_id)
        ctx.memo.drop_under(found.thread)
        if not found.objects:
            return count
        markers = yield from hide(found)
        groups = list(found.groups())
        # Large values, then manifests, each oldest first: a put's witnesses rely on this order.
        values = [stored.key for stored in found.values]
        manifests = [p.key for group in sorted(groups, key=lambda g: g.checkpoint_id) for p in group.manifests]
        markers += [p.key for group in groups for p in group.markers]
        markers += [p.key for cursor in found.cursors.values() for p in cursor.hidden]
        # A tag is the only way to its entry, and a marker must outlast what it hides.
        last = [stored.key for stored in found.tags.values()] + markers
        rest = {stored.key for stored in found.objects}.difference(values, manifests, last)
        entries = [ctx.keys.entry(thread_id, tag) for tag in found.tags]
        for stage in (values, manifests, sorted(rest) + entries, dict.fromkeys(last)):
            yield from delete(stage)
        count += len(found.objects) + len(entries)
    raise ConflictError(f"Thread {thread_id!r} is written to as fast as it is deleted. Stop its run first.")
