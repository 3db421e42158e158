"""The few queries that LangGraph's database savers and stores offer no method for. They only read."""

from collections.abc import Iterator
from typing import Any

_PAGE = 200
_KINDS = {"PostgresSaver": "postgres", "PostgresStore": "postgres", "SqliteSaver": "sqlite", "SqliteStore": "sqlite"}


class Database:
    def __init__(self, holder: Any, kind: str) -> None:
        self._holder = holder
        self.kind = kind

    @classmethod
    def of(cls, holder: Any) -> "Database | None":
        # By name, since the packages are optional.
        kinds = (_KINDS.get(base.__name__) for base in type(holder).__mro__ if base.__module__.startswith("langgraph."))
        return next((cls(holder, kind) for kind in kinds if kind), None)

    def rows(self, query: str, *args: object) -> list[Any]:
        if self.kind == "sqlite":
            with self._holder.lock:
                return list(self._holder.conn.execute(query, args))
        with self._holder._cursor() as cursor:
            return [tuple(row.values()) for row in cursor.execute(query.replace("?", "%s"), args)]

    def has_table(self, table: str) -> bool:
        if self.kind == "sqlite":
            return bool(self.rows("select 1 from sqlite_master where name = ?", table))
        return bool(self.rows("select to_regclass(?) is not null", table)[0][0])

    def pages(self, table: str, order: list[str], more: str = "") -> Iterator[Any]:
        """The distinct rows of some columns. Paged by key, since an offset skips rows that tie or move."""
        columns, where, last = ", ".join(order), "", ()
        while rows := self.rows(
            f"select distinct {columns}{more} from {table} {where} order by {columns} limit {_PAGE}", *last
        ):
            yield from rows
            where, last = f"where ({columns}) > ({', '.join('?' * len(order))})", rows[-1][: len(order)]
