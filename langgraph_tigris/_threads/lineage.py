"""Which of a thread's objects a set of checkpoints needs."""

from collections.abc import Iterable

from langgraph_tigris._checkpoints.listing import Group
from langgraph_tigris._checkpoints.reader import Objects, needs, values_of
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.requests import Op
from langgraph_tigris._threads.listing import Survey


class Lineage:
    def __init__(self, objects: Objects, found: Survey) -> None:
        self.objects = objects
        self._groups = {(g.place.folder, g.checkpoint_id): g for g in found.groups() if g.manifests}

    def group(self, folder: str, checkpoint_id: str | None) -> Group | None:
        return self._groups.get((folder, checkpoint_id or ""))

    def manifests(self, groups: Iterable[Group]) -> Op[dict[Group, Manifest]]:
        groups = list(groups)
        yield from self.objects.fetch(group.manifest for group in groups)
        return {group: self.objects.manifest(group) for group in groups}

    def ancestors(self, groups: Iterable[Group]) -> Op[set[Group]]:
        """The checkpoints whose writes or snapshots these replay for a DeltaChannel."""
        replaying = {group: m for group, m in (yield from self.manifests(groups)).items() if m.anchors}
        spans: dict[str, list[str]] = {}
        for group, manifest in replaying.items():
            spans.setdefault(group.place.folder, []).extend((min(manifest.anchors.values())[0], group.checkpoint_id))
        ends = {folder: (min(ids), max(ids)) for folder, ids in spans.items()}
        yield from self.objects.fetch(
            group.manifest
            for (folder, checkpoint_id), group in self._groups.items()
            if folder in ends and ends[folder][0] <= checkpoint_id <= ends[folder][1]
        )
        reached: set[tuple[Group, str]] = set()
        for group, manifest in replaying.items():
            for channel in manifest.anchors:
                child = manifest
                while channel in child.empty and (parent := self.group(group.place.folder, child.parent_id)):
                    if (parent, channel) in reached:
                        break
                    reached.add((parent, channel))
                    yield from self.objects.fetch([parent.manifest])
                    child = self.objects.manifest(parent)
        return {parent for parent, _ in reached}

    def keys(self, groups: Iterable[Group]) -> Op[set[str]]:
        """The manifests and writes of these checkpoints, and the objects that hold their values."""
        groups = list(groups)
        # A repeated put leaves an earlier manifest, which another process may still be building on.
        yield from self.objects.fetch(part for group in groups for part in group.manifests)
        needed = {part.key for group in groups for part in group.manifests + group.writes}
        for group in groups:
            for part in group.manifests:
                needed.update(needs(group.place, values_of(self.objects[part.key].content)))
        return needed
