"""Opening a URL as a tool does: no stored type is imported, nothing is created, and no sweeper starts."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._api import settings
from langgraph_tigris._api.connection import ConnString
from langgraph_tigris._api.opening import Opening, PersistenceOptions, opened
from langgraph_tigris._api.persistence import Persistence
from langgraph_tigris._buckets import address
from langgraph_tigris._databases import databases
from langgraph_tigris._errors import ConfigurationError, UnsupportedError
from langgraph_tigris._format.opaque import OpaqueSerializer


class Inspection(Opening):
    sqlite_mode = "ro"

    def __init__(self, url: ConnString | None, create: bool, options: PersistenceOptions, embed: bool = False) -> None:
        super().__init__(url, options | {"setup": create and options.get("setup") is not False}, OpaqueSerializer())
        self.thread_ttl = self.store_ttl = None
        self.index = self.index if embed else None
        self.read_only = not create
        self.allow = options.get("allow")

    def check(self) -> None:
        if databases.kind(self.url) == "redis" and (self.allow is not None or settings.load().allow is not None):
            raise UnsupportedError("LangGraph's Redis saver loads the stored types itself, so allow cannot limit them.")
        if not self.read_only:
            databases.refuse_unmet(self.url, self.store_url, serde=None, setup=self.setup, index=self.index, ttl=None)
        # A mistyped path must not read as a place with no threads.
        for url in {self.url, self.store_url} if self.read_only else ():
            if databases.kind(url) == "sqlite":
                path = databases.sqlite_path(url)
            elif not databases.kind(url) and address.parse(url).scheme == "file":
                path = address.parse(url).name
            else:
                continue
            if not os.path.exists(path):
                raise ConfigurationError(f"{path!r} does not exist. Check the URL, or LANGGRAPH_TIGRIS_URL.")

    def database(self, url: ConnString, what: str, asynchronous: bool, **options: Any) -> Any:
        if self.read_only and databases.kind(url) == "sqlite":
            return _existing_sqlite(url, what, self.sqlite_mode)
        return super().database(url, what, asynchronous, **options)

    def parts(self, saver: Any, store: Any) -> tuple[Any, Any, Any]:
        own = saver.serde
        parts = super().parts(saver, store)
        if databases.kind(self.url) == "redis":
            # It stores JSON documents, which only its own serializer reads and writes.
            saver.serde = own
        return parts


@contextmanager
def _existing_sqlite(url: ConnString, what: str, mode: str) -> Iterator[Any]:
    """LangGraph's SQLite classes create and alter their tables on first use."""
    uri = f"{Path(databases.sqlite_path(url)).resolve().as_uri()}?mode={mode}"
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False, isolation_level=None)) as connection:
        holder = databases.load_class(url, what, False)(connection)
        holder.is_setup = True
        if what == "saver":
            holder._has_task_path = any(
                row[1] == "task_path" for row in connection.execute("pragma table_info(writes)")
            )
        yield holder


@contextmanager
def inspecting(
    url: ConnString | None,
    create: bool = False,
    options: PersistenceOptions | None = None,
    embed: bool = False,
    deletes: bool = False,
) -> Iterator[Persistence]:
    inspection = Inspection(url, create, options or {}, embed)
    inspection.sqlite_mode = "rw" if deletes else "ro"
    inspection.check()
    with databases.explained(inspection.url), fallback_of(inspection) as old, opened(inspection, old) as persistence:
        yield persistence


@contextmanager
def fallback_of(opening: Opening) -> Iterator[Persistence | None]:
    """Its classes are the sync ones, whichever ours are. An import calls them in a thread."""
    if opening.fallback_url is None:
        yield None
        return
    if databases.kind(opening.url):
        raise UnsupportedError("A fallback is for moving to a bucket or a folder, and this URL is a database's.")
    options: Any = {name: value for name, value in opening.options.items() if name != "prefix"}
    options["serde"] = opening.serde or JsonPlusSerializer()
    with inspecting(opening.fallback_url, options=options) as old:
        yield old
