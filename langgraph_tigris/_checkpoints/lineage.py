"""Which of a thread's objects a set of checkpoints needs."""

from collections.abc import Iterable

from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, needs, values_of
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.requests import Op


def may_need(checkpoints: Iterable[CheckpointObjects], bases: Iterable[CheckpointObjects]) -> list[CheckpointObjects]:
    """Those that could build on one of `bases`, or replay it. They share its namespace, and have no lower id."""
    lowest: dict[str, str] = {}
    for base in bases:
        lowest[base.namespace.folder] = min(base.checkpoint_id, lowest.get(base.namespace.folder, base.checkpoint_id))
    return [c for c in checkpoints if c.namespace.folder in lowest and c.checkpoint_id >= lowest[c.namespace.folder]]


class Lineage:
    def __init__(self, reader: ObjectReader, listing: ThreadListing) -> None:
        self.reader = reader
        self._checkpoints = {(c.namespace.folder, c.checkpoint_id): c for c in listing.checkpoints() if c.manifests}

    def checkpoint(self, folder: str, checkpoint_id: str | None) -> CheckpointObjects | None:
        return self._checkpoints.get((folder, checkpoint_id or ""))

    def manifests(self, checkpoints: Iterable[CheckpointObjects]) -> Op[dict[CheckpointObjects, Manifest]]:
        checkpoints = list(checkpoints)
        yield from self.reader.fetch(checkpoint.manifest for checkpoint in checkpoints)
        return {checkpoint: self.reader.manifest(checkpoint) for checkpoint in checkpoints}

    def tags(self, checkpoints: Iterable[CheckpointObjects]) -> Op[set[str]]:
        return {tag for manifest in (yield from self.manifests(checkpoints)).values() for tag in manifest.tags}

    def ancestors(self, checkpoints: Iterable[CheckpointObjects]) -> Op[set[CheckpointObjects]]:
        """The checkpoints whose writes or snapshots these replay for a DeltaChannel."""
        replaying = {checkpoint: m for checkpoint, m in (yield from self.manifests(checkpoints)).items() if m.anchors}
        spans: dict[str, list[str]] = {}
        for checkpoint, manifest in replaying.items():
            spans.setdefault(checkpoint.namespace.folder, []).extend(
                (min(manifest.anchors.values())[0], checkpoint.checkpoint_id)
            )
        ends = {folder: (min(ids), max(ids)) for folder, ids in spans.items()}
        yield from self.reader.fetch(
            checkpoint.manifest
            for (folder, checkpoint_id), checkpoint in self._checkpoints.items()
            if folder in ends and ends[folder][0] <= checkpoint_id <= ends[folder][1]
        )
        reached: set[tuple[CheckpointObjects, str]] = set()
        for checkpoint, manifest in replaying.items():
            for channel in manifest.anchors:
                child = manifest
                while channel in child.empty and (
                    parent := self.checkpoint(checkpoint.namespace.folder, child.parent_id)
                ):
                    if (parent, channel) in reached:
                        break
                    reached.add((parent, channel))
                    yield from self.reader.fetch([parent.manifest])
                    child = self.reader.manifest(parent)
        return {parent for parent, _ in reached}

    def keys(self, checkpoints: Iterable[CheckpointObjects]) -> Op[set[str]]:
        """The manifests and writes of these checkpoints, and the objects that hold their values."""
        checkpoints = list(checkpoints)
        # A repeated put leaves an earlier manifest, which another process may still be building on.
        yield from self.reader.fetch(part for checkpoint in checkpoints for part in checkpoint.manifests)
        needed = {part.key for checkpoint in checkpoints for part in checkpoint.manifests + checkpoint.writes}
        for checkpoint in checkpoints:
            for part in checkpoint.manifests:
                needed.update(needs(checkpoint.namespace, values_of(self.reader[part.key].content)))
        return needed
