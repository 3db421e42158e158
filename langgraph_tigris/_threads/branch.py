"""Starting a thread from one checkpoint of another: which objects come with it."""

from itertools import compress
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_tigris._checkpoints.config import locate
from langgraph_tigris._checkpoints.lineage import Lineage
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import keys
from langgraph_tigris._index import stragglers
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._threads.copy import copy
from langgraph_tigris._threads.transfer import Plan


def branch(ctx: Context, config: Any, target_id: str) -> Op[Any]:
    namespace, checkpoint_ns, checkpoint_id = locate(ctx, config)
    if checkpoint_ns:
        raise InvalidArgumentError("Branch from a checkpoint of the root graph. Its subgraphs come with it.")
    if target_id == namespace.thread_id:
        raise InvalidArgumentError("A branch needs a thread id of its own.")

    def plan(listing: ThreadListing) -> Op[Plan]:
        if not checkpoint_id:
            yield from stragglers.leave_out(ctx, listing.top)
        lineage = Lineage(ObjectReader(ctx, listing.thread), listing)
        latest = listing.listed().get(listing.root, [None])[0]
        start = lineage.checkpoint(listing.root, checkpoint_id) if checkpoint_id else latest
        if start is None or not start.readable:
            what = f"checkpoint {checkpoint_id!r}" if checkpoint_id else "checkpoint"
            raise InvalidArgumentError(f"Thread {listing.thread_id!r} has no {what} to branch from.")
        return (yield from _plan(lineage, listing, start, start is not latest))

    yield from copy(ctx, namespace.thread_id, ctx, target_id, plan)
    return {"configurable": {"thread_id": target_id}}


def _plan(lineage: Lineage, listing: ThreadListing, start: CheckpointObjects, is_past: bool) -> Op[Plan]:
    # What a finished step wrote stays behind, or LangGraph would skip the step and repeat its result.
    rerun = is_past and not (yield from _is_paused(lineage.reader, start))
    running, resting = yield from _subgraphs(lineage, listing, start, is_past, rerun)
    listed = [*running, *resting]
    ancestors = (yield from lineage.ancestors(listed)).difference(listed)
    copies = yield from lineage.keys([*listed, *ancestors])
    if rerun:
        writes = [part for checkpoint in running for part in checkpoint.writes]
        yield from lineage.reader.fetch(writes)
        for part in writes:
            if any(write.channel != INTERRUPT for write in lineage.reader.writes(part).writes):
                copies.remove(part.key)
    markers = []
    for checkpoint in listing.checkpoints():
        if seqs := [part.seq for part in checkpoint.manifests if part.key in copies and checkpoint not in listed]:
            kind = keys.UNLISTED if checkpoint in ancestors else keys.RETIRED
            markers.append(keys.part(checkpoint.namespace.folder, checkpoint.checkpoint_id, kind, seqs[-1]))
    held, inherited = (yield from lineage.tags(listed)), (yield from lineage.tags(ancestors))
    tags = [tag for tag in listing.tags if str(tag) in held or (tag.field != RUN_ID and str(tag) in inherited)]
    # A user who spoke in an earlier turn is still in the state, so erasing them must find the branch too. Each
    # subgraph call left a tag for them, and one is enough.
    covered = {tag[:2] for tag in tags}
    earlier = {tag[:2]: tag for tag in listing.tags if tag.field != RUN_ID and tag[:2] not in covered}
    return Plan(listing, listed, copies, markers, [*tags, *earlier.values()])


def _is_paused(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[bool]:
    """Whether a task was interrupted and never finished."""
    yield from reader.fetch(checkpoint.pending)
    calls = [reader.writes(part) for part in checkpoint.pending]
    finished = {call.task_id for call in calls for write in call.writes if write.idx >= 0}
    return any(write.channel == INTERRUPT for call in calls if call.task_id not in finished for write in call.writes)


def _subgraphs(
    lineage: Lineage, listing: ThreadListing, start: CheckpointObjects, is_past: bool, rerun: bool
) -> Op[tuple[list[CheckpointObjects], list[CheckpointObjects]]]:
    """The checkpoints of the step, `start` first, and those at which the other lasting subgraphs stood."""
    subgraphs = [checkpoints for folder, checkpoints in listing.listed().items() if folder != listing.root]
    newest = yield from lineage.manifests(checkpoints[0] for checkpoints in subgraphs)
    running, resting = [start], []
    for checkpoints in sorted(subgraphs, key=lambda checkpoints: len(newest[checkpoints[0]].parents)):
        last = newest[checkpoints[0]]
        called_at = last.parents.get("", "")
        if last.is_call:
            running += checkpoints[:1] if called_at == start.checkpoint_id and not rerun else []
            continue
        went_on = called_at > start.checkpoint_id or (is_past and called_at == start.checkpoint_id)
        candidates = checkpoints if went_on else checkpoints[:1]
        parents = {
            checkpoint: manifest.parents for checkpoint, manifest in (yield from lineage.manifests(candidates)).items()
        }
        called = [checkpoint for checkpoint in candidates if parents[checkpoint].get("") == start.checkpoint_id]
        if called and not rerun:
            # With durability="exit" an answered interrupt still looks pending, while its subgraph has gone on.
            paused = yield from gather([_is_paused(lineage.reader, checkpoint) for checkpoint in called])
            running.append(next(compress(called, paused), called[0]))
        elif called and {checkpoint.checkpoint_id for checkpoint in running}.issuperset(parents[called[-1]].values()):
            # LangGraph resumes a lasting subgraph and ignores its input, so it must stand where the step entered it.
            running.append(called[-1])
        else:
            resting += [
                checkpoint for checkpoint in candidates if parents[checkpoint].get("", "") < start.checkpoint_id
            ][:1]
    return running, resting
