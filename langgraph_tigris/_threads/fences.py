"""Fencing off the runs of a thread, and removing what they still write. `lives.py` says how a reader tells."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from langchain_core.runnables import RunnableConfig

from langgraph_tigris._checkpoints import lives
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import list_top
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import FencedError, TigrisError
from langgraph_tigris._format import activity, keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import ObjectMeta, Op, Put, Settle
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete
from langgraph_tigris._runs.put import CheckpointPut


def fresh_seq(ctx: Context, listing: ThreadListing) -> str:
    """For a fence or a draft. An object that had its last digits by chance would pass for one of its own."""
    seqs = [*(seq_of(ctx, listing, meta.key) for meta in listing.objects), listing.lives.fence, *listing.lives.drafts]
    ctx.sequencer.observe(max(seqs) or "0")
    while True:
        seq = ctx.sequencer.next()
        if not any(lives.is_stamped(other, seq) for other in seqs):
            return seq


def seq_of(ctx: Context, listing: ThreadListing, key: str) -> str:
    imported = keys.parse_imported(key[len(listing.thread) :])
    return imported[0] if imported else activity.seq_of(ctx.keys, key) or ""


def put_up(ctx: Context, listing: ThreadListing, draft: str = "") -> Op[str]:
    """From this PUT on, the thread reads as absent, or as what was written under that draft. Gives the fence's seq."""
    seqs = (activity.seq_of(ctx.keys, meta.key) or "0" for meta in listing.objects)
    ctx.sequencer.observe(max("0", listing.lives.fence, *seqs))
    seq = lives.stamped(ctx.sequencer.next(), draft) if draft else fresh_seq(ctx, listing)
    yield [Put(keys.fence(listing.thread, seq))]
    yield from delete(listing.lives.markers)
    return seq


def lift(listing: ThreadListing) -> Op[None]:
    """Only once nothing is left that it has ended. A crash may have left the marker of the draft that it took on."""
    fence, drafts = listing.lives.fence, listing.lives.drafts
    yield from delete(meta.key for seq, meta in drafts.items() if fence and lives.is_stamped(seq, fence))
    yield from delete(listing.lives.markers)
    if not listing.listed():
        # Its key shows the id of a thread that may have been erased.
        yield from purge_keys(listing.root + keys.FENCE, listing.lives.markers)


def ended(ctx: Context, listing: ThreadListing, abandoned: Collection[str] = ()) -> list[ObjectMeta]:
    """The objects of the runs that the fence has ended, and of these abandoned drafts."""
    if not ((fence := listing.lives.fence) or abandoned):
        return []
    in_use = {part.key for checkpoint in listing.checkpoints() if checkpoint.manifests for part in checkpoint.parts}
    in_use.update(part.key for namespace in listing.namespaces.values() for part in namespace.hidden)
    if listing.listed():
        in_use.update(meta.key for meta in listing.imports.values())
        in_use.update(each.key(listing.thread) for each in listing.activity)

    def has_ended(key: str) -> bool:
        seq = seq_of(ctx, listing, key)
        if key in in_use or keys.is_temporary(key) or (fence and lives.is_stamped(seq, fence)):
            return False
        draft = next((draft for draft in listing.lives.drafts if lives.is_stamped(seq, draft)), None)
        return draft in abandoned if draft else bool(fence)

    return [meta for meta in listing.objects if has_ended(meta.key)]


def clear(
    ctx: Context, listing: ThreadListing, abandoned: Collection[str] = (), more_entries: Sequence[str] = ()
) -> Op[list[ObjectMeta]]:
    """Delete what is `ended`."""
    if not (objects := ended(ctx, listing, abandoned)) and not more_entries:
        return []
    # A newer fence or a draft may have gone up as we listed. Then its objects would look ended.
    if (yield from list_top(NamespaceRef.of(ctx, listing.thread_id, ""))).lives.has_news_for(listing.lives):
        return []
    doomed = [meta.key for meta in objects]
    entries = list(dict.fromkeys([*activity.entries_of(ctx.keys, listing.thread_id, doomed), *more_entries]))
    yield from delete(entries)
    yield from delete(doomed)
    # The fence may be an erasure's, so what came after it leaves no old version. Tigris's snapshots need the others.
    since = max((meta.modified for meta in listing.lives.markers.values()), default=float("inf"))
    fence = listing.lives.fence or keys.END
    late = [
        meta.key for meta in objects if meta.modified > since or (activity.seq_of(ctx.keys, meta.key) or "") > fence
    ]
    yield from purge_keys(listing.thread, late)
    for key in {*activity.entries_of(ctx.keys, listing.thread_id, late), *more_entries}:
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
            yield from clear(put.ctx, listing, (), [key for key in put.sent if not key.startswith(listing.thread)])
        raise
