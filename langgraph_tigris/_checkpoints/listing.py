"""A namespace's listing, read as checkpoints from the newest down."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context, NamespaceRef
from langgraph_tigris._io.requests import PAGE, ObjectMeta, Op
from langgraph_tigris._io.waves import Pager

# Enough for the latest checkpoint, a few writes, and the first key of the next one.
_FIRST_PAGE = 8


class CheckpointPart(NamedTuple):
    kind: str
    seq: str
    meta: ObjectMeta

    @property
    def key(self) -> str:
        return self.meta.key


@dataclass(eq=False)
class CheckpointObjects:
    """The objects of one checkpoint id, each kind in `seq` order."""

    namespace: NamespaceRef
    checkpoint_id: str
    # The markers of the whole namespace, shared among its groups.
    hidden: list[CheckpointPart]
    markers: list[CheckpointPart] = field(default_factory=list)
    writes: list[CheckpointPart] = field(default_factory=list)
    manifests: list[CheckpointPart] = field(default_factory=list)

    @property
    def manifest(self) -> CheckpointPart:
        return self.manifests[-1]

    @property
    def parts(self) -> list[CheckpointPart]:
        return self.markers + self.writes + self.manifests

    def marker(self, kind: str) -> str:
        """The key of a marker that covers all that the checkpoint has now."""
        return keys.part(self.namespace.folder, self.checkpoint_id, kind, max(part.seq for part in self.parts))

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


class Cursor:
    """Starts at the newest checkpoint, or after the key `after`. With `only`, sees just that checkpoint."""

    def __init__(self, namespace: NamespaceRef, limit: int = PAGE, after: str = "", only: str | None = None) -> None:
        self.namespace = namespace
        self.hidden: list[CheckpointPart] = []
        self.checkpoints: deque[CheckpointObjects] = deque()
        prefix = namespace.folder if only is None else keys.checkpoint(namespace.folder, only)
        self.pager = Pager(prefix, after, limit)
        # The namespace's markers sort first, so a listing that starts further on must ask for them.
        self._markers = Pager(keys.hidden(namespace.folder)) if after or only is not None else None

    def feed(self, objects: list[ObjectMeta]) -> None:
        for meta in objects:
            if (name := keys.parse_name(meta.key[len(self.namespace.folder) :])) is None:
                continue
            part = CheckpointPart(name.kind, name.seq, meta)
            if name.kind == keys.HIDDEN:
                self.hidden.append(part)
                continue
            if not self.checkpoints or self.checkpoints[-1].checkpoint_id != name.checkpoint_id:
                self.checkpoints.append(CheckpointObjects(self.namespace, name.checkpoint_id, self.hidden))
            checkpoint = self.checkpoints[-1]
            {keys.MANIFEST: checkpoint.manifests, keys.WRITES: checkpoint.writes}.get(
                name.kind, checkpoint.markers
            ).append(part)

    @property
    def ready(self) -> bool:
        """Whether `peek` needs no request. The last group of a page may go on in the next."""
        return self.pager.done or len(self.checkpoints) > 1

    def peek(self) -> Op[CheckpointObjects | None]:
        while not self.ready or (self._markers and not self._markers.done):
            unfinished = [each for each in (self._markers, self.pager) if each and not each.done]
            pages = yield [pager.request for pager in unfinished]
            for pager, page in zip(unfinished, pages, strict=True):
                self.feed(pager.accept(page))
        return self.checkpoints[0] if self.checkpoints else None

    def pop(self) -> Op[CheckpointObjects | None]:
        return self.checkpoints.popleft() if (yield from self.peek()) else None


def find(ctx: Context, namespace: NamespaceRef, checkpoint_id: str | None) -> Op[CheckpointObjects | None]:
    """The checkpoint of that id, or the latest, if it may be read."""
    if checkpoint_id is not None:
        cursor = Cursor(namespace, only=checkpoint_id)
        checkpoint = yield from cursor.pop()
        _observe(ctx, cursor, checkpoint)
        return checkpoint if checkpoint and checkpoint.readable else None
    earlier: object = None
    while True:
        cursor, passed = Cursor(namespace, _FIRST_PAGE), []
        while (checkpoint := (yield from cursor.pop())) and not checkpoint.listed:
            passed.append(checkpoint.checkpoint_id if checkpoint.manifests else None)
        _observe(ctx, cursor, checkpoint)
        # A listing is no snapshot. It can miss a new checkpoint, and then meet the marker that a prune has
        # since put on the one before. So what lies behind a marker counts only when it is found twice.
        outcome = (checkpoint and checkpoint.manifest.key, passed)
        if outcome == earlier or not (any(passed) or (checkpoint is None and cursor.pager.pages > 1)):
            return checkpoint
        earlier = outcome


def _observe(ctx: Context, cursor: Cursor, checkpoint: CheckpointObjects | None) -> None:
    ctx.sequencer.observe(
        max((part.seq for part in cursor.hidden + (checkpoint.parts if checkpoint else [])), default="0")
    )
