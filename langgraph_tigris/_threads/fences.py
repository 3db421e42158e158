"""Fencing off the runs of a thread, and removing what they still write. `lives.py` says how a reader tells."""

from collections.abc import Sequence
from contextlib import suppress

from langchain_core.runnables import RunnableConfig

from langgraph_tigris._checkpoints import lives
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import list_top
from langgraph_tigris._checkpoints.put import CheckpointPut
from langgraph_tigris._errors import FencedError, TigrisError
from langgraph_tigris._format import activity, keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import ObjectMeta, Op, Put, Settle
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete
from langgraph_tigris._threads.listing import ThreadListing, list_thread


def put_up(ctx: Context, thread_id: str) -> Op[None]:
    """From this PUT on, the thread reads as absent."""
    listing = yield from list_thread(ctx, thread_id)
    seqs = (activity.seq_of(ctx.keys, meta.key) or "0" for meta in listing.objects)
    ctx.sequencer.observe(max("0", listing.lives.fence, *seqs))
    yield [Put(keys.fence(listing.thread, ctx.sequencer.next()))]
    yield from delete(listing.lives.markers)


def lift(listing: ThreadListing) -> Op[None]:
    """Only once nothing is left that it has ended."""
    yield from delete(listing.lives.markers)
    yield from purge_keys(listing.root + keys.FENCE, listing.lives.markers)


def ended(ctx: Context, listing: ThreadListing) -> list[ObjectMeta]:
    """The objects of the runs that the fence has ended."""
    if not (fence := listing.lives.fence):
        return []
    in_use = {part.key for checkpoint in listing.checkpoints() if checkpoint.manifests for part in checkpoint.parts}
    in_use.update(part.key for namespace in listing.namespaces.values() for part in namespace.hidden)
    if listing.listed():
        in_use.update(meta.key for meta in listing.imports.values())
        in_use.update(each.key(listing.thread) for each in listing.activity)
    seqs = {meta: activity.seq_of(ctx.keys, meta.key) or "" for meta in listing.objects if meta.key not in in_use}
    return [meta for meta, seq in seqs.items() if seq != lives.stamped(seq, fence) and not keys.is_temporary(meta.key)]


def clear(ctx: Context, listing: ThreadListing, more_entries: Sequence[str] = ()) -> Op[list[ObjectMeta]]:
    """Delete what is `ended`, and its old versions, since the fence may be an erasure's."""
    if not (objects := ended(ctx, listing)) and not more_entries:
        return []
    # A newer fence may have gone up as we listed. Then the objects of its runs would look ended.
    if (yield from list_top(NamespaceRef.of(ctx, listing.thread_id, ""))).lives.markers != listing.lives.markers:
        return []
    doomed = [meta.key for meta in objects]
    entries = list(dict.fromkeys([*activity.entries_of(ctx.keys, listing.thread_id, doomed), *more_entries]))
    yield from delete(entries)
    yield from delete(doomed)
    yield from purge_keys(listing.thread, doomed)
    for key in entries:
        yield from purge_keys(key, [key])
    for key in doomed:
        ctx.cache.drop(key)
    return objects


def minding(put: CheckpointPut) -> Op[RunnableConfig]:
    """A put that meets a fence takes away what its run has written since."""
    try:
        return (yield from put.run())
    except FencedError:
        # The next sweep removes what this fails to.
        with suppress(TigrisError):
            yield [Settle()]
            listing = yield from list_thread(put.ctx, put.namespace.thread_id)
            # The delete may have taken a tag just before its entry landed, so that no listing leads to the entry.
            yield from clear(put.ctx, listing, [key for key in put.sent if not key.startswith(listing.thread)])
        raise
