"""What a listing says of a namespace: its checkpoints, their objects, and which of them are hidden."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._format import activity, keys, seqs, thread_record
from langgraph_tigris._format.activity import Activity
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.requests import ObjectMeta


class CheckpointPart(NamedTuple):
    """One listed object of a checkpoint: a marker, a writes object or a manifest."""

    kind: str
    seq: Seq
    meta: ObjectMeta

    @property
    def key(self) -> str:
        return self.meta.key


@dataclass(eq=False)
class CheckpointObjects:
    """The objects of one checkpoint id, each kind in `seq` order."""

    listing: "NamespaceListing" = field(repr=False)
    checkpoint_id: str
    markers: list[CheckpointPart] = field(default_factory=list)
    writes: list[CheckpointPart] = field(default_factory=list)
    manifests: list[CheckpointPart] = field(default_factory=list)

    @property
    def namespace(self) -> NamespaceRef:
        return self.listing.namespace

    @property
    def hidden(self) -> list[CheckpointPart]:
        """The markers of the whole namespace."""
        return self.listing.hidden

    @property
    def manifest(self) -> CheckpointPart:
        return self.manifests[-1]

    @property
    def parts(self) -> list[CheckpointPart]:
        return self.markers + self.writes + self.manifests

    def marker(self, kind: str) -> str:
        """The key of a marker that covers all that the checkpoint has now."""
        return keys.part(self.namespace.folder, self.checkpoint_id, kind, max(part.seq for part in self.parts))

    def mark(self, kind: str, seq: Seq, now: float) -> ObjectMeta:
        """Note a marker in this listing, whether or not it is stored."""
        meta = ObjectMeta(keys.part(self.namespace.folder, self.checkpoint_id, kind, seq), 0, "", now)
        self.markers.append(CheckpointPart(kind, seq, meta))
        return meta

    @property
    def covers(self) -> list[CheckpointPart]:
        """The markers that apply to the checkpoint."""
        return [marker for marker in self.hidden + self.markers if marker.seq >= self.manifest.seq]

    @property
    def listed(self) -> bool:
        return bool(self.manifests) and not self.covers

    @property
    def readable(self) -> bool:
        return bool(self.manifests) and all(marker.kind == keys.UNLISTED for marker in self.covers)

    @property
    def pending(self) -> list[CheckpointPart]:
        """The writes, less those of an earlier checkpoint of this id that was removed."""
        earlier = [m.seq for m in self.markers if m.kind == keys.RETIRED and m.seq < self.manifest.seq]
        floor = max(earlier, default="")
        return [part for part in self.writes if part.seq > floor]


@dataclass
class NamespaceListing:
    """A namespace's checkpoints, newest first, as far as it has been listed. What a fence has ended is left out."""

    namespace: NamespaceRef
    # Shared among a thread's namespaces. The root's listing fills it.
    fences: Fences = field(default_factory=Fences)
    activity: list[Activity] = field(default_factory=list)
    hidden: list[CheckpointPart] = field(default_factory=list)
    checkpoints: list[CheckpointObjects] = field(default_factory=list)
    # The objects of the thread's record, those that an expiry has hidden, and the record's indexed values.
    record_parts: list[CheckpointPart] = field(default_factory=list)
    expired_record: list[CheckpointPart] = field(default_factory=list)
    record_values: set[str] = field(default_factory=set)

    def add(self, objects: Iterable[ObjectMeta]) -> None:
        """Take in the next objects, in key order."""
        for meta in objects:
            if (name := keys.parse_name(segment := meta.key[len(self.namespace.folder) :])) is None:
                if (written := activity.parse(segment)) and self.fences.counts(written.seq):
                    self.activity.append(written)
                elif (of_record := thread_record.parse(segment)) and self.fences.counts(of_record.seq):
                    self._add_to_the_record(of_record, meta)
                continue
            if name.kind in (keys.DRAFT, keys.FENCE):
                self.fences.add([meta])
                continue
            if not self.fences.counts(name.seq, name.kind):
                continue
            part = CheckpointPart(name.kind, name.seq, meta)
            if name.kind == keys.HIDDEN:
                self.hidden.append(part)
                continue
            if not self.checkpoints or self.checkpoints[-1].checkpoint_id != name.checkpoint_id:
                self.checkpoints.append(CheckpointObjects(self, name.checkpoint_id))
            last = self.checkpoints[-1]
            {keys.MANIFEST: last.manifests, keys.WRITES: last.writes}.get(name.kind, last.markers).append(part)

    def _add_to_the_record(self, name: thread_record.Name, meta: ObjectMeta) -> None:
        part = CheckpointPart(name.kind, name.seq, meta)
        if name.seq <= self.expired:
            self.expired_record.append(part)
        else:
            self.record_parts.append(part)
            self.record_values.update(name.values)

    @property
    def expired(self) -> Seq:
        return max((part.seq for part in self.hidden), default=seqs.NONE)

    @property
    def record(self) -> list[CheckpointPart]:
        """The versions of the thread's record, oldest first."""
        return [part for part in self.record_parts if part.kind == thread_record.VERSION]

    @property
    def latest(self) -> CheckpointObjects | None:
        return next((checkpoint for checkpoint in self.checkpoints if checkpoint.listed), None)

    @property
    def parts(self) -> list[CheckpointPart]:
        return [part for checkpoint in self.checkpoints for part in checkpoint.parts]
