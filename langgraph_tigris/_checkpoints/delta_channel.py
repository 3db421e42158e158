"""DeltaChannel: its value is the writes of its ancestors, back to the last snapshot.

LangGraph's own walk stops without a word at a missing ancestor. This one raises.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import DeltaChannelHistory

from langgraph_tigris._checkpoints.config import NamespaceRef, locate
from langgraph_tigris._checkpoints.cursor import Cursor, Finder
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import merge, reading
from langgraph_tigris._checkpoints.reader import ObjectReader, link_key, needs
from langgraph_tigris._errors import ConflictError, damaged, missing
from langgraph_tigris._format import keys, records, seqs
from langgraph_tigris._format.records import Ancestor, Manifest, Typed, Write, Writes
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import PAGE, Op
from langgraph_tigris._io.waves import both

UNKNOWN = ("", seqs.NONE)
# Larger writes cost more to copy into the log than to fetch.
_LOGGED_BYTES = 32 << 10
_LOG_BYTES = 32 << 20
_AHEAD = 64


def anchors_of(replayed: Iterable[str], parent: Manifest | None, seq: Seq) -> dict[str, tuple[str, Seq]]:
    """For each channel that a child of `parent` must replay, the oldest ancestor that it needs."""
    if parent is None:
        return dict.fromkeys(replayed, UNKNOWN)
    itself = (parent.checkpoint_id, seq)
    return {
        channel: parent.anchors.get(channel, UNKNOWN) if channel in parent.empty else itself for channel in replayed
    }


def read_log(reader: ObjectReader, namespace: NamespaceRef, manifest: Manifest) -> Op[list[Ancestor]]:
    if manifest.log is None:
        return []
    yield from reader.fetch(needs(namespace, [manifest.log]))
    packed = reader.decode(namespace, None, manifest.log)
    if (known := reader.ctx.cache.get(f"{namespace.folder} log")) and known[0] == packed:
        return list(known[1])
    try:
        return _remember_log(reader.ctx, namespace, packed, records.unpack(list[Ancestor], packed))
    except ValueError as error:
        holder = link_key(namespace, manifest.log.chain[-1]) if manifest.log.chain else namespace.folder
        raise damaged(holder, str(error)) from None


def _remember_log(ctx: Context, namespace: NamespaceRef, packed: bytes, log: list[Ancestor]) -> list[Ancestor]:
    """Each put adds one line to its parent's log, and should not have to parse the rest again."""
    ctx.cache.set(f"{namespace.folder} log", (packed, tuple(log)), 2 * len(packed) + 900 * len(log))
    return log


