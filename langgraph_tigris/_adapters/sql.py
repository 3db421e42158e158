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

    def columns(self, table: str) -> set[str]:
        """Empty when there is no such table."""
        query = "select attname::text from pg_attribute where attrelid = to_regclass(?) and attnum > 0"
        if self.kind == "sqlite":
            query = "select name from pragma_table_info(?)"
        return {name for (name,) in self.rows(query, table)}

    def other_schemas(self, table: str) -> list[str]:
        """The PostgreSQL schemas that have LangGraph's table of this name, where this connection does not look."""
        query = """
            select nspname::text from pg_class c
            join pg_namespace n on n.oid = relnamespace join pg_attribute on attrelid = c.oid
            where relname = ? and attname = ? and relkind in ('r', 'p') and not pg_table_is_visible(c.oid) order by 1"""
        return [name for (name,) in self.rows(query, table, "prefix" if table == "store" else "checkpoint_ns")]

    def hides_rows(self, table: str) -> bool:
        return bool(self.rows("select row_security_active(to_regclass(?)::oid)", table)[0][0])

    def pages(self, table: str, order: list[str], more: str = "") -> Iterator[Any]:
        """Distinct keys, or with `more` whole rows. Paged by key, since an offset skips rows that tie or move."""
        columns, where, last = ", ".join(order), "", ()
        select = f"{columns}, {more}" if more else f"distinct {columns}"
        while rows := self.rows(f"select {select} from {table} {where} order by {columns} limit {_PAGE}", *last):
            yield from rows
            where, last = f"where ({columns}) > ({', '.join('?' * len(order))})", rows[-1][: len(order)]

    def namespaces(self, start: str) -> list[str]:
        """The store's prefixes that start so, and perhaps a few others."""
        if not self.columns("store") >= {"prefix", "key", "value"}:
            return []
        pattern = start.replace("\\", "_") + "%"
        return [text for (text,) in self.rows("select distinct prefix from store where prefix like ?", pattern)]

    def items(self, prefix: str | None = None) -> Iterator[Any]:
        """Rows of prefix, key, JSON, three times and the TTL. The store's own `get` needs the right to update."""
        columns = self.columns("store")
        # An application may have a table of its own by this name.
        if not columns >= {"prefix", "key", "value"}:
            return
        postgres = self.kind == "postgres"
        fields = {"value": "{}::text" if postgres else "cast({} as blob)"}
        for name in ("created_at", "updated_at", "expires_at"):
            # As a number, since a datetime cannot hold 'infinity'.
            fields[name] = "extract(epoch from {})::float8" if postgres else "{}"
        fields["ttl_minutes"] = "{}"
        more = (f"{form.format(name) if name in columns else 'null'} as {name}" for name, form in fields.items())
        if prefix is None:
            yield from self.pages("store", ["prefix", "key"], ", ".join(more))
        else:
            yield from self.rows(f"select prefix, key, {', '.join(more)} from store where prefix = ?", prefix)
