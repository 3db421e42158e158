"""The source and the target of a migration, and the serializers that carry values between them."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._format.opaque import OpaqueSerializer
from langgraph_tigris._migrate.faults import MigrationSide
from langgraph_tigris._migrate.loading import LoadingSerializer
from langgraph_tigris._migrate.readers.layouts import carrying
from langgraph_tigris._migrate.readers.ours import is_on_a_bucket

Change = Callable[[SerializerProtocol], SerializerProtocol | None]


class End(NamedTuple):
    saver: BaseCheckpointSaver[Any]
    store: BaseStore | None
    side: MigrationSide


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
    changed = copy.copy(store) if is_on_a_bucket(store) else None
    if changed is None or (serde := change(changed._ctx.codec.serde)) is None:
        return store
    changed._connection = changed._connection.shared(ctx=changed._ctx.with_serde(serde))
    return cast(BaseStore, changed)
