"""The node cache. Losing an entry costs only a recomputation, so it needs no stamps."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from langgraph.cache.base import FullKey, Namespace

from langgraph_tigris._errors import DamagedObjectError, EncryptionError, FormatVersionError
from langgraph_tigris._format import items, limits
from langgraph_tigris._io.pager import Pager, delete_under
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.waves import batches, delete, gather
from langgraph_tigris._store.expiry import sweep_temporary
from langgraph_tigris._store.table import ItemTable, expiry

_WIDTH = 64


def get(table: ItemTable, keys: Sequence[FullKey]) -> Op[dict[FullKey, Any]]:
    hits = yield from gather((_get(table, *key) for key in keys), _WIDTH)
    return dict(hit for hit in hits if hit)


def _get(table: ItemTable, namespace: Namespace, item_key: str) -> Op[tuple[FullKey, Any] | None]:
    """An entry that does not open is a miss. The node runs, and its result replaces the entry."""
    name = items.name(namespace, item_key)
    try:
        item = yield from table.read(name)
    except (DamagedObjectError, EncryptionError, FormatVersionError) as error:
        log_skipped({table.key(name): str(error)})
        return None
    if item is None or expiry(item) <= table.ctx.clock():
        return None
    try:
        return (tuple(namespace), item_key), table.ctx.codec.loads(*item.value)
    except Exception as error:
        log_skipped({table.key(name): f"Its value does not load ({type(error).__name__})."})
        return None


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


def sweep(table: ItemTable, skips: Skips) -> Op[int]:
    def is_spent(name: str) -> Op[bool]:
        try:
            item = yield from table.read(name)
        except DamagedObjectError:
            return True
        return item is not None and expiry(item) <= table.ctx.clock()

    pager, count = Pager(table.root), 0
    while page := (yield from pager.next()):
        for batch in batches((name for meta in page if (name := table.name(meta.key))), _WIDTH):
            spent = yield from gather((skips.attempt(table.key(name), is_spent(name)) for name in batch), _WIDTH)
            yield from delete(map(table.key, compress(batch, spent)))
            count += sum(map(bool, spent))
    yield from sweep_temporary(table.root)
    return count
