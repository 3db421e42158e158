"""The source and the target of a migration, from a URL, a saver or a bundle."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore

from langgraph_tigris._adapters.layouts import carrying
from langgraph_tigris._api.inspecting import inspecting
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.persistence import Bundle
from langgraph_tigris._api.stores import Store
from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._format.opaque import OpaqueSerializer
from langgraph_tigris._migrate.faults import Side
from langgraph_tigris._migrate.loading import LoadingSerializer

Change = Callable[[SerializerProtocol], SerializerProtocol | None]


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
    if any(kind_of(end.saver.serde) == "redis" for end in (source, target)):
        return _using(source, _loading), _using(target, _loading)
    store = target.store
    if all(carrying(end.saver.serde) for end in (source, target)):
        source, target = _using(source, carrying), _using(target, carrying)
    if kind_of(source.store) == "mongodb":
        # Its items can hold dates, which arrive loaded. An empty allowlist admits those, and no class of the user's.
        target = target._replace(store=_store_using(store, lambda serde: _loading(serde, ())))
    return source, target


def _loading(serde: SerializerProtocol, allowed: tuple[()] | None = None) -> SerializerProtocol | None:
    if type(serde) is EncryptedSerializer:
        inner = _loading(serde.serde, allowed)
        return inner and EncryptedSerializer(serde.cipher, inner)
    if not isinstance(serde, OpaqueSerializer):
        return None
    return LoadingSerializer() if allowed is None else JsonPlusSerializer(allowed_msgpack_modules=allowed)


def _using(end: End, change: Change) -> End:
    saver = copy.copy(end.saver)
    saver.serde = change(saver.serde) or saver.serde
    return End(saver, _store_using(end.store, change), end.side)


def _store_using(store: BaseStore | None, change: Change) -> BaseStore | None:
    if isinstance(store, Store) and (inner := change(store._ctx.codec.serde)):
        store = copy.copy(store)
        store._connection = store._connection.shared(ctx=store._ctx.with_serde(inner))
    return store
