"""The store as one replayed turn sees it: what production held when the turn began, and the turn's own writes."""

import copy
from collections.abc import Callable, Generator, Iterable
from datetime import datetime
from itertools import takewhile
from typing import Any, TypeVar

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp
from langgraph.store.memory import InMemoryStore

from langgraph_tigris._conversations.replay import ITEMS

T = TypeVar("T")
# Yields an op for the fork's store, and gets its result.
_Asking = Generator[Op, Any, T]
_ItemId = tuple[tuple[str, ...], str]
_PAGE = 1000


class PastStore(BaseStore):
    supports_ttl = True

    def __init__(self, store: BaseStore, time: datetime, name: str, overwritten: list[_ItemId]) -> None:
        """The turn's writes get `name` as their last label. `overwritten` gets the items whose old value is lost."""
        self._store, self._time, self._name, self._overwritten = store, time, name, overwritten
        self._written: set[_ItemId] = set()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        asking, answer = self._batch(list(ops)), None
        try:
            while True:
                (answer,) = self._store.batch([asking.send(answer)])
        except StopIteration as stop:
            return list(stop.value)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        asking, answer = self._batch(list(ops)), None
        try:
            while True:
                (answer,) = await self._store.abatch([asking.send(answer)])
        except StopIteration as stop:
            return list(stop.value)

    def _batch(self, ops: list[Op]) -> _Asking[list[Result]]:
        results: list[Result] = [None] * len(ops)
        for at, op in enumerate(ops):
            if isinstance(op, GetOp):
                results[at] = yield from self._get(op._replace(refresh_ttl=False))
            elif isinstance(op, SearchOp):
                results[at] = yield from self._search(op._replace(refresh_ttl=False))
            elif isinstance(op, ListNamespacesOp):
                results[at] = yield from self._namespaces(op)
        for op in ops:
            if isinstance(op, PutOp):
                yield op._replace(namespace=(ITEMS, *op.namespace, self._name))
                self._written.add((tuple(op.namespace), op.key))
        return results

    def _get(self, op: GetOp) -> _Asking[Item | None]:
        if (tuple(op.namespace), op.key) in self._written:
            own = yield op._replace(namespace=(ITEMS, *op.namespace, self._name))
            return _as_named(own) if own else None
        item = yield op
        return item if item and self._is_visible(item) else None

    def _search(self, op: SearchOp) -> _Asking[list[SearchItem]]:
        found = yield from self._first(op, self._is_visible)
        if self._written:
            own = yield from self._first(op._replace(namespace_prefix=(ITEMS, *op.namespace_prefix)), self._is_own)
            found += map(_as_named, own)
            found.sort(key=lambda item: (item.score or 0, item.updated_at), reverse=True)
        return found[op.offset : op.offset + op.limit]

    def _first(self, op: SearchOp, counts: Callable[[Item], bool]) -> _Asking[list[SearchItem]]:
        """The items that count, from the first to the end of the page that `op` asks for."""
        wanted, found, offset = op.offset + op.limit, list[SearchItem](), 0
        while len(found) < wanted:
            page = yield op._replace(offset=offset, limit=(size := max(offset, 2 * wanted)))
            for item in page:
                if len(found) < wanted and counts(item):
                    found.append(item)
            offset += size
            if len(page) < size:
                break
        return found

    def _namespaces(self, op: ListNamespacesOp) -> _Asking[Result]:
        paths = (condition.path for condition in op.match_conditions or () if condition.match_type == "prefix")
        prefix = tuple(takewhile(lambda label: label != "*", next(paths, ())))
        # LangGraph's own store applies the conditions, to an empty item in each namespace.
        matcher = InMemoryStore()
        for item in (yield from self._all_under(prefix)):
            if item.created_at <= self._time and self._is_productions(item):
                matcher.batch([PutOp(item.namespace, "", {})])
        for item in filter(self._is_own, (yield from self._all_under((ITEMS, *prefix)))):
            matcher.batch([PutOp(_as_named(item).namespace, "", {})])
        return matcher.batch([op])[0]

    def _all_under(self, prefix: tuple[str, ...]) -> _Asking[list[SearchItem]]:
        found = list[SearchItem]()
        while page := (yield SearchOp(prefix, limit=_PAGE, offset=len(found), refresh_ttl=False)):
            found += page
        return found

    def _is_own(self, item: Item) -> bool:
        return item.namespace[-1] == self._name

    def _is_productions(self, item: Item) -> bool:
        return item.namespace[0] != ITEMS and (item.namespace, item.key) not in self._written

    def _is_visible(self, item: Item) -> bool:
        if not self._is_productions(item):
            return False
        if item.created_at <= self._time < item.updated_at and (item.namespace, item.key) not in self._overwritten:
            self._overwritten.append((item.namespace, item.key))
        return item.updated_at <= self._time


def _as_named(own: T) -> T:
    """Under the namespace that the turn gave it."""
    item: Any = copy.copy(own)
    item.namespace = item.namespace[1:-1]
    return item  # type: ignore[no-any-return]
