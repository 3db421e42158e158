"""Starting a thread from one checkpoint of another: which objects come with it."""

from itertools import compress
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_tigris._checkpoints.listing import Group
from langgraph_tigris._checkpoints.reader import Objects
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import RUN_ID, Context, locate
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._threads.copy import Plan, copy
from langgraph_tigris._threads.lineage import Lineage
from langgraph_tigris._threads.listing import Survey


def branch(ctx: Context, config: Any, target_id: str) -> Op[Any]:
    place, checkpoint_ns, checkpoint_id = locate(ctx, config)
    if checkpoint_ns:
        raise InvalidArgumentError("Branch from a checkpoint of the root graph. Its subgraphs come with it.")
    if target_id == place.thread_id:
        raise InvalidArgumentError("A branch needs a thread id of its own.")

    def plan(found: Survey) -> Op[Plan]:
        lineage = Lineage(Objects(ctx, found.thread), found)
        latest = found.listed().get(found.root, [None])[0]
        start = lineage.group(found.root, checkpoint_id) if checkpoint_id else latest
        if start is None or not start.readable:
            what = f"checkpoint {checkpoint_id!r}" if checkpoint_id else "checkpoint"
            raise InvalidArgumentError(f"Thread {found.thread_id!r} has no {what} to branch from.")
        return _plan(lineage, found, start, start is not latest)

    yield from copy(ctx, place.thread_id, ctx, target_id, plan)
    return {"configurable": {"thread_id": target_id}}


def _plan(lineage: Lineage, found: Survey, start: Group, is_past: bool) -> Op[Plan]:
    # What a finished step wrote stays behind, or LangGraph would skip the step and repeat its result.
    rerun = is_past and not (yield from _is_paused(lineage.objects, start))
    running, resting = yield from _subgraphs(lineage, found, start, is_past, rerun)
    listed = [*running, *resting]
    ancestors = (yield from lineage.ancestors(listed)).difference(listed)
    copies = yield from lineage.keys([*listed, *ancestors])
    if rerun:
        writes = [part for group in running for part in group.writes]
        yield from lineage.objects.fetch(writes)
        for part in writes:
            if any(write.channel != INTERRUPT for write in lineage.objects[part.key].content.writes):
                copies.remove(part.key)
    markers = []
    for group in found.groups():
        if seqs := [part.seq for part in group.manifests if part.key in copies and group not in listed]:
            kind = keys.UNLISTED if group in ancestors else keys.RETIRED
            markers.append(keys.part(group.place.folder, group.checkpoint_id, kind, seqs[-1]))
    held = {tag for manifest in (yield from lineage.manifests(listed)).values() for tag in manifest.tags}
    # Whoever was ever in the thread is in its state, so erasure must find the branch for them too.
    return Plan(found, listed, copies, markers, [t for t in found.tags if t.field != RUN_ID or str(t) in held])


def _is_paused(objects: Objects, group: Group) -> Op[bool]:
    """Whether a task was interrupted and never finished."""
    yield from objects.fetch(group.pending)
    calls = [objects[part.key].content for part in group.pending]
    finished = {call.task_id for call in calls for write in call.writes if write.idx >= 0}
    return any(write.channel == INTERRUPT for call in calls if call.task_id not in finished for write in call.writes)


def _subgraphs(
    lineage: Lineage, found: Survey, start: Group, is_past: bool, rerun: bool
) -> Op[tuple[list[Group], list[Group]]]:
    """The checkpoints of the step, `start` first, and those at which the other lasting subgraphs stood."""
    subgraphs = [groups for folder, groups in found.listed().items() if folder != found.root]
    newest = yield from lineage.manifests(groups[0] for groups in subgraphs)
    running, resting = [start], []
    for groups in sorted(subgraphs, key=lambda groups: len(newest[groups[0]].parents)):
        last = newest[groups[0]]
        called_at = last.parents.get("", "")
        if last.is_call:
            running += groups[:1] if called_at == start.checkpoint_id and not rerun else []
            continue
        went_on = called_at > start.checkpoint_id or (is_past and called_at == start.checkpoint_id)
        candidates = groups if went_on else groups[:1]
        parents = {group: manifest.parents for group, manifest in (yield from lineage.manifests(candidates)).items()}
        called = [group for group in candidates if parents[group].get("") == start.checkpoint_id]
        if called and not rerun:
            # With durability="exit" an answered interrupt still looks pending, while its subgraph has gone on.
            paused = yield from gather([_is_paused(lineage.objects, group) for group in called])
            running.append(next(compress(called, paused), called[0]))
        elif called and {group.checkpoint_id for group in running}.issuperset(parents[called[-1]].values()):
            # LangGraph resumes a lasting subgraph and ignores its input, so it must stand where the step entered it.
            running.append(called[-1])
        else:
            resting += [group for group in candidates if parents[group].get("", "") < start.checkpoint_id][:1]
    return running, resting
