"""Search and list_namespaces. Stamps give the order, so that only what may be returned is downloaded."""

from collections.abc import Callable
from datetime import UTC, datetime
from itertools import takewhile
from math import inf
from typing import Any

from langgraph.store.base import ListNamespacesOp, MatchCondition, SearchItem, SearchOp

from langgraph_tigris._format import items, keys, names
from langgraph_tigris._format.records import Item
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both, gather
from langgraph_tigris._store import expiry, filters
from langgraph_tigris._store.table import Contents, ItemTable, namespace_of
from langgraph_tigris._store.table import expiry as expiry_of
from langgraph_tigris._store.vectors import Index


def fields_of(table: ItemTable, item: Item) -> dict[str, Any]:
    """The arguments of LangGraph's Item."""
    return {
        "namespace": namespace_of(item),
        "key": names.to_text(item.key),
        "value": table.ctx.codec.loads(*item.value),
        "created_at": datetime.fromtimestamp(item.created_at, UTC),
        "updated_at": datetime.fromtimestamp(item.updated_at, UTC),
    }


def search(table: ItemTable, index: Index | None, op: SearchOp) -> Op[list[SearchItem]]:
    prefix = tuple(op.namespace_prefix)
    start, exact = items.under(prefix)
    embedding = gather([index.embed_query(op.query)] if index and op.query else [])
    contents, query = yield from both(table.contents(start), embedding)
    now, passes = table.ctx.clock(), filters.predicate(op.filter)

    def wanted(name: str, item: Item) -> bool:
        return (
            expiry_of(item, contents.stamps[name]) > now
            and (exact or namespace_of(item)[: len(prefix)] == prefix)
            and (not op.filter or passes(table.ctx.codec.loads(*item.value)))
        )

    end = op.offset + op.limit
    matching = yield from _newest(table, contents, wanted, len(contents.items) if query else end)
    scores = index.scores(query[0], matching) if index and query else {}
    order = sorted(matching, key=lambda name: (scores.get(name, -inf), matching[name].seq), reverse=True)[
        op.offset : end
    ]
    if op.refresh_ttl:
        yield from gather((expiry.refresh(table, name, matching[name], contents.stamps[name]) for name in order), 64)
    return [SearchItem(**fields_of(table, matching[name]), score=scores.get(name)) for name in order]


def _newest(
    table: ItemTable, contents: Contents, wanted: Callable[[str, Item], bool], count: int
) -> Op[dict[str, Item]]:
    """At least the `count` newest wanted items. An item is never newer than its newest stamp."""
    bounds = {name: max((s.stamp.seq for s in contents.stamps[name]), default=keys.END) for name in contents.items}
    waiting = sorted(bounds, key=bounds.__getitem__)
    matching: dict[str, Item] = {}
    size = count
    while waiting and sum(item.seq > bounds[waiting[-1]] for item in matching.values()) < count:
        batch, waiting = waiting[-size:], waiting[:-size]
        read = yield from table.read_listed({name: contents.items[name] for name in batch})
        matching.update((name, item) for name, item in read.items() if wanted(name, item))
        size *= 4
    return matching


def list_namespaces(table: ItemTable, op: ListNamespacesOp) -> Op[list[tuple[str, ...]]]:
    conditions = op.match_conditions or ()
    known = [tuple(takewhile("*".__ne__, each.path)) for each in conditions if each.match_type == "prefix"]
    contents = yield from table.contents(items.under(max(known, key=len, default=()))[0])
    now = table.ctx.clock()
    folders: dict[str, list[str]] = {}
    for name in contents.items:
        folders.setdefault(name[: name.rfind("/") + 1], []).append(name)

    def namespace(path: str, members: list[str]) -> Op[tuple[str, ...] | None]:
        """None when every item in it has expired."""
        live = [name for name in members if expiry.surely_live(contents.stamps[name], now)]
        if live and (parsed := items.parse_path(path)) is not None:
            return parsed
        for batch in (live[:1], members):
            for name, item in (yield from table.read_listed({name: contents.items[name] for name in batch})).items():
                if expiry_of(item, contents.stamps[name]) > now:
                    return namespace_of(item)
        return None

    live_namespaces = yield from gather((namespace(*folder) for folder in folders.items()), 64)
    matching = {ns[: op.max_depth] for ns in live_namespaces if ns and all(_meets(ns, each) for each in conditions)}
    return sorted(matching)[op.offset : op.offset + op.limit]


def _meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    length = len(condition.path)
    part = namespace[:length] if condition.match_type == "prefix" else namespace[len(namespace) - length :]
    return length <= len(namespace) and all(
        want in ("*", label) for want, label in zip(condition.path, part, strict=True)
    )
