"""The source and the target of a migration, from a URL, a saver or a bundle."""

import copy
from contextlib import ExitStack
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore

from langgraph_tigris._api.inspecting import inspecting
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.persistence import Bundle
from langgraph_tigris._api.stores import Store
from langgraph_tigris._format.opaque import OpaqueSerializer
from langgraph_tigris._migrate.faults import Side
from langgraph_tigris._migrate.layouts import CarryingSerializer


class End(NamedTuple):
    saver: BaseCheckpointSaver[Any]
    store: BaseStore | None
    side: Side


def open_end(stack: ExitStack, given: Any, is_source: bool, options: PersistenceOptions) -> End:
    side = Side("source" if is_source else "target")
    if isinstance(given, BaseCheckpointSaver):
        return End(given, None, side)
    if isinstance(given, Bundle):
        return End(given.checkpointer, given.store, side)
    with side.blamed():
        bundle = stack.enter_context(inspecting(given, not is_source, options, embed=not is_source))
    return End(bundle.checkpointer, bundle.store, side._replace(url=given))


def opaque(source: End, target: End) -> tuple[End, End]:
    """Carry values as the bytes they are, where both ends write LangGraph's own MessagePack.

    Loading a value could run its type, and under an allowlist would turn an object into a dict.
    """
    serdes = [_opaque(end.saver.serde) for end in (source, target)]
    if None in serdes:
        return source, target
    return _using(source, serdes[0]), _using(target, serdes[1])


def _opaque(serde: SerializerProtocol) -> SerializerProtocol | None:
    if type(serde) is EncryptedSerializer:
        inner = _opaque(serde.serde)
        return inner and EncryptedSerializer(serde.cipher, inner)
    usual = type(serde) is JsonPlusSerializer and not serde.pickle_fallback
    return CarryingSerializer() if usual or isinstance(serde, OpaqueSerializer) else None


def _using(end: End, serde: Any) -> End:
    saver, store = copy.copy(end.saver), end.store
    saver.serde = serde
    if isinstance(store, Store) and (inner := _opaque(store._ctx.codec.serde)):
        store = copy.copy(store)
        store._connection = store._connection.shared(ctx=store._ctx.with_serde(inner))
    return End(saver, store, end.side)
