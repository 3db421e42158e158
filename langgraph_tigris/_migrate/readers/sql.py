"""The few queries that LangGraph's database savers and stores offer no method for. They only read."""

import asyncio
import inspect
import json
from array import array
from collections.abc import Iterator
from typing import Any

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._errors import ConfigurationError, UnsupportedError

_PAGE = 200
_KINDS = {"PostgresSaver": "postgres", "PostgresStore": "postgres", "SqliteSaver": "sqlite", "SqliteStore": "sqlite"}
_OWN_COLUMNS = {"checkpoints": {"thread_id", "checkpoint_ns"}, "store": {"prefix", "key", "value"}}


class Database:
    def __init__(self, holder: Any, kind: str) -> None:
        self._holder = holder
        self.kind = kind

    @classmethod
    def of(cls, holder: Any) -> "Database | None":
        # By name, since the packages are optional.
        kinds = (_KINDS.get(base.__name__) for base in type(holder).__mro__ if base.__module__.startswith("langgraph."))
        return next((cls(holder, kind) for kind in kinds if kind), None)

    @classmethod
    def behind(cls, holder: Any) -> "Database | None":
        """Also for PostgreSQL's async and shallow classes, whose data we read only through their own methods."""
        return cls.of(holder) or (cls(holder, "postgres") if kind_of(holder) == "postgres" else None)

    def rows(self, query: str, *args: object) -> list[Any]:
        if self.kind == "sqlite":
            with self._holder.lock:
                return list(self._holder.conn.execute(query, args))
        query = query.replace("?", "%s")
        if inspect.iscoroutinefunction(self._holder.setup):
            return self._rows_on_its_loop(query, args)
        with self._holder._cursor() as cursor:
            return [tuple(row.values()) for row in cursor.execute(query, args)]

    def _rows_on_its_loop(self, query: str, args: tuple[object, ...]) -> list[Any]:
        async def ask() -> list[Any]:
            async with self._holder._cursor() as cursor:
                return [tuple(row.values()) async for row in await cursor.execute(query, args)]

        if asyncio._get_running_loop() is self._holder.loop:
            raise UnsupportedError(
                f"A sync call cannot wait for {type(self._holder).__name__} on its own event loop. Make the call in "
                "another thread, or use the async method."
            )
        return asyncio.run_coroutine_threadsafe(ask(), self._holder.loop).result()

    def check_encoding(self) -> None:
        if self.kind == "postgres" and self.rows("select current_setting('client_encoding') = 'SQL_ASCII'")[0][0]:
            raise ConfigurationError(
                "The connection's encoding is SQL_ASCII, so the driver gives bytes for text. Add client_encoding=utf8 "
                "to its connection string."
            )

    def columns(self, table: str) -> set[str]:
        """Empty when there is no such table."""
        query = "select attname::text from pg_attribute where attrelid = to_regclass(?) and attnum > 0"
        if self.kind == "sqlite":
            query = "select name from pragma_table_info(?)"
        return {name for (name,) in self.rows(query, table)}

    def has(self, table: str) -> bool:
        """For `checkpoints` and `store`. An application may have a table of its own by either name."""
        return self.columns(table) >= _OWN_COLUMNS[table]

    def has_rows(self, table: str) -> bool:
        """For PostgreSQL. A saver's role need not be able to read the store, and then the table's size must do."""
        if not self.has(table):
            return False
        may_read, size = self.rows(f"select has_table_privilege('{table}', 'select'), pg_relation_size('{table}')")[0]
        return bool(self.rows(f"select 1 from {table} limit 1") if may_read else size)

    def other_schemas(self, table: str, only_used: bool) -> list[str]:
        """The PostgreSQL schemas that have LangGraph's table of this name, where this connection does not look."""
        query = """
            select nspname::text from pg_class c
            join pg_namespace n on n.oid = relnamespace join pg_attribute on attrelid = c.oid
            where relname = ? and attname = ? and relkind in ('r', 'p') and not pg_table_is_visible(c.oid)
            and (not ? or relkind = 'p' or pg_relation_size(c.oid) > 0) order by 1"""
        column = "prefix" if table == "store" else "checkpoint_ns"
        return [name for (name,) in self.rows(query, table, column, only_used)]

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
        if not self.has("store"):
            return []
        pattern = start.replace("\\", "_") + "%"
        return [text for (text,) in self.rows("select distinct prefix from store where prefix like ?", pattern)]

    def vectors(self, prefix: str, key: str) -> list[list[float]]:
        """SQLite keeps each as 32-bit floats, and pgvector prints each as a JSON array."""
        column = "embedding" if self.kind == "sqlite" else "embedding::text"
        query = f"select {column} from store_vectors where prefix = ? and key = ? order by field_name"
        found = (each for (each,) in self.rows(query, prefix, key) if each)
        return [json.loads(each) if isinstance(each, str) else array("f", each).tolist() for each in found]

    def items(self, prefix: str | None = None) -> Iterator[Any]:
        """Rows of prefix, key, JSON, three times and the TTL. The store's own `get` needs the right to update."""
        columns = self.columns("store")
        if not columns >= _OWN_COLUMNS["store"]:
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
