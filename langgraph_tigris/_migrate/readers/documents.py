"""Reading every item of a MongoDB or Redis store, whose own `search` and `list_namespaces` cannot page."""

import importlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import Item

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._format.packs import NEVER
from langgraph_tigris._migrate.readers.carried import seconds

_PAGE = 200
# An item, its TTL in seconds and when it expires; or the id of a document that is no item.
Held = tuple[Item, float | None, float] | str


def items(store: Any) -> Iterator[Held]:
    return _from_mongodb(store.collection) if kind_of(store) == "mongodb" else _from_redis(store)


def _from_mongodb(collection: Any) -> Iterator[Held]:
    # One index gives every item the same TTL.
    expiring = (index for index in collection.list_indexes() if list(index["key"]) == ["updated_at"])
    ttl = next((index.get("expireAfterSeconds") for index in expiring), None)
    # By key, since the server closes a cursor that waits ten minutes for a slow target. Unlike a plain $gt, $expr
    # compares ids of different types.
    after: dict[str, Any] = {}
    while page := list(collection.find(after, {"embedding": False}, sort=[("_id", 1)], limit=_PAGE)):
        after = {"$expr": {"$gt": ["$_id", {"$literal": page[-1]["_id"]}]}}
        for document in page:
            if (item := _item(document)) is None:
                yield str(document["_id"])
            elif (ends := NEVER if ttl is None else item.updated_at.timestamp() + ttl) > time.time():
                yield item, ttl, ends


def _item(document: dict[str, Any]) -> Item | None:
    match document:
        case {"namespace": [*labels], "key": str(key), "value": dict(value), "updated_at": datetime() as updated}:
            created = document.get("created_at")
            times = (created if isinstance(created, datetime) else updated, updated)
            first, last = (datetime.fromtimestamp(seconds(moment), UTC) for moment in times)
            return Item(namespace=tuple(labels), key=key, value=_plain(value), created_at=first, updated_at=last)
    return None


def _plain(value: Any) -> Any:
    """The driver gives a large number as its own Int64."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _from_redis(store: Any) -> Iterator[Held]:
    base, client = importlib.import_module("langgraph.store.redis.base"), store._redis
    for name in redis_documents(client, store.store_prefix):
        document, left = client.json().get(name), client.ttl(name)
        # It expired, or was written again under another name.
        if document is None or left == -2:
            continue
        try:
            item = base._row_to_item(base._decode_ns(document["prefix"]), document, store._deserialize_value)
        except (KeyError, TypeError, ValueError):
            yield name
            continue
        # Redis keeps only the time that is left.
        yield (item, None, NEVER) if left < 0 else (item, max(left, 1), time.time() + left)


def redis_documents(client: Any, prefix: str) -> list[str]:
    """The names of the JSON documents under a prefix. SCAN may give a name twice."""
    names = client.scan_iter(match=f"{prefix}:*", count=1000, _type="ReJSON-RL")
    return sorted({name.decode() if isinstance(name, bytes) else name for name in names})
