"""A serializer that carries LangGraph's stored values without importing or running any type that they name."""

from dataclasses import dataclass
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_tigris._errors import EncryptionError, UnsupportedError
from langgraph_tigris._format import beta


@dataclass(frozen=True)
class Extension:
    """An object that LangGraph stored as a MessagePack extension: a message, a model, a date."""

    code: int
    data: bytes


@dataclass(frozen=True)
class Foreign:
    """A whole value in another encoding, such as pickle."""

    type: str
    data: bytes


class OpaqueSerializer(SerializerProtocol):
    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        if "+" in kind:
            raise EncryptionError("A stored value is encrypted. Set LANGGRAPH_TIGRIS_ENCRYPTION_KEYS.")
        if kind == "null":
            return None
        if kind in ("bytes", "bytearray"):
            return bytes(content) if kind == "bytes" else bytearray(content)
        return unpack(content) if kind == "msgpack" else Foreign(kind, bytes(content))

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if obj is None:
            return "null", b""
        if isinstance(obj, bytes | bytearray):
            return type(obj).__name__, bytes(obj)
        if isinstance(obj, Foreign):
            return obj.type, obj.data
        try:
            return "msgpack", _pack(obj)
        except ormsgpack.MsgpackEncodeError:
            raise UnsupportedError(NEEDS_SERDE) from None


NEEDS_SERDE = "This state was not stored as MessagePack. Call migrate() on savers that have your own serializer."


def unpack(content: bytes) -> Any:
    return ormsgpack.unpackb(content, ext_hook=_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _extension(code: int, data: bytes) -> Any:
    # Savers tell a DeltaChannel's snapshot by its type.
    return beta.delta_snapshot(unpack(data)) if code == beta.DELTA_SNAPSHOT else Extension(code, data)


def _pack(value: Any) -> bytes:
    option = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_PASSTHROUGH_DATACLASS | ormsgpack.OPT_REPLACE_SURROGATES
    return ormsgpack.packb(value, default=_as_extension, option=option)


def _as_extension(value: Any) -> ormsgpack.Ext:
    if beta.is_delta_snapshot(value):
        return ormsgpack.Ext(beta.DELTA_SNAPSHOT, _pack(value.value))
    if isinstance(value, Extension):
        return ormsgpack.Ext(value.code, value.data)
    raise TypeError(type(value).__name__)