def next_log(
    reader: ObjectReader,
    namespace: NamespaceRef,
    parent: Manifest,
    seq: Seq,
    known_writes: Iterable[Seq],
    anchors: Mapping[str, tuple[str, Seq]],
) -> Op[bytes]:
    """The parent's log and the parent itself, back to the oldest anchor."""
    ctx, oldest = reader.ctx, min(anchors.values())[0]
    log = [line for line in (yield from read_log(reader, namespace, parent)) if line.checkpoint_id >= oldest]
    calls: dict[Seq, Writes | None] = {}
    for known in known_writes:
        calls[known] = None
        if opened := ctx.cache.get(keys.part(namespace.folder, parent.checkpoint_id, keys.WRITES, known)):
            # Other channels' writes stay as placeholders, since the first at each index wins.
            writes = tuple(w if w.channel in anchors else w._replace(data=b"") for w in opened.content.writes)
            if sum(len(write.data) for write in writes) <= _LOGGED_BYTES:
                calls[known] = opened.content._replace(writes=writes)
    log.append(Ancestor(parent.checkpoint_id, seq, parent.parent_id, tuple(parent.anchors), calls))
    # What the log lacks is fetched, so it may forget.
    while len(packed := records.pack(log)) > _LOG_BYTES:
        del log[: len(log) // 4 + 1]
    _remember_log(ctx, namespace, packed, log)
    return packed


def get_history(
    ctx: Context, config: Any, channels: Sequence[str], fences: Fences | None
) -> Op[dict[str, DeltaChannelHistory]]:
    if not channels:
        return {}
    namespace, _, checkpoint_id = locate(ctx, config)
    yield from ctx.moving(namespace.thread_id, for_good=False)
    cursors: list[Cursor] = []
    target = None
    if checkpoint_id is not None:
        # One listing finds both the checkpoint and its ancestors.
        cursors.append(_cursor(ctx, namespace, checkpoint_id, fences))
        target, _ = yield from both(cursors[0].peek(), _fetch_snapshots(ctx, namespace, checkpoint_id, channels))
        if target and not (target.checkpoint_id == checkpoint_id and target.readable):
            target = None

    def read(checkpoint: CheckpointObjects) -> Op[dict[str, DeltaChannelHistory]]:
        cursor = cursors.pop() if cursors and target else _cursor(ctx, namespace, checkpoint.checkpoint_id)
        return Walk(ObjectReader(ctx, namespace.thread), cursor).history(checkpoint, channels)

    histories = yield from reading(Finder(ctx, namespace), checkpoint_id, read, target)
    if histories is None and checkpoint_id is not None:
        # LangGraph has just read this checkpoint. An empty history would pass for its value.
        raise ConflictError(
            f"Checkpoint {checkpoint_id!r} of thread {namespace.thread_id!r} is not there, or was removed while it was "
            "being read. Read the thread again."
        )
    return histories or {channel: {"writes": []} for channel in channels}


def anchor_keys(namespace: NamespaceRef, manifest: Manifest) -> dict[str, str]:
    """For each replayed channel, the manifest that holds the snapshot that it starts from."""
    return {
        channel: keys.part(namespace.folder, checkpoint_id, keys.MANIFEST, seq)
        for channel, (checkpoint_id, seq) in manifest.anchors.items()
        if seq
    }


def _fetch_snapshots(ctx: Context, namespace: NamespaceRef, checkpoint_id: str, channels: Sequence[str]) -> Op[None]:
    """Fill the cache while the listing is under way, with what the walk will want once it has arrived."""
    manifest, wanted = _cached_manifest(ctx, namespace, checkpoint_id), []
    for channel, key in anchor_keys(namespace, manifest).items() if manifest else ():
        if channel in channels and (anchor := ctx.cache.get(key)) and (snapshot := anchor.content.value(channel)):
            fits = sum(link.stored for link in snapshot.chain) < ctx.cache.limit // 4
            wanted += needs(namespace, [snapshot] if fits else [])
    yield from ObjectReader(ctx, namespace.thread).fetch(wanted)


def note_manifest(ctx: Context, checkpoint: CheckpointObjects) -> None:
    """LangGraph asks for a checkpoint's history just after reading it. The manifest then guides the fetching."""
    ctx.cache.set(keys.checkpoint(checkpoint.namespace.folder, checkpoint.checkpoint_id), checkpoint.manifest.key)


def _cached_manifest(ctx: Context, namespace: NamespaceRef, checkpoint_id: str) -> Manifest | None:
    key = ctx.cache.get(keys.checkpoint(namespace.folder, checkpoint_id))
    opened = key and ctx.cache.get(key)
    return opened.content if opened else None


def _cursor(ctx: Context, namespace: NamespaceRef, checkpoint_id: str, known: Fences | None = None) -> Cursor:
    """A cursor from this checkpoint on, whose first page should reach its anchors and not much further."""
    limit = PAGE
    if manifest := _cached_manifest(ctx, namespace, checkpoint_id):
        log = manifest.log
        # The log has a line for each ancestor, with 64 bytes or more for each of the ancestor's objects. So its
        # size bounds the number of keys between here and the anchor.
        limit = 16 + (log.chain[-1].size if log and log.chain else 256) // 64
    return Cursor.open(namespace, limit, keys.checkpoint(namespace.folder, checkpoint_id), fences=known, ctx=ctx)


class Walk:
    """Follows parents through one listing, whether or not a prune has hidden them."""

    def __init__(self, reader: ObjectReader, cursor: Cursor) -> None:
        self.reader, self.cursor, self.namespace = reader, cursor, cursor.listing.namespace

    def history(self, target: CheckpointObjects, channels: Sequence[str]) -> Op[dict[str, DeltaChannelHistory]]:
        loads = self.reader.ctx.codec.loads
        writes, seeds = yield from self.raw(target, channels)
        result: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        for task_id, write in writes:
            result[write.channel]["writes"].append((task_id, write.channel, loads(write.type, write.data)))
        for channel, seed in seeds.items():
            result[channel]["seed"] = loads(*seed)
        return result

    def raw(
        self, target: CheckpointObjects, channels: Sequence[str]
    ) -> Op[tuple[list[tuple[str, Write]], dict[str, Typed]]]:
        """The writes to replay, oldest first, and the snapshots that they start from."""
        reader = self.reader
        yield from reader.fetch([target.manifest])
        manifest = reader.manifest(target)
        log = {line.checkpoint_id: line for line in (yield from read_log(reader, self.namespace, manifest))}
        path, seeds = yield from self._path(manifest, set(channels), log)
        logged: dict[str, Writes] = {}
        for checkpoint, wanted in path:
            line = log.get(checkpoint.checkpoint_id)
            if line is None or line.seq != checkpoint.manifest.seq:
                continue
            listed = {part.seq for part in checkpoint.pending}
            for seq, call in line.writes.items():
                if seq not in listed:
                    raise missing(keys.part(self.namespace.folder, checkpoint.checkpoint_id, keys.WRITES, seq))
                if call is not None and wanted <= manifest.anchors.keys():
                    logged[seq] = call
        unlogged = [part for checkpoint, _ in path for part in checkpoint.pending if part.seq not in logged]
        yield from reader.fetch([*unlogged, *needs(self.namespace, seeds.values())])

        writes = [
            (call.task_id, write)
            for checkpoint, wanted in reversed(path)
            for call, write in merge(logged.get(p.seq) or reader.writes(p) for p in checkpoint.pending)
            if write.channel in wanted
        ]
        return writes, {
            channel: (seed.type, reader.decode(self.namespace, channel, seed)) for channel, seed in seeds.items()
        }

    def _path(
        self, target: Manifest, wanted: set[str], log: Mapping[str, Ancestor]
    ) -> Op[tuple[list[tuple[CheckpointObjects, set[str]]], dict[str, records.Value]]]:
        """The ancestors, each with the channels that reach it, and the snapshots where they end."""
        path: list[tuple[CheckpointObjects, set[str]]] = []
        seeds: dict[str, records.Value] = {}
        child_id, parent_id = target.checkpoint_id, target.parent_id
        # Ids fall along a real chain, which rules out a loop.
        while wanted and parent_id is not None and parent_id != child_id:
            checkpoint = yield from self._checkpoint(parent_id)
            if checkpoint is None or parent_id > child_id:
                raise missing(keys.checkpoint(self.namespace.folder, parent_id))
            path.append((checkpoint, wanted))
            line = log.get(parent_id)
            if line and line.seq == checkpoint.manifest.seq and wanted <= set(line.replayed):
                child_id, parent_id = parent_id, line.parent_id
                continue
            if checkpoint.manifest.key not in self.reader:
                ahead = [] if line else [each.manifest for each in self.cursor.ahead(_AHEAD) if each.manifests]
                yield from self.reader.fetch([checkpoint.manifest, *ahead])
            ancestor = self.reader.manifest(checkpoint)
            seeds.update((channel, ancestor.values[channel]) for channel in wanted & ancestor.values.keys())
            # A DeltaChannel with no version here had never been written, so its history starts here.
            unborn = target.anchors.keys() - set(ancestor.empty)
            wanted = wanted - ancestor.values.keys() - unborn
            child_id, parent_id = parent_id, ancestor.parent_id
        return path, seeds

    def _checkpoint(self, checkpoint_id: str) -> Op[CheckpointObjects | None]:
        while (checkpoint := (yield from self.cursor.peek())) and checkpoint.checkpoint_id >= checkpoint_id:
            yield from self.cursor.pop()
            if checkpoint.checkpoint_id == checkpoint_id:
                return checkpoint if checkpoint.manifests else None
        return None
