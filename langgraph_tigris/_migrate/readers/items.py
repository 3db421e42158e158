"""Reading the items of any store, with their times and TTL where it tells them."""

import json
import struct
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langgraph.store.base import Item

from langgraph_tigris._databases.kinds import DOCUMENTS, kind_of
from langgraph_tigris._errors import DamagedObjectError, UnsupportedError
from langgraph_tigris._format.packs import NEVER, Record
from langgraph_tigris._migrate.readers import documents
from langgraph_tigris._migrate.readers.carried import seconds
from langgraph_tigris._migrate.readers.ours import OnBucket, is_on_a_bucket
from langgraph_tigris._migrate.readers.sql import Database
from langgraph_tigris._store import export
from langgraph_tigris._store.search import fields_of

_ALL = 2**31 - 1
LOSES_VECTORS = (
    "The items have vectors that cannot be copied, so a search by meaning would miss them. To compute them again, pass "
    "index= or set LANGGRAPH_TIGRIS_EMBED. To do without them, give migrate index={}."
)


class Memory(NamedTuple):
    item: Item
    ttl_seconds: float | None = None
    expires_at: float = NEVER
    # None when the source cannot tell, so that the target's index embeds the item.
    vectors: tuple[bytes, ...] | None = None
    # The target's own is newer or does not open.
    replaces: bool = False

    @property
    def name(self) -> str:
        return f"{'.'.join(self.item.namespace)}/{self.item.key}"


class Unread(NamedTuple):
    name: str
    error: Exception


def namespaces(store: Any, prefix: tuple[str, ...]) -> list[tuple[str, ...]]:
    if database := Database.of(store):
        found = (tuple(text.split(".")) for text in database.namespaces(".".join(prefix)))
        return [namespace for namespace in found if namespace[: len(prefix)] == prefix]
    return [tuple(namespace) for namespace in store.list_namespaces(prefix=prefix or None, limit=_ALL)]


def read(store: Any, only: tuple[str, ...] | None = None) -> Iterator[Memory | Unread]:
    """All its items, or those of exactly that namespace."""
    if is_on_a_bucket(store):
        for place, outcome in store._runner.stream(export.items(store._ctx, only)):
            yield Unread(str(place), outcome) if isinstance(outcome, Exception) else _from_bucket(store, place, outcome)
    elif database := Database.of(store):
        for row in database.items(None if only is None else ".".join(only)):
            memory = _from_row(store, *row)
            if isinstance(memory, Unread) or memory.expires_at > time.time():
                yield memory
    elif only is None and kind_of(store) in DOCUMENTS:
        for held in documents.items(store):
            yield Unread(held, DamagedObjectError("It is not an item.")) if isinstance(held, str) else Memory(*held)
    else:
        for namespace in namespaces(store, ()) if only is None else [only]:
            in_and_below = store.search(namespace, limit=_ALL, refresh_ttl=False)
            yield from (Memory(item) for item in in_and_below if tuple(item.namespace) == namespace)


def has_vectors(store: Any) -> bool:
    """For a store that is no bucket, and whose items `read` therefore gives without their vectors."""
    if database := Database.behind(store):
        return bool(database.columns("store_vectors") and database.rows("select 1 from store_vectors limit 1"))
    if kind_of(store) == "mongodb":
        return store.collection.find_one({"embedding": {"$exists": True}}, ["_id"]) is not None
    if kind_of(store) == "redis":
        return any(store._redis.scan_iter(match=f"{store.vector_prefix}:*", count=1000))
    return not is_on_a_bucket(store) and bool(getattr(store, "index_config", None))


def with_vectors(store: Any, memory: Memory) -> Memory:
    """For a store that `has_vectors`, when there is no index to compute them again."""
    if (database := Database.behind(store)) is None:
        raise UnsupportedError(LOSES_VECTORS)
    found = database.vectors(".".join(memory.item.namespace), memory.item.key)
    return memory._replace(vectors=tuple(struct.pack(f"<{len(each)}f", *each) for each in found))


def _from_bucket(store: OnBucket, namespace: Sequence[str], record: Record) -> Memory | Unread:
    entry, value, vectors = record
    assert value
    try:
        item = Item(**fields_of(store._ctx, tuple(namespace), entry, value))
    except Exception as error:
        # The serializer is the user's, and may raise anything.
        return Unread(f"{'.'.join(namespace)}/{entry.key.decode(errors='replace')}", error)
    size = 4 * entry.dims
    return Memory(item, entry.ttl, entry.expires_at, tuple(vectors[n * size :][:size] for n in range(entry.vectors)))


def _from_row(store: Any, prefix: str, key: str, text: Any, *times: Any) -> Memory | Unread:
    created, updated, until, minutes = times
    try:
        value = (store._deserializer or json.loads)(text)
        if not isinstance(value, dict):
            raise TypeError
        # The columns allow NULL.
        updated_at = datetime.fromtimestamp(seconds(updated or created or 0), UTC)
        created_at = datetime.fromtimestamp(seconds(created), UTC) if created else updated_at
        ends = seconds(until) if until else NEVER
    except (TypeError, ValueError, OverflowError, RecursionError):
        why = "Its row's value is not a JSON object, or one of its times is not a date."
        return Unread(f"{prefix}/{key}", DamagedObjectError(why))
    item = Item(namespace=tuple(prefix.split(".")), key=key, value=value, created_at=created_at, updated_at=updated_at)
    # PostgreSQL rounds the TTL to whole minutes, and so a short one to 0.
    return Memory(item, None if ends == NEVER else (minutes or 1) * 60, ends)
