"""Building a checkpoint's manifest, as changes to its parent's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph.checkpoint.base import ChannelVersions, Checkpoint

from langgraph_tigris._checkpoints import delta_channel, pieces
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.reader import ObjectReader, link_key, remember_decoded
from langgraph_tigris._errors import ConflictError, UnsupportedError
from langgraph_tigris._format import beta, limits, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.opaque import Extension
from langgraph_tigris._format.records import Manifest, Typed, Value
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.requests import Op


@dataclass(frozen=True)
class NewCheckpoint:
    """What LangGraph has given to `put`."""

    namespace: NamespaceRef
    checkpoint_ns: str
    parent_id: str | None
    checkpoint: Checkpoint
    metadata: dict[str, Any]
    new_versions: ChannelVersions

    @property
    def id(self) -> str:
        return str(self.checkpoint["id"])


class Parent(NamedTuple):
    manifest: Manifest
    seq: Seq
    # The seqs of its writes, as far as we know of them.
    writes: Sequence[Seq]
    # False after a change of encryption key: building on it would keep the old key needed.
    is_under_our_key: bool


class Built(NamedTuple):
    manifest: Manifest
    # The pieces that are too large to ride inside it, sealed, by their keys.
    large: dict[str, bytes]


class SortedValues(NamedTuple):
    """The values that the parent has too, and the others, serialized. The channel None is the replay log."""

    unchanged: dict[str | None, Value]
    changed: dict[str | None, Typed]


def build(
    reader: ObjectReader,
    new: NewCheckpoint,
    parent: Parent | None,
    given: SortedValues,
    seq: Seq,
    fence: Seq,
    tags: list[Tag],
) -> Op[Built]:
    ctx, namespace, checkpoint = reader.ctx, new.namespace, new.checkpoint
    empty = tuple(name for name in checkpoint["channel_versions"] if name not in checkpoint["channel_values"])
    delta_channels = _delta_channels(new, parent, empty)
    replayed = [channel for channel in empty if channel in delta_channels]
    if replayed and parent is None and new.parent_id is not None and not ctx.importing:
        raise ConflictError(
            f"Checkpoint {new.parent_id!r} of thread {namespace.thread_id!r} was removed while this run was building "
            f"on it, and the DeltaChannel {replayed[0]!r} cannot be rebuilt without it. Nothing of this step was "
            "saved. Start the run again."
        )
    anchors = delta_channel.anchors_of(replayed, parent and parent.manifest, parent.seq if parent else seqs.NONE)
    values, changed = given
    if anchors and parent:
        log = yield from delta_channel.next_log(reader, namespace, parent.manifest, parent.seq, parent.writes, anchors)
        changed[None] = ("", log)
    builder = pieces.Pieces(ctx, namespace, new.id, seq, fence)
    values |= yield from _as_pieces(reader, new, changed, _base(parent), builder)

    names_thread = new.metadata.get("thread_id") == namespace.thread_id
    parents = new.metadata.get("parents")
    manifest = Manifest(
        checkpoint_ns=new.checkpoint_ns,
        checkpoint_id=new.id,
        parent_id=new.parent_id,
        checkpoint=ctx.codec.dumps({**checkpoint, "channel_values": None}, "The checkpoint"),
        metadata=ctx.codec.dumps(new.metadata | ({"thread_id": None} if names_thread else {}), "The metadata"),
        names_thread=names_thread,
        values={channel: values[channel] for channel in checkpoint["channel_values"]},
        empty=empty,
        parents={str(ns): str(at) for ns, at in parents.items()} if isinstance(parents, Mapping) else {},
        tags=tuple(map(str, tags)),
        delta_channels=tuple(sorted(delta_channels)),
        anchors=anchors,
        log=values.get(None),
    )
    return Built(manifest, builder.large)


def _delta_channels(new: NewCheckpoint, parent: Parent | None, empty: Sequence[str]) -> set[str]:
    """LangGraph names them in the metadata, except in a checkpoint that update_state copies."""
    named = set(new.metadata.get("counters_since_delta_snapshot") or ())
    snapshots = {name for name, value in new.checkpoint["channel_values"].items() if beta.is_delta_snapshot(value)}
    inherited = set(parent.manifest.delta_channels).intersection(empty) if parent else set()
    return named | snapshots | inherited


def _base(parent: Parent | None) -> Manifest | None:
    return parent.manifest if parent and parent.is_under_our_key else None


def sort_values(reader: ObjectReader, new: NewCheckpoint, parent: Parent | None) -> SortedValues:
    earlier = _base(parent)
    unchanged: dict[str | None, Value] = {}
    changed: dict[str | None, Typed] = {}
    total = 0
    for channel, value in new.checkpoint["channel_values"].items():
        _refuse_a_transcript(channel, value)
        old = earlier.value(channel) if earlier else None
        version = new.checkpoint["channel_versions"].get(channel)
        if old and version is not None and old.version == version and channel not in new.new_versions:
            unchanged[channel] = pieces.unchanged(old, version)
            total += old.chain[-1].size if old.chain else 0
        else:
            changed[channel] = reader.ctx.codec.dumps(value, f"The value of {channel!r}")
            total += len(changed[channel][1])
        limits.check_value("The checkpoint so far", total, limits.CHECKPOINT_BYTES)
    return SortedValues(unchanged, changed)


def _refuse_a_transcript(channel: str, value: object) -> None:
    # A migration carries the pointer to a transcript undecoded, and would leave its messages behind.
    is_pointer = isinstance(value, Extension) and value.code == beta.TRANSCRIPT_POINTER
    if is_pointer or beta.is_transcript(value):
        raise UnsupportedError(
            f"Channel {channel!r} is a TranscriptChannel, which this saver does not store. Use add_messages: "
            "each turn's messages are stored only once with it too."
        )


def _as_pieces(
    reader: ObjectReader,
    new: NewCheckpoint,
    changed: dict[str | None, Typed],
    earlier: Manifest | None,
    builder: pieces.Pieces,
) -> Op[dict[str | None, Value]]:
    namespace = new.namespace
    olds = {channel: earlier.value(channel) if earlier else None for channel in changed}
    chains = {channel: pieces.base_chain(olds[channel], data) for channel, (_, data) in changed.items()}
    yield from reader.fetch(link_key(namespace, link) for chain in chains.values() for link in chain)
    values: dict[str | None, Value] = {}
    for channel, typed in changed.items():
        base = reader.rebuild(namespace, channel, chains[channel]) if chains[channel] else None
        version = None if channel is None else new.checkpoint["channel_versions"].get(channel)
        value = values[channel] = builder.store(version, typed, olds[channel], base)
        if value.chain:
            remember_decoded(reader.ctx, namespace, channel, value.chain[-1], typed[1])
    return values
