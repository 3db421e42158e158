"""Putting up a fence, and deleting what it has ended. `_checkpoints/fences.py` says how a reader tells."""

from collections.abc import Callable, Collection
from typing import Literal

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import activity, keys, seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import ObjectMeta, Op, Put
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete

# A fence's body, from which a stopped run learns what happened to its thread.
Reason = Literal["deleted", "erased", "restored", "promoted", "copied", "imported"]
_ROUNDS = 50


def fresh_seq(ctx: Context, listing: ThreadListing) -> Seq:
    """For a fence or a draft. An object that had its last digits by chance would pass for one of its own."""
    taken = [*(_seq_of(ctx, listing, meta.key) for meta in listing.objects), listing.fences.fence]
    taken += listing.fences.drafts
    ctx.sequencer.observe(max(taken))
    while True:
        seq = ctx.sequencer.next()
        if not any(seqs.is_stamped(other, seq) for other in taken):
            return seq


def _seq_of(ctx: Context, listing: ThreadListing, key: str) -> Seq:
    imported = keys.parse_imported(key[len(listing.thread) :])
    return imported[0] if imported else activity.seq_of(ctx.keys, key)


def put_up(thread: str, seq: Seq, reason: Reason, is_late: Callable[[], bool] | None = None) -> Op[None]:
    """From this PUT on, the thread is what was written under the draft of that seq, or else absent."""
    yield [Put(keys.fence(thread, seq), reason.encode(), is_late=is_late)]


def lift(listing: ThreadListing) -> Op[None]:
    """For a thread of which nothing is left. The key of its fence shows an id that may have been erased."""
    markers = [meta.key for _, meta in sorted(listing.fences.markers.items())]
    # The highest goes last. If it went first, a lower one would hide what a new run has stamped with it.
    yield from delete(markers[:-1])
    yield from delete(markers[-1:])
    yield from purge_keys(listing.root + keys.FENCE, markers)


def ended(ctx: Context, listing: ThreadListing, abandoned: Collection[Seq] = ()) -> list[ObjectMeta]:
    """The objects that the fence has ended, and those of these abandoned drafts. Never a newer run's."""
    fences = listing.fences
    staying = [draft for draft in fences.open_drafts if draft not in abandoned]

    def has_ended(meta: ObjectMeta) -> bool:
        if not (seq := _seq_of(ctx, listing, meta.key)):
            # Such as the temporary file that a crash leaves in a folder.
            return bool(fences.fence) and meta.modified <= fences.markers[fences.fence].modified
        if any(seqs.is_stamped(seq, draft) for draft in staying):
            return False
        return not fences.counts(seq, keys.MANIFEST if is_manifest(meta.key) else "")

    return list(filter(has_ended, listing.objects)) if fences.fence or abandoned else []


def is_manifest(key: str) -> bool:
    return f".{keys.MANIFEST}." in key.rpartition("/")[2]


def clear(ctx: Context, listing: ThreadListing, abandoned: Collection[Seq] = ()) -> Op[list[str] | None]:
    """Delete what is `ended`, with its index entries, and give their keys. None if the listing was out of date."""
    fences, objects = listing.fences, ended(ctx, listing, abandoned)
    spent = [meta.key for seq, meta in fences.drafts.items() if seq in abandoned or seq not in fences.open_drafts]
    spent += [meta.key for seq, meta in fences.markers.items() if seq != fences.fence]
    if not (objects or spent):
        return []
    # A newer fence or a draft may have gone up when the listing had passed the top. Its objects would look ended.
    top = yield from list_top(NamespaceRef.of(ctx, listing.thread_id, ""))
    if top.fences.has_news_for(fences):
        return None
    doomed = [meta.key for meta in objects]
    entries = activity.entries_of(ctx.keys, listing.thread_id, doomed)
    # Manifests go first, so that a reader who listed the top before the fence never meets one without its writes.
    # So do entries: after a crash, the next call finds them through the tags and the activity.
    yield from delete([*filter(is_manifest, doomed), *entries])
    yield from delete(key for key in doomed if not is_manifest(key))
    yield from delete(spent)
    yield from _purge_late_versions(ctx, listing, objects)
    for key in doomed:
        ctx.cache.drop(key)
    return [*doomed, *entries]


def _purge_late_versions(ctx: Context, listing: ThreadListing, deleted: list[ObjectMeta]) -> Op[None]:
    """The fence may be an erasure's, so what came after it leaves no old version. Snapshots need the others."""
    if (fence := listing.fences.markers.get(listing.fences.fence)) is None:
        return
    late = [
        meta.key
        for meta in deleted
        if meta.modified > fence.modified or _seq_of(ctx, listing, meta.key) > listing.fences.fence
    ]
    yield from purge_keys(listing.thread, late)
    for key in activity.entries_of(ctx.keys, listing.thread_id, late):
        yield from purge_keys(key, [key])


def clear_thread(ctx: Context, thread_id: str) -> Op[int]:
    """List the thread and clear it. Gives the number of objects that went."""
    for _ in range(_ROUNDS):
        gone = yield from clear(ctx, (yield from list_thread(ctx, thread_id)))
        if gone is not None:
            return len(gone)
    raise ConflictError(f"Thread {thread_id!r} keeps being replaced. A sweep deletes what it no longer holds.")
