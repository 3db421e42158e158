"""The node cache. Losing an entry costs only a recomputation, so it needs no stamps."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.cache.base import FullKey, Namespace

from langgraph_tigris._format import items, limits
from langgraph_tigris._io.pager import Pager, delete_under
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import batches, delete, gather
from langgraph_tigris._store.expiry import sweep_temporary
from langgraph_tigris._store.table import ItemTable, expiry

_WIDTH = 64


def get(table: ItemTable, keys: Sequence[FullKey]) -> Op[dict[FullKey, Any]]:
    entries = yield from gather((table.read(items.name(*key)) for key in keys), _WIDTH)
    return {
        (tuple(namespace), item_key): table.ctx.codec.loads(*item.value)
        for (namespace, item_key), item in zip(keys, entries, strict=True)
        if item and expiry(item) > table.ctx.clock()
    }


def put(table: ItemTable, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> Op[None]:
    new = {
        items.name(*key): table.new(*key, value, ttl and min(max(ttl, 0), limits.TTL_MINUTES * 60))
        for key, (value, ttl) in pairs.items()
    }
    yield from gather((table.write(*pair) for pair in new.items()), _WIDTH)


def clear(table: ItemTable, namespaces: Sequence[Namespace] | None) -> Op[None]:
    if namespaces is None:
        yield from delete_under(table.root)
    for namespace in namespaces or ():
        pager = Pager(folder := table.root + items.path(namespace))
        while page := (yield from pager.next()):
            yield from delete(meta.key for meta in page if "/" not in meta.key[len(folder) :])


def sweep(table: ItemTable) -> Op[int]:
    pager, count = Pager(table.root), 0
    while page := (yield from pager.next()):
        for batch in batches(((name, meta) for meta in page if (name := table.name(meta.key))), _WIDTH):
            entries = yield from table.read_listed(dict(batch))
            expired = [table.key(name) for name, item in entries.items() if expiry(item) <= table.ctx.clock()]
            yield from delete(expired)
            count += len(expired)
    yield from sweep_temporary(table.root)
    return count
