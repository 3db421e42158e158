"""Deleting what is hidden or orphaned, once no put in flight can be building on it."""

from langgraph_tigris._checkpoints.listing import Group
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Op, Stored
from langgraph_tigris._io.waves import delete
from langgraph_tigris._threads.lineage import Lineage
from langgraph_tigris._threads.listing import Survey

# Well above write.DEADLINE_SECONDS.
GRACE_SECONDS = 3600.0


def in_grace(found: Survey, group: Group, grace: float) -> bool:
    """Hidden so lately that a put may still be building on it."""
    if not group.manifests or group.readable:
        return False
    return not any(found.older(marker.stored, grace) for marker in group.covers if marker.kind != keys.UNLISTED)


def garbage(lineage: Lineage, found: Survey, grace: float) -> Op[list[list[Stored]]]:
    """What may go, in stages. Deleting them in order, a crash never uncovers a hidden checkpoint."""
    groups = list(found.groups())
    hidden = [part for cursor in found.cursors.values() for part in cursor.hidden]
    markers = hidden + [part for group in groups for part in group.markers]
    waiting = [group for group in groups if in_grace(found, group, grace)]
    roots = [group for group in groups if group.readable] + waiting

    def old(stored: Stored) -> bool:
        return found.older(stored, grace)

    # Most threads have nothing that could be garbage, and their manifests need not be read.
    needed = {part.key for group in roots for part in group.manifests + group.writes}
    held: set[str] | None = None
    if not roots or any(old(stored) for stored in [*found.values, *(marker.stored for marker in markers)]):
        ancestors = yield from lineage.ancestors([group for group in groups if group.listed] + waiting)
        needed = yield from lineage.keys({*roots, *ancestors})
        held = {tag for manifest in (yield from lineage.manifests(roots)).values() for tag in manifest.tags}
    needed.update(stored.key for stored in found.objects if not old(stored))

    manifests = [part.stored for group in groups for part in group.manifests if part.key not in needed]
    contents = [part.stored for group in groups for part in group.writes] + found.values
    contents += [stored for stored in found.objects if keys.is_temporary(stored.key)]
    # A marker stays for as long as anything that it hides.
    for group in groups:
        seqs = [part.seq for part in group.manifests + group.writes if part.key in needed]
        needed.update(marker.key for marker in group.hidden + group.markers if seqs and marker.seq >= min(seqs))
    tags = [] if held is None else _spent_tags(found, held, bool(roots), grace)
    stages = (manifests, contents, tags, [marker.stored for marker in markers])
    return [[stored for stored in stage if stored.key not in needed] for stage in stages]


def _spent_tags(found: Survey, held: set[str], alive: bool, grace: float) -> list[Stored]:
    """A user stays in the state after their checkpoints are pruned, so one tag for them has to stay too."""
    root = found.cursors.get(found.root)
    expired = max((p.seq for p in (root.hidden if root else []) if found.older(p.stored, grace)), default="")
    covered = {tag[:2] for tag in found.tags if str(tag) in held}
    return [
        stored
        for tag, stored in found.tags.items()
        if str(tag) not in held and (not alive or tag.field == RUN_ID or tag[:2] in covered or tag.seq <= expired)
    ]


def free(ctx: Context, found: Survey, stages: list[list[Stored]]) -> Op[None]:
    tags = {stored.key: tag for tag, stored in found.tags.items()}
    for stage in stages:
        # A tag is the only way to its entry.
        yield from delete(ctx.keys.entry(found.thread_id, tags[stored.key]) for stored in stage if stored.key in tags)
        yield from delete(stored.key for stored in stage)
        for stored in stage:
            ctx.memo.drop(stored.key)
