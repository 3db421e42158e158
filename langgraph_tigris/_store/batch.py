"""A batch of store operations: everything is checked, then the reads run, then the puts."""

from collections.abc import Iterable, Mapping

from langgraph.store import base
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp

from langgraph_tigris._errors import DamagedObjectError, EncryptionError, InvalidArgumentError
from langgraph_tigris._format import items, limits
from langgraph_tigris._format.items import Stamp
from langgraph_tigris._format.records import Item
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import both, delete, gather, one
from langgraph_tigris._store import expiry, filters, search
from langgraph_tigris._store.table import NEVER, ItemTable
from langgraph_tigris._store.table import expiry as expiry_of
from langgraph_tigris._store.vectors import Index

_WIDTH = 64


def batch(table: ItemTable, index: Index | None, ops: list[base.Op]) -> Op[list[base.Result]]:
    for op in ops:
        _check(op)
    last = {items.name(op.namespace, str(op.key)): at for at, op in enumerate(ops) if isinstance(op, PutOp)}
    puts = {name: op for name, at in sorted(last.items(), key=lambda pair: pair[1]) if isinstance(op := ops[at], PutOp)}
    reads = gather((_read(table, index, op) for op in ops), _WIDTH)
    new, results = yield from both(_prepare(table, index, puts), reads)
    yield from gather((put(table, name, new[name]) if name in new else _delete(table, name) for name in puts), _WIDTH)
    return results


def _check(op: base.Op) -> None:
    if not isinstance(op, GetOp | PutOp | SearchOp | ListNamespacesOp):
        raise InvalidArgumentError(f"{type(op).__name__} is not a store operation.")
    base.validate_op_namespace(op)
    if isinstance(op, SearchOp | ListNamespacesOp) and min(op.limit, op.offset) < 0:
        raise InvalidArgumentError("limit and offset cannot be negative.")
    if isinstance(op, SearchOp):
        filters.predicate(op.filter)
    if isinstance(op, PutOp):
        limits.check_minutes("ttl", op.ttl)
        if not isinstance(op.value, Mapping | None):
            raise InvalidArgumentError(f"A store value must be a dict, not {type(op.value).__name__}.")


def _read(table: ItemTable, index: Index | None, op: base.Op) -> Op[base.Result]:
    if isinstance(op, SearchOp):
        return (yield from search.search(table, index, op))
    if isinstance(op, ListNamespacesOp):
        return (yield from search.list_namespaces(table, op))
    return (yield from _get(table, op)) if isinstance(op, GetOp) else None


def _get(table: ItemTable, op: GetOp) -> Op[base.Item | None]:
    name = items.name(op.namespace, str(op.key))
    item = yield from table.read(name)
    while item and (expiry_of(item) <= table.ctx.clock() or (op.refresh_ttl and expiry.wants_refresh(table, item, []))):
        stamps = yield from table.stamps_of(name)
        if expiry_of(item, stamps) > table.ctx.clock():
            if op.refresh_ttl:
                yield from expiry.refresh(table, name, item, stamps)
            break
        # Its stamps may have gone because a put has just replaced it.
        earlier, item = item, None if expiry.of_version(stamps, item) else (yield from table.read(name))
        if item == earlier:
            return None
    return base.Item(**search.fields_of(table, item)) if item else None


def _prepare(table: ItemTable, index: Index | None, puts: Mapping[str, PutOp]) -> Op[dict[str, Item]]:
    new, texts = {}, {}
    for name, op in puts.items():
        if op.value is not None:
            new[name] = table.new(op.namespace, str(op.key), dict(op.value), op.ttl and op.ttl * 60)
            texts[name] = index.texts(op.value, op.index) if index else []
    vectors = (yield from index.embed(_distinct(texts.values()))) if index else {}
    return {name: item._replace(vectors=tuple(vectors[text] for text in texts[name])) for name, item in new.items()}


def _distinct(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(text for texts in lists for text in texts))


def put(table: ItemTable, name: str, item: Item) -> Op[None]:
    """The stamp lands first: a search trusts that no item is newer than its stamps, and a sweep looks for it."""
    stamping = one(Put(table.stamp_key(Stamp(name, item.seq, expiry_of(item)))))
    (old, stamps), _ = yield from both(both(_old(table, name), table.stamps_of(name)), stamping)
    expiring = old is not None and old.ttl is not None
    # One sweep may have taken the item while another is about to, so the stamps count even with no item.
    if expiring or any(each.stamp.seq != item.seq and each.stamp.expiry != NEVER for each in stamps):
        stamps = yield from expiry.wait_for_sweeps(table, name)
    if old is None:
        yield from table.write(name, item)
        return
    if expiry_of(old, stamps) > item.updated_at:
        item = item._replace(created_at=min(old.created_at, item.created_at))
    steps = [table.write(name, item), delete(expiry.of_version(stamps, old))]
    # Stamps hold an expiring item's refreshes, so they must not go before it does.
    yield from gather(steps, 1 if expiring else 2)


def _old(table: ItemTable, name: str) -> Op[Item | None]:
    try:
        return (yield from table.read(name))
    except (DamagedObjectError, EncryptionError):
        # Putting it again is the repair.
        return None


def _delete(table: ItemTable, name: str) -> Op[None]:
    stamps = yield from table.stamps_of(name)
    yield from delete([table.key(name), *(each.key for each in stamps if each.stamp.expiry is not None)])
    table.ctx.cache.drop(table.key(name))
