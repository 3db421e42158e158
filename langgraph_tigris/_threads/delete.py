"""Deleting a thread at once, and finding what a run saved on top of it meanwhile."""

from langgraph_tigris._checkpoints import delta_channel, tombstones
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, needs, values_of
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import ConflictError, MissingObjectError
from langgraph_tigris._forks.pins import is_rekeying
from langgraph_tigris._format import activity, keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put, Settle
from langgraph_tigris._io.waves import delete, each
from langgraph_tigris._threads import fences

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


def delete_thread(ctx: Context, thread_id: str, fence: bool = False) -> Op[int]:
    """Gives the number of objects that went. Lists again until nothing is left, since a run may be saving."""
    count = 0
    yield [Settle()]
    if ctx.fallback:
        yield from ctx.fallback.close(ctx, thread_id)
    ours = (yield from fences.put_up(ctx, (yield from list_thread(ctx, thread_id)))) if fence else ""
    for _ in range(_ROUNDS):
        listing = yield from list_thread(ctx, thread_id)
        ctx.cache.drop_under(listing.thread)
        if ours and listing.lives.fence > ours:
            # A restore's fence has outranked ours, so a run may have read the thread since. Only once, or two deletes
            # could go on outranking each other.
            yield from fences.put_up(ctx, listing)
            ours = ""
        if not listing.objects:
            return count
        markers = yield from hide(listing)
        if highest := max(activity.seq_of(ctx.keys, meta.key) or "" for meta in listing.objects):
            yield [Put(ctx.keys.tombstones(thread_id) + highest)]
        checkpoints = list(listing.checkpoints())
        # A rekey that listed before our tombstone may write back what we take. Behind a fence, no one can read that.
        # A run that started after our last fence is not behind it, so its checkpoints need another.
        is_behind_a_fence = fence and not any(checkpoint.manifests for checkpoint in checkpoints)
        if not is_behind_a_fence and (yield from is_rekeying(ctx.keys.prefix)):
            fence, ours = True, (yield from fences.put_up(ctx, listing))
        # A put checks only the oldest value and manifest that it needs. The sooner those go, the sooner a run that
        # carries on notices, and stores its next checkpoint whole.
        values = [meta.key for meta in listing.values]
        manifests = [
            p.key for checkpoint in sorted(checkpoints, key=lambda c: c.checkpoint_id) for p in checkpoint.manifests
        ]
        markers += [p.key for checkpoint in checkpoints for p in checkpoint.markers]
        markers += [p.key for namespace in listing.namespaces.values() for p in namespace.hidden]
        # Should we crash, the next call finds the index entries through the tags and the activity, and the markers
        # must still hide what is left. So those go last.
        entries = {meta.key: activity.entries_of(ctx.keys, thread_id, [meta.key]) for meta in listing.objects}
        last = [key for key in entries if entries[key]] + markers
        rest = {meta.key for meta in listing.objects}.difference(values, manifests, last)
        indexed = sorted(set().union(*entries.values()))
        for stage in (values, manifests, sorted(rest) + indexed, dict.fromkeys(last)):
            yield from delete(stage)
        count += len(listing.objects) + len(indexed)
    raise ConflictError(f"Thread {thread_id!r} is written to as fast as it is deleted. Stop its run first.")


def cut_off(reader: ObjectReader, listing: ThreadListing, up_to: str) -> Op[list[CheckpointObjects]]:
    """The checkpoints that the listing shows as readable, though a delete has taken something that they need."""
    readable = [checkpoint for checkpoint in listing.checkpoints() if checkpoint.readable and up_to]
    yield from reader.fetch(checkpoint.manifest for checkpoint in readable)
    present, lacking = {meta.key for meta in listing.objects}, []
    for checkpoint in readable:
        if not tombstones.builds_on_deleted(manifest := reader.manifest(checkpoint), up_to):
            continue
        try:
            if checkpoint.listed:
                yield from delta_channel.check(reader, checkpoint)
            if not present.issuperset(needs(checkpoint.namespace, values_of(manifest))):
                lacking.append(checkpoint)
        except MissingObjectError:
            lacking.append(checkpoint)
    return lacking


def list_undeleted(ctx: Context, thread_id: str) -> Op[ThreadListing]:
    return (yield from without_cut_off(ctx, (yield from list_thread(ctx, thread_id))))


def without_cut_off(ctx: Context, listing: ThreadListing) -> Op[ThreadListing]:
    """Make the checkpoints that a delete has cut off show as retired in this listing."""
    up_to = yield from tombstones.deleted_up_to(ctx, listing.thread_id)
    for checkpoint in (yield from cut_off(ObjectReader(ctx, listing.thread), listing, up_to)):
        checkpoint.mark(keys.RETIRED, checkpoint.manifest.seq, listing.now)
    return listing
