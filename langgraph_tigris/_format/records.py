"""The fields of each kind of body. Their order is the format, and their types are checked on reading."""

import functools
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast

import ormsgpack
from pydantic import AfterValidator, Field, TypeAdapter

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import limits, names, seqs

R = TypeVar("R")
Typed = tuple[str, bytes]
Seq = Annotated[seqs.Seq, Field(pattern=f"^{seqs.PATTERN}$")]
Size = Annotated[int, Field(ge=0, le=limits.OBJECT_BYTES)]
Seconds = Annotated[float, Field(ge=0, le=1e11)]
MAX_CHAIN = 48
# Bytes, since users' names may hold lone surrogates, which MessagePack strings cannot.
Utf8 = Annotated[bytes, AfterValidator(lambda data: names.to_bytes(names.to_text(data)))]


class Link(NamedTuple):
    """Where a piece is: in that checkpoint's manifest, or under values/ when the id is None."""

    checkpoint_id: str | None
    seq: Seq
    stored: Size
    size: Size


class Value(NamedTuple):
    version: str | int | float | None
    type: str
    data: bytes
    digest: bytes = b""
    updates: Annotated[int, Field(ge=0)] = 0
    chain: Annotated[tuple[Link, ...], Field(max_length=MAX_CHAIN)] = ()


class Manifest(NamedTuple):
    checkpoint_ns: str
    checkpoint_id: str
    parent_id: str | None
    checkpoint: Typed
    metadata: Typed
    names_thread: bool
    values: dict[str, Value]
    empty: tuple[str, ...]
    parents: dict[str, str]
    tags: tuple[str, ...]
    delta_channels: tuple[str, ...]
    anchors: dict[str, tuple[str, Seq]]
    log: Value | None

    @property
    def is_call(self) -> bool:
        """In the namespace of one subgraph call, which holds a task id, and not in a lasting one."""
        return ":" in self.checkpoint_ns

    @property
    def decoded_size(self) -> int:
        return sum(value.chain[-1].size for value in self.values.values() if value.chain)

    def value(self, channel: str | None) -> Value | None:
        """A channel's value. The channel None is the replay log."""
        return self.log if channel is None else self.values.get(channel)


class Write(NamedTuple):
    idx: int
    channel: str
    type: str
    data: bytes


class Writes(NamedTuple):
    task_id: str
    task_path: str
    writes: tuple[Write, ...]


class Ancestor(NamedTuple):
    """One line of the replay log."""

    checkpoint_id: str
    seq: Seq
    parent_id: str | None
    replayed: tuple[str, ...]
    writes: dict[Seq, Writes | None]


class RecordVersion(NamedTuple):
    """See thread_record.py. It goes through the serializer, since that may be what encrypts."""

    changes: Typed


class Item(NamedTuple):
    namespace: tuple[Utf8, ...]
    key: Utf8
    seq: Seq
    created_at: Seconds
    updated_at: Seconds
    ttl: Seconds | None
    value: Typed
    vectors: tuple[bytes, ...]


class ForkRecord(NamedTuple):
    kind: Literal["native", "link", "copy", "overlay", "snapshot"]
    name: Utf8
    seq: Seq
    source: str


def pack(record: object) -> bytes:
    try:
        return ormsgpack.packb(record, default=tuple)
    except ormsgpack.MsgpackEncodeError:
        raise InvalidArgumentError(
            "Ids, namespaces and channel names must be valid Unicode, and versions strings or numbers."
        ) from None


def unpack(shape: type[R], data: bytes) -> R:
    try:
        return cast(R, _adapter(cast(Any, shape)).validate_python(ormsgpack.unpackb(data)))
    except ValueError:
        # The validator's own message would quote stored state.
        raise ValueError("its fields are not those of its kind of object") from None


@functools.cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
