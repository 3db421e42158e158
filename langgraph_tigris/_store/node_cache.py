"""The node cache. Losing an entry costs only a recomputation, so it needs no stamps."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.cache.base import FullKey, Namespace

from langgraph_tigris._format import items, limits
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import Listing, batches, delete, delete_under, gather
from langgraph_tigris._store.expiry import sweep_temporary
from langgraph_tigris._store.table import Shelf, expiry

_WIDTH = 64


def get(shelf: Shelf, keys: Sequence[FullKey]) -> Op[dict[FullKey, Any]]:
    found = yield from gather((shelf.read(items.name(*key)) for key in keys), _WIDTH)
    return {
        (tuple(namespace), item_key): shelf.ctx.codec.loads(*item.value)
        for (namespace, item_key), item in zip(keys, found, strict=True)
        if item and expiry(item) > shelf.ctx.clock()
    }


def put(shelf: Shelf, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> Op[None]:
    new = {
        items.name(*key): shelf.new(*key, value, ttl and min(max(ttl, 0), limits.TTL_MINUTES * 60))
        for key, (value, ttl) in pairs.items()
    }
    yield from gather((shelf.write(*pair) for pair in new.items()), _WIDTH)


def clear(shelf: Shelf, namespaces: Sequence[Namespace] | None) -> Op[None]:
    if namespaces is None:
        yield from delete_under(shelf.root)
    for namespace in namespaces or ():
        listing = Listing(folder := shelf.root + items.path(namespace))
        while page := (yield from listing.next()):
            yield from delete(stored.key for stored in page if "/" not in stored.key[len(folder) :])


def sweep(shelf: Shelf) -> Op[int]:
    listing, count = Listing(shelf.root), 0
    while page := (yield from listing.next()):
        for batch in batches(((name, stored) for stored in page if (name := shelf.name(stored.key))), _WIDTH):
            found = yield from shelf.read_listed(dict(batch))
            expired = [shelf.key(name) for name, item in found.items() if expiry(item) <= shelf.ctx.clock()]
            yield from delete(expired)
            count += len(expired)
    yield from sweep_temporary(shelf.root)
    return count
