"""Erasing from LangGraph's PostgreSQL, SQLite and MongoDB stores.

It takes queries: their `search` can leave out expired rows, and SQLite's `delete` leaves an item's vectors behind.
"""

from collections.abc import Sequence
from typing import Any

from langgraph.store.base import BaseStore

from langgraph_tigris._databases import databases
from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._errors import InvalidArgumentError, UnsupportedError
from langgraph_tigris._io.requests import Call, Op
from langgraph_tigris._io.waves import one

# A namespace is stored as its labels joined by dots. LIKE would take _ for a wildcard, and in SQLite ignore case.
_IN_OR_BELOW = {
    "postgres": "prefix = %(path)s or starts_with(prefix, %(path)s || '.')",
    # The slash is the character after the dot.
    "sqlite": "prefix = :path or (prefix >= :path || '.' and prefix < :path || '/')",
}


class DatabaseStore:
    def __init__(self, store: BaseStore, namespaces: Sequence[Sequence[str]]) -> None:
        kind = kind_of(store)
        if kind is None or kind == "redis":
            raise UnsupportedError(
                f"{type(store).__name__} cannot erase. Keep the store in a bucket, PostgreSQL, SQLite or MongoDB."
            )
        if any("." in label or "\0" in label for namespace in namespaces for label in namespace):
            raise InvalidArgumentError("A namespace's label cannot hold a dot or a NUL.")
        self._store: Any = store
        self._kind = kind
        paths = {".".join(namespace) for namespace in namespaces}
        # What lies under another of them is erased, and counted, with that one.
        self._paths = sorted(path for path in paths if not any(path.startswith(f"{other}.") for other in paths))

    def has_items(self) -> Op[bool]:
        if self._kind == "mongodb":
            return (yield from self._documents("find_one", {})) is not None
        return bool((yield from self._rows("select 1 from store limit 1")))

    def erase(self, dry_run: bool) -> Op[int]:
        """Delete the items in and below the namespaces, expired ones too, and give their number."""
        if self._kind == "mongodb":
            return (yield from self._erase_documents(dry_run))
        where, count = _IN_OR_BELOW[self._kind], 0
        tables = [] if dry_run else (yield from self._tables())
        for path in self._paths:
            ((held,),) = yield from self._rows(f"select count(*) from store where {where}", path=path)
            count += held
            for table in tables:
                yield from self._rows(f"delete from {table} where {where}", path=path)
        return count

    def _erase_documents(self, dry_run: bool) -> Op[int]:
        count = 0
        for path in self._paths:
            where = {f"namespace.{place}": label for place, label in enumerate(path.split("."))}
            answer = yield from self._documents("count_documents" if dry_run else "delete_many", where)
            count += answer if dry_run else answer.deleted_count
        return count

    def _documents(self, method: str, where: dict[str, str]) -> Op[Any]:
        def run() -> Any:
            with databases.explained("of the store"):
                return getattr(self._store.collection, method)(where)

        return one(Call(run))

    def _tables(self) -> Op[list[str]]:
        """The tables to delete from. PostgreSQL deletes an item's vectors with it."""
        if self._kind == "postgres":
            return ["store"]
        # Without this, the deleted text stays in the file's free pages.
        yield from self._rows("pragma secure_delete = on")
        vectors = yield from self._rows("select 1 from sqlite_master where name = 'store_vectors'")
        return ["store_vectors", "store"] if vectors else ["store"]

    def _rows(self, query: str, **args: str) -> Op[list[tuple[Any, ...]]]:
        answers = not query.startswith("delete")

        def run() -> Any:
            with databases.explained("of the store"), self._store._cursor() as cursor:
                cursor.execute(query, args)
                return cursor.fetchall() if answers else []

        async def arun() -> Any:
            with databases.explained("of the store"):
                async with self._store._cursor() as cursor:
                    await cursor.execute(query, args)
                    return await cursor.fetchall() if answers else []

        rows = yield from one(Call(run, arun))
        return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]
