"""Copying a thread, or a part of it, on the server.

The target's namespaces are hidden while their objects land, so it appears whole or not at all.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from langgraph_tigris._checkpoints import tombstones
from langgraph_tigris._checkpoints.lineage import Lineage
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import ConflictError, MissingObjectError
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._forks.pins import is_rekeying
from langgraph_tigris._format import keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import status
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Copy, Op, Put
from langgraph_tigris._io.waves import both, delete, each, gather
from langgraph_tigris._threads import fences
from langgraph_tigris._threads.delete import delete_thread, list_undeleted

_ATTEMPTS = 8


@dataclass
class Plan:
    """What the target is to hold, as keys of the source."""

    source: ThreadListing
    listed: list[CheckpointObjects]
    copies: set[str]
    markers: list[str] = field(default_factory=list)
    tags: list[Tag] = field(default_factory=list)


def whole(listing: ThreadListing) -> Op[Plan]:
    yield from ()
    return whole_plan(listing)


def whole_plan(listing: ThreadListing) -> Plan:
    """Every namespace that has a checkpoint, with the hidden objects that may be its bases."""
    listed = listing.listed()
    namespaces = [listing.namespaces[folder] for folder in listed]
    checkpoints = [checkpoint for namespace in namespaces for checkpoint in namespace.checkpoints]
    copies = {part.key for checkpoint in checkpoints for part in checkpoint.manifests + checkpoint.writes}
    markers = [part.key for namespace in namespaces for part in namespace.hidden]
    markers += [part.key for checkpoint in checkpoints for part in checkpoint.markers]
    copies.update(meta.key for meta in listing.values)
    return Plan(
        listing,
        [checkpoint for checkpoints in listed.values() for checkpoint in checkpoints],
        copies,
        markers,
        [*listing.tags],
    )


def copy_thread(ctx: Context, source_id: str, target_id: str) -> Op[None]:
    if source_id != target_id:
        yield from copy(ctx, source_id, ctx, target_id, whole)


def copy(
    ctx: Context,
    source_id: str,
    target_ctx: Context,
    target_id: str,
    make_plan: Callable[[ThreadListing], Op[Plan]],
    link: bool = False,
) -> Op[int]:
    """Gives the number of objects copied. Starts again when the source changes too much meanwhile."""
    failure: Exception | None = None
    yield from before_writing(target_ctx, THREADS)
    yield from target_ctx.moving(source_id, target_id)
    started = False
    for _ in range(_ATTEMPTS):
        try:
            source, target = yield from both(list_undeleted(ctx, source_id), list_undeleted(target_ctx, target_id))
            plan = yield from make_plan(source)
        except MissingObjectError as error:
            failure = error
            continue
        failure = None
        if not plan.listed:
            if (yield from _has_checkpoints(ctx, source_id)):
                continue
            if started and not target.listed():
                yield from delete_thread(target_ctx, target_id)
            return 0
        if _is_done(plan, target, started):
            return 0
        yield from _make_room(target_ctx, target)
        started = True
        if (yield from _transfer(ctx, plan, target_ctx, target, link)):
            return len(plan.copies)
    raise failure or ConflictError(f"Thread {source_id!r} keeps changing as it is copied. Try again.")


def _has_checkpoints(ctx: Context, thread_id: str) -> Op[bool]:
    try:
        return bool((yield from list_undeleted(ctx, thread_id)).listed())
    except MissingObjectError:
        # Something was listed and has gone since, so the caller must look again.
        return True


def _is_done(plan: Plan, target: ThreadListing, started: bool) -> bool:
    """Whether an earlier call finished. Refuses to mix two histories."""
    there = {c.manifest.key[len(target.thread) :] for checkpoints in target.listed().values() for c in checkpoints}
    wanted = {checkpoint.manifest.key[len(plan.source.thread) :] for checkpoint in plan.listed}
    if started and there <= wanted and any(not namespace.hidden for namespace in target.namespaces.values()):
        # Our last attempt stalled for an hour. A sweep took it for a crash and deleted its hiding markers, and
        # perhaps some of its objects. The target now looks finished, but may have holes.
        return False
    if there == wanted:
        return True
    # A copy uncovers the root last. So a target whose root is still hidden is a copy that crashed, not a thread.
    cut_short = target.root not in target.listed() and any(namespace.hidden for namespace in target.namespaces.values())
    if there and not cut_short:
        raise ConflictError(f"Thread {target.thread_id!r} already exists. Delete it first, or choose another id.")
    return False


def _make_room(ctx: Context, target: ThreadListing) -> Op[None]:
    """The copies keep their seqs, so they would not count behind a fence."""
    if target.objects:
        yield from delete_thread(ctx, target.thread_id)
        target = yield from list_thread(ctx, target.thread_id)
    if target.lives.fence and (yield from is_rekeying(ctx.keys.prefix)):
        raise ConflictError(
            f"rekey is at work, or was a few minutes ago, and may write back what was deleted from thread "
            f"{target.thread_id!r}. Let it finish first, or copy to another id."
        )
    yield from fences.lift(target)


def _transfer(ctx: Context, plan: Plan, target_ctx: Context, target: ThreadListing, link: bool) -> Op[bool]:
    source = plan.source

    def moved(source_keys: Iterable[str]) -> list[str]:
        return [target.thread + key[len(source.thread) :] for key in source_keys]

    guards = []
    for folder in dict.fromkeys(checkpoint.namespace.folder for checkpoint in plan.listed):
        highest = max(part.seq for part in source.namespaces[folder].parts)
        guards += moved([keys.hidden(folder, highest)])
    index = [(keys.tag(target.thread, tag), target_ctx.keys.entry(target.thread_id, tag)) for tag in plan.tags]
    yield from each(map(Put, [*guards, *moved(plan.markers), *(tag for tag, _ in index)]))
    beside = yield from _entries_and_holds(ctx, plan, target_ctx, target)
    yield from each(map(Put, [*(entry for _, entry in index), *beside]))
    copies = sorted(plan.copies)
    landed = yield from each(Copy(*pair, link) for pair in zip(copies, moved(copies), strict=True))

    # A listing is no snapshot, so check that the source still is what it showed.
    after, arrived = yield from gather([list_thread(ctx, source.thread_id), list_thread(target_ctx, target.thread_id)])
    if not _still_stands(plan, after):
        return False
    # If we stalled for an hour, a sweep may have taken this copy for a crashed one and deleted parts of it.
    present = {meta.key for meta in arrived.objects}
    if not present.issuperset([*guards, *moved(key for key, ok in zip(copies, landed, strict=True) if ok)]):
        return False
    if lost := {key for key, ok in zip(copies, landed, strict=True) if not ok}:
        # A prune freed these while we copied. That matters only if a copied checkpoint needs one.
        lineage = Lineage(ObjectReader(ctx, source.thread), source)
        try:
            needed = yield from lineage.keys([*plan.listed, *(yield from lineage.ancestors(plan.listed))])
        except MissingObjectError:
            return False
        if lost & needed:
            return False
    # The copies keep their old seqs. A tombstone from the target's earlier life would excuse the loss of any of them.
    yield from both(tombstones.lift(target_ctx, target.thread_id), delete(guards[1:]))
    yield from delete(guards[:1])
    return True


def _entries_and_holds(ctx: Context, plan: Plan, target_ctx: Context, target: ThreadListing) -> Op[list[str]]:
    """A fork keeps the thread's place in the order, and its holds. A copy is a new thread, and comes first."""
    source, latest = plan.source, plan.listed[0]
    if not latest.namespace.is_root:
        return []
    pending = [part for part in latest.pending if part.key in plan.copies]
    if source.activity and latest is source.latest and not pending:
        state = status.guessed_state(source, pending)
    else:
        state = yield from status.state_of(ctx, source, latest, pending)
    is_fork = target_ctx.keys != ctx.keys
    state = state if is_fork else state._replace(time=keys.seconds(ctx.sequencer.next()))
    empty = ThreadListing(target_ctx, target.thread_id, [], target.now)
    holds = [target.thread + meta.key[len(source.thread) :] for meta in source.holds if is_fork]
    return status.entering_for(target_ctx, empty, latest, state).keys_to_put() + holds


def _still_stands(plan: Plan, after: ThreadListing) -> bool:
    before = plan.source
    known = {meta.key for meta in before.objects}
    if any(part.key not in known for namespace in after.namespaces.values() for part in namespace.hidden):
        return False
    # While we listed the source, a run may have saved a checkpoint behind the listing's back, and a prune hidden
    # the one before. The namespace then looked empty, and the plan left it out.
    passed_over = after.listed().keys() - before.listed().keys()
    if any(
        c.manifests for folder in passed_over & before.namespaces.keys() for c in before.namespaces[folder].checkpoints
    ):
        return False
    return after.confirms(before, plan.listed)
