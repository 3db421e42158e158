"""DeltaChannel: its value is the writes of its ancestors, back to the last snapshot.

LangGraph's own walk stops without a word at a missing ancestor. This one raises.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import DeltaChannelHistory

from langgraph_tigris._checkpoints import sightings
from langgraph_tigris._checkpoints.get import merge, reading
from langgraph_tigris._checkpoints.listing import Cursor, Group
from langgraph_tigris._checkpoints.reader import Objects, link_key, needs
from langgraph_tigris._errors import ConflictError, damaged, missing
from langgraph_tigris._format import keys, records
from langgraph_tigris._format.records import Ancestor, Manifest, Typed, Write, Writes
from langgraph_tigris._io.context import Context, Place, locate
from langgraph_tigris._io.requests import PAGE, Op

UNKNOWN = ("", "")
# Larger writes cost more to copy into the log than to fetch.
_LOGGED_BYTES = 32 << 10
_LOG_BYTES = 32 << 20
_AHEAD = 64


def anchors_of(replayed: Iterable[str], parent: Manifest | None, seq: str) -> dict[str, tuple[str, str]]:
    """For each channel that a child of `parent` must replay, the oldest ancestor that it needs."""
    if parent is None:
        return dict.fromkeys(replayed, UNKNOWN)
    itself = (parent.checkpoint_id, seq)
    return {
        channel: parent.anchors.get(channel, UNKNOWN) if channel in parent.empty else itself for channel in replayed
    }


def read_log(objects: Objects, place: Place, manifest: Manifest) -> Op[list[Ancestor]]:
    if manifest.log is None:
        return []
    yield from objects.fetch(needs(place, [manifest.log]))
    try:
        return records.unpack(list[Ancestor], objects.decode(place, None, manifest.log))
    except ValueError as error:
        holder = link_key(place, manifest.log.chain[-1]) if manifest.log.chain else place.folder
        raise damaged(holder, str(error)) from None


def next_log(
    objects: Objects, place: Place, parent: Manifest, seq: str, anchors: Mapping[str, tuple[str, str]]
) -> Op[bytes]:
    """The parent's log and the parent itself, back to the oldest anchor."""
    ctx, oldest = objects.ctx, min(anchors.values())[0]
    log = [line for line in (yield from read_log(objects, place, parent)) if line.checkpoint_id >= oldest]
    calls: dict[str, Writes | None] = {}
    for known in sightings.writes(ctx, place, parent.checkpoint_id):
        calls[known] = None
        if opened := ctx.memo.get(keys.part(place.folder, parent.checkpoint_id, keys.WRITES, known)):
            # Other channels' writes stay as placeholders, since the first at each index wins.
            writes = tuple(w if w.channel in anchors else w._replace(data=b"") for w in opened.content.writes)
            if sum(len(write.data) for write in writes) <= _LOGGED_BYTES:
                calls[known] = opened.content._replace(writes=writes)
    log.append(Ancestor(parent.checkpoint_id, seq, parent.parent_id, tuple(parent.anchors), calls))
    # What the log lacks is fetched, so it may forget.
    while len(packed := records.pack(log)) > _LOG_BYTES:
        del log[: len(log) // 4 + 1]
    return packed


def get_history(ctx: Context, config: Any, channels: Sequence[str]) -> Op[dict[str, DeltaChannelHistory]]:
    if not channels:
        return {}
    place, _, checkpoint_id = locate(ctx, config)
    cursors: list[Cursor] = []
    target = None
    if checkpoint_id is not None:
        # One listing finds both the checkpoint and its ancestors.
        cursors.append(_cursor(ctx, place, checkpoint_id))
        target = yield from cursors[0].peek()
        if target and not (target.checkpoint_id == checkpoint_id and target.readable):
            target = None

    def read(group: Group) -> Op[dict[str, DeltaChannelHistory]]:
        cursor = cursors.pop() if cursors and target else _cursor(ctx, place, group.checkpoint_id)
        return Walk(Objects(ctx, place.thread), cursor).history(group, channels)

    found = yield from reading(ctx, place, checkpoint_id, read, target)
    if found is None and checkpoint_id is not None:
        # LangGraph has just read this checkpoint. An empty history would pass for its value.
        raise ConflictError(
            f"Checkpoint {checkpoint_id!r} of thread {place.thread_id!r} is not there, or was removed while it was "
            "being read. Read the thread again."
        )
    return found or {channel: {"writes": []} for channel in channels}


def _cursor(ctx: Context, place: Place, checkpoint_id: str) -> Cursor:
    """A cursor from this checkpoint on, whose first page should reach its anchors and not much further."""
    limit = PAGE
    if (seen := sightings.last(ctx, place, checkpoint_id)) and (
        opened := ctx.memo.get(keys.part(place.folder, checkpoint_id, keys.MANIFEST, seen.seq))
    ):
        log = opened.content.log
        # A line of the log stands for a manifest and its writes, and neither takes under 64 bytes of it.
        limit = 16 + (log.chain[-1].size if log and log.chain else 256) // 64
    return Cursor(place, limit, keys.checkpoint(place.folder, checkpoint_id))


class Walk:
    """Follows parents through one listing, whether or not a prune has hidden them."""

    def __init__(self, objects: Objects, cursor: Cursor) -> None:
        self.objects, self.cursor, self.place = objects, cursor, cursor.place

    def history(self, target: Group, channels: Sequence[str]) -> Op[dict[str, DeltaChannelHistory]]:
        loads = self.objects.ctx.codec.loads
        writes, seeds = yield from self.raw(target, channels)
        result: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        for task_id, write in writes:
            result[write.channel]["writes"].append((task_id, write.channel, loads(write.type, write.data)))
        for channel, seed in seeds.items():
            result[channel]["seed"] = loads(*seed)
        return result

    def raw(self, target: Group, channels: Sequence[str]) -> Op[tuple[list[tuple[str, Write]], dict[str, Typed]]]:
        """The writes to replay, oldest first, and the snapshots that they start from."""
        objects = self.objects
        yield from objects.fetch([target.manifest])
        manifest = objects.manifest(target)
        log = {line.checkpoint_id: line for line in (yield from read_log(objects, self.place, manifest))}
        path, seeds = yield from self._path(manifest, set(channels), log)
        logged: dict[str, Writes] = {}
        for group, wanted in path:
            line = log.get(group.checkpoint_id)
            if line is None or line.seq != group.manifest.seq:
                continue
            listed = {part.seq for part in group.pending}
            for seq, call in line.writes.items():
                if seq not in listed:
                    raise missing(keys.part(self.place.folder, group.checkpoint_id, keys.WRITES, seq))
                if call is not None and wanted <= manifest.anchors.keys():
                    logged[seq] = call
        unlogged = [part for group, _ in path for part in group.pending if part.seq not in logged]
        yield from objects.fetch([*unlogged, *needs(self.place, seeds.values())])

        writes = [
            (call.task_id, write)
            for group, wanted in reversed(path)
            for call, write in merge(logged.get(p.seq) or objects[p.key].content for p in group.pending)
            if write.channel in wanted
        ]
        return writes, {
            channel: (seed.type, objects.decode(self.place, channel, seed)) for channel, seed in seeds.items()
        }

    def _path(
        self, target: Manifest, wanted: set[str], log: Mapping[str, Ancestor]
    ) -> Op[tuple[list[tuple[Group, set[str]]], dict[str, records.Value]]]:
        """The ancestors, each with the channels that reach it, and the snapshots where they end."""
        path: list[tuple[Group, set[str]]] = []
        seeds: dict[str, records.Value] = {}
        child_id, parent_id = target.checkpoint_id, target.parent_id
        # Ids fall along a real chain, which rules out a loop.
        while wanted and parent_id is not None and parent_id != child_id:
            group = yield from self._group(parent_id)
            if group is None or parent_id > child_id:
                raise missing(keys.checkpoint(self.place.folder, parent_id))
            path.append((group, wanted))
            line = log.get(parent_id)
            if line and line.seq == group.manifest.seq and wanted <= set(line.replayed):
                child_id, parent_id = parent_id, line.parent_id
                continue
            if group.manifest.key not in self.objects:
                ahead = [] if line else [g.manifest for g in list(self.cursor.groups)[:_AHEAD] if g.manifests]
                yield from self.objects.fetch([group.manifest, *ahead])
            ancestor = self.objects.manifest(group)
            seeds.update((channel, ancestor.values[channel]) for channel in wanted & ancestor.values.keys())
            # A DeltaChannel with no version here had never been written, so its history starts here.
            unborn = target.anchors.keys() - set(ancestor.empty)
            wanted = wanted - ancestor.values.keys() - unborn
            child_id, parent_id = parent_id, ancestor.parent_id
        return path, seeds

    def _group(self, checkpoint_id: str) -> Op[Group | None]:
        while (group := (yield from self.cursor.peek())) and group.checkpoint_id >= checkpoint_id:
            self.cursor.groups.popleft()
            if group.checkpoint_id == checkpoint_id:
                return group if group.manifests else None
        return None
