"""Deleting what is hidden or orphaned, once no put in flight can be building on it."""

from collections.abc import Sequence
from typing import NamedTuple

from langgraph_tigris._checkpoints.lineage import Lineage, may_need
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._format import activity, keys, limits
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import ObjectMeta, Op
from langgraph_tigris._io.waves import delete


class Garbage(NamedTuple):
    """What one thread has to free."""

    thread_id: str
    objects: list[ObjectMeta]
    # Their keys and those of their index entries. Each stage must be gone before the next starts.
    stages: list[list[str]]

    @classmethod
    def of(cls, ctx: Context, listing: ThreadListing, stages: list[list[ObjectMeta]]) -> "Garbage":
        manifests, contents, tags, markers = ([meta.key for meta in stage] for stage in stages)
        # Entries before tags: after a crash, the next sweep can find an entry only through its tag.
        entries = activity.entries_of(ctx.keys, listing.thread_id, tags)
        objects = [meta for stage in stages for meta in stage]
        return cls(listing.thread_id, objects, [manifests, contents, entries, tags, markers])


def in_grace(listing: ThreadListing, checkpoint: CheckpointObjects, grace: float) -> bool:
    """Hidden so lately that a put may still be building on it."""
    if not checkpoint.manifests or checkpoint.readable:
        return False
    return not any(listing.older(marker.meta, grace) for marker in checkpoint.covers if marker.kind != keys.UNLISTED)


def garbage(lineage: Lineage, listing: ThreadListing, grace: float) -> Op[list[list[ObjectMeta]]]:
    """What may go, in stages. Deleting them in order, a crash never uncovers a hidden checkpoint."""
    checkpoints = list(listing.checkpoints())
    hidden = [part for namespace in listing.namespaces.values() for part in namespace.hidden]
    markers = hidden + [part for checkpoint in checkpoints for part in checkpoint.markers]
    waiting = [checkpoint for checkpoint in checkpoints if in_grace(listing, checkpoint, grace)]
    roots = [checkpoint for checkpoint in checkpoints if checkpoint.readable] + waiting

    def old(meta: ObjectMeta) -> bool:
        return listing.older(meta, grace)

    # Most threads have nothing that could be garbage, and their manifests need not be read.
    needed = {part.key for checkpoint in roots for part in checkpoint.manifests + checkpoint.writes}
    held: set[str] | None = None
    if not roots or any(old(meta) for meta in [*listing.values, *(marker.meta for marker in markers)]):
        # Any namespace may name a large value.
        heirs = roots if any(map(old, listing.values)) else may_need(roots, set(checkpoints).difference(roots))
        ancestors = yield from lineage.ancestors(heir for heir in heirs if heir.listed or not heir.readable)
        needed |= yield from lineage.keys([*heirs, *ancestors])
        held = yield from _held_tags(lineage, listing, roots)
    needed.update(meta.key for meta in listing.objects if not old(meta))

    manifests = [part.meta for checkpoint in checkpoints for part in checkpoint.manifests if part.key not in needed]
    contents = [part.meta for checkpoint in checkpoints for part in checkpoint.writes] + listing.values
    contents += [meta for meta in listing.objects if keys.is_temporary(meta.key)]
    contents += [] if roots else [*listing.imports.values(), *listing.holds, *listing.receipts]
    top = listing.top
    # A title may be set well before the first run.
    is_awaited = any(not listing.older(part.meta, limits.FIRST_RUN_SECONDS) for part in top.record)
    versions = {part.seq for part in top.record} if roots or is_awaited else set()
    contents += [part.meta for part in top.record_parts if part.seq not in versions]
    is_expired = any(old(marker.meta) for marker in top.hidden if marker.seq == top.expired)
    contents += [part.meta for part in top.expired_record if is_expired]
    if any(part.key in needed or not is_expired for part in top.expired_record):
        needed.update(marker.key for marker in top.hidden)
    # A marker stays for as long as anything that it hides.
    for checkpoint in checkpoints:
        seqs = [part.seq for part in checkpoint.manifests + checkpoint.writes if part.key in needed]
        needed.update(
            marker.key for marker in checkpoint.hidden + checkpoint.markers if seqs and marker.seq >= min(seqs)
        )
    tags = [] if held is None else _spent_tags(listing, held, bool(roots) or is_awaited, grace)
    if not roots:
        spent = {each.key(listing.thread) for each in listing.activity}
        tags += [meta for meta in listing.objects if meta.key in spent]
    stages = (manifests, contents, tags, [marker.meta for marker in markers])
    return [[meta for meta in stage if meta.key not in needed] for stage in stages]


def _held_tags(lineage: Lineage, listing: ThreadListing, roots: list[CheckpointObjects]) -> Op[set[str]]:
    """A tag has the seq of the first manifest that held it. If that one is gone, only a later one can hold it."""
    seqs = {checkpoint.manifest.seq for checkpoint in roots}
    oldest = min((tag.seq for tag in listing.tags if tag.seq not in seqs), default=keys.END)
    inherited = yield from lineage.tags(checkpoint for checkpoint in roots if checkpoint.manifest.seq >= oldest)
    return inherited | {str(tag) for tag in listing.tags if tag.seq in seqs}


def _spent_tags(listing: ThreadListing, held: set[str], alive: bool, grace: float) -> list[ObjectMeta]:
    """A user stays in the state after their checkpoints are pruned, so one tag for them has to stay too."""
    root = listing.namespaces.get(listing.root)
    expired = max((p.seq for p in (root.hidden if root else []) if listing.older(p.meta, grace)), default="")
    covered = {tag[:2] for tag in listing.tags if str(tag) in held}
    return [
        meta
        for tag, meta in listing.tags.items()
        if str(tag) not in held and (not alive or tag.field == RUN_ID or tag[:2] in covered or tag.seq <= expired)
    ]


def free(ctx: Context, threads: Sequence[Garbage]) -> Op[None]:
    """The threads go through the stages together, and so share their DELETE calls."""
    for stage in zip(*(thread.stages for thread in threads), strict=True):
        doomed = [key for of_thread in stage for key in of_thread]
        yield from delete(doomed)
        for key in doomed:
            ctx.cache.drop(key)
