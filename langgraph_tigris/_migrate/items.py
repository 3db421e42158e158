"""Moving store items. A bucket takes their times, TTL and vectors; other stores take what `put` does."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from langgraph_tigris._api.stores import Store
from langgraph_tigris._errors import ConflictError, UnsupportedError
from langgraph_tigris._format import items
from langgraph_tigris._format.items import Stamp
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import batches, gather
from langgraph_tigris._migrate import export
from langgraph_tigris._migrate.entries import fingerprint
from langgraph_tigris._migrate.sql import Database
from langgraph_tigris._store import batch as store_batch
from langgraph_tigris._store.search import fields_of
from langgraph_tigris._store.table import NEVER, ItemTable, expiry

_BATCH = 64
_ALL = 2**31 - 1


class Memory(NamedTuple):
    item: Item
    ttl_seconds: float | None = None
    expires_at: float = NEVER
    # None when the source cannot tell, so that the target's index embeds the item.
    vectors: tuple[bytes, ...] | None = None


def move(source: BaseStore, target: BaseStore) -> Iterator[tuple[int, int]]:
    """Yields, batch by batch, how many items were verified and how many of those had to be copied."""
    for batch in batches(_read(source), _BATCH):
        lacking = _differing(batch, target, copied=False)
        if isinstance(target, Store):
            target._run(_put(target, lacking))
        else:
            _put_elsewhere(target, lacking)
        _differing(lacking, target, copied=True)
        yield len(batch), len(lacking)


def _differing(batch: list[Memory], target: BaseStore, copied: bool) -> list[Memory]:
    in_target: list[Any] = target.batch([GetOp(each.item.namespace, each.item.key, False) for each in batch])
    differing = []
    for memory, there in zip(batch, in_target, strict=True):
        item = memory.item
        if memory.expires_at <= time.time() or (there and fingerprint(there.value) == fingerprint(item.value)):
            continue
        if copied or (there and _seconds(there.updated_at) > _seconds(item.updated_at) + 1):
            why = (
                "does not read back as it was stored"
                if copied
                else "is newer in the target. Delete it there to replace it"
            )
            raise ConflictError(f"Store item {item.key!r} in {item.namespace!r} {why}.")
        differing.append(memory)
    return differing


def _read(store: BaseStore) -> Iterator[Memory]:
    if isinstance(store, Store):
        table = ItemTable(store._ctx)
        for item, expires_at in store._driver.stream(export.items(table)):
            yield Memory(Item(**fields_of(table, item)), item.ttl, expires_at, item.vectors)
    elif (database := Database.of(store)) is None:
        for namespace in store.list_namespaces(limit=_ALL):
            in_and_below = store.search(namespace, limit=_ALL, refresh_ttl=False)
            yield from (Memory(item) for item in in_and_below if item.namespace == namespace)
    elif database.has_table("store"):
        for rows in batches(database.pages("store", ["prefix", "key"], ", ttl_minutes, expires_at"), _BATCH):
            read: list[Any] = store.batch([GetOp(tuple(row[0].split(".")), row[1], False) for row in rows])
            for (*_, minutes, until), item in zip(rows, read, strict=True):
                if item and (ends := _seconds(until) if until else NEVER) > time.time():
                    # PostgreSQL rounds the TTL to whole minutes, and so a short one to 0.
                    yield Memory(item, None if until is None else (minutes or 1) * 60, ends)


def _put(store: Store, batch: list[Memory]) -> Op[None]:
    table, index = ItemTable(store._ctx), store._index
    texts = [index.texts(each.item.value, None) if index and each.vectors is None else [] for each in batch]
    vectors = (yield from index.embed(list({text: None for some in texts for text in some}))) if index else {}

    def put(memory: Memory, own_texts: list[str]) -> Op[None]:
        source, name = memory.item, items.name(memory.item.namespace, memory.item.key)
        item = table.new(source.namespace, source.key, source.value, memory.ttl_seconds)
        updated_at = _seconds(source.updated_at)
        item = item._replace(
            # Search orders by seq, which must follow the source's times and not the order of copying.
            seq=f"{round(updated_at * 1e6):014x}{item.seq[14:]}",
            created_at=_seconds(source.created_at),
            updated_at=updated_at,
            vectors=memory.vectors or tuple(vectors[text] for text in own_texts),
        )
        if memory.expires_at > expiry(item):
            yield [Put(table.stamp_key(Stamp(name, item.seq, memory.expires_at)))]
        yield from store_batch.put(table, name, item)

    yield from gather(map(put, batch, texts), _BATCH)


def _put_elsewhere(store: BaseStore, batch: list[Memory]) -> None:
    if not store.supports_ttl and any(each.ttl_seconds for each in batch):
        raise UnsupportedError(f"{type(store).__name__} has no TTL, so items that should expire would stay for ever.")
    puts = [
        PutOp(
            each.item.namespace,
            each.item.key,
            each.item.value,
            ttl=each.ttl_seconds and math.ceil(each.ttl_seconds / 60),
        )
        for each in batch
    ]
    store.batch(puts)


def _seconds(moment: datetime | str) -> float:
    """SQLite gives text, in UTC without saying so."""
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
