"""Which checkpoints a prune keeps, and which outlast the deletion of some runs."""

from langgraph_tigris._checkpoints.lineage import Lineage
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._format import keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.requests import Op

# The field and digest of each run's tags.
Runs = set[tuple[str, str]]


def newest(lineage: Lineage, listing: ThreadListing, count: int, grace: float) -> Op[set[CheckpointObjects]]:
    """The newest of each namespace, less the subgraph calls of checkpoints that go."""
    listed = listing.listed()
    wanted = {checkpoint for checkpoints in listed.values() for checkpoint in checkpoints[:count]}
    manifests = yield from lineage.manifests(wanted)

    def outlived(checkpoint: CheckpointObjects, folder: str, parent_id: str) -> bool:
        if parent := lineage.checkpoint(folder, parent_id):
            return parent not in wanted
        # The calling checkpoint is absent: it was freed, or its PUT is still under way, since a subgraph can
        # save first. Only when a later one exists, and the call is old, is it surely the former.
        overtaken = folder in listed and listed[folder][0].checkpoint_id > parent_id
        return overtaken and listing.older(listed[checkpoint.namespace.folder][0].manifest.meta, grace)

    for checkpoint in _outermost_first(manifests):
        if any(outlived(checkpoint, *parent) for parent in _callers(listing, manifests[checkpoint])):
            wanted.remove(checkpoint)
    return wanted


def other_runs(lineage: Lineage, listing: ThreadListing, runs: Runs, indexed: list[Tag]) -> Op[set[CheckpointObjects]]:
    """The checkpoints of all other runs, and those that a subgraph which they paused in still hangs on."""
    listed = listing.listed()
    manifests = yield from _since_runs(lineage, listing, runs, indexed)
    doomed = {checkpoint for checkpoint, manifest in manifests.items() if _is_of(runs, manifest)}

    def callers(checkpoint: CheckpointObjects) -> set[CheckpointObjects]:
        return {parent for at in _callers(listing, manifests[checkpoint]) if (parent := lineage.checkpoint(*at))}

    latest = {checkpoints[0] for checkpoints in listed.values()}
    ends = latest & manifests.keys()
    # Say that run 1 paused in a subgraph, and run 2 resumed it and paused again. The root's checkpoint is run 1's,
    # but run 2 cannot go on without it. Such a checkpoint stays, with the other subgraphs that it is paused in.
    open_steps = {
        parent for checkpoint in ends - doomed if callers(checkpoint) <= latest for parent in callers(checkpoint)
    }
    paused = {checkpoint for checkpoint in ends if callers(checkpoint) & open_steps & doomed}
    doomed -= open_steps | paused
    for checkpoint in _outermost_first(manifests):
        if callers(checkpoint) & doomed:
            doomed.add(checkpoint)
    return {checkpoint for checkpoints in listed.values() for checkpoint in checkpoints} - doomed


def _since_runs(
    lineage: Lineage, listing: ThreadListing, runs: Runs, indexed: list[Tag]
) -> Op[dict[CheckpointObjects, Manifest]]:
    """The manifests of the runs, and all later ones: a listing cannot tell which of those carry on from them."""
    listed = [checkpoint for checkpoint in listing.checkpoints() if checkpoint.listed]
    # A tag has the seq of the first manifest that holds it.
    first = min(tag.seq for tag in [*indexed, *listing.tags] if tag[:2] in runs)
    manifests: dict[CheckpointObjects, Manifest] = {}
    unread = [checkpoint for checkpoint in listed if checkpoint.manifest.seq >= first]
    while unread:
        manifests |= yield from lineage.manifests(unread)
        doomed = {checkpoint: manifest for checkpoint, manifest in manifests.items() if _is_of(runs, manifest)}
        # A crash can store a checkpoint without its tag, so the run may have begun with a parent or a caller.
        before = [
            lineage.checkpoint(*at)
            for checkpoint, manifest in doomed.items()
            for at in [(checkpoint.namespace.folder, manifest.parent_id or ""), *_callers(listing, manifest)]
        ]
        # A subgraph can save before the checkpoint that calls it, but its ids are later.
        lowest = min((checkpoint.checkpoint_id for checkpoint in doomed), default=None)
        after = [checkpoint for checkpoint in listed if lowest is not None and checkpoint.checkpoint_id > lowest]
        unread = [c for c in [*before, *after] if c and c.listed and c not in manifests]
    return manifests


def _is_of(runs: Runs, manifest: Manifest) -> bool:
    return any(tag and tag[:2] in runs for tag in map(Tag.parse, manifest.tags))


def _callers(listing: ThreadListing, manifest: Manifest) -> list[tuple[str, str]]:
    """The folder and id of each checkpoint that a subgraph call runs under."""
    parents = manifest.parents.items() if manifest.is_call else ()
    return [(keys.namespace(listing.thread, ns), at) for ns, at in parents if ns != manifest.checkpoint_ns]


def _outermost_first(manifests: dict[CheckpointObjects, Manifest]) -> list[CheckpointObjects]:
    return sorted(manifests, key=lambda checkpoint: manifests[checkpoint].checkpoint_ns.count("|"))
