"""LangGraph's MongoDB saver and store, with a `setup` like that of the other databases. It needs the extra.

Their constructors create indexes and rewrite old items, so here `setup` is what calls them.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.store.mongodb import MongoDBStore
from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import InvalidName, InvalidURI

from langgraph_tigris._databases import server_urls
from langgraph_tigris._io.threads import in_new_thread

# The names that LangGraph's own `from_conn_string` uses.
DATABASE, CHECKPOINTS, WRITES, ITEMS = "checkpointing_db", "checkpoints", "checkpoint_writes", "persistent-store"


class MongoSaver(MongoDBSaver):
    def __init__(self, database: Database[Any]) -> None:
        BaseCheckpointSaver.__init__(self)
        self.client, self.db, self.ttl = database.client, database, None
        self.checkpoint_collection, self.writes_collection = database[CHECKPOINTS], database[WRITES]

    def setup(self) -> Any:
        MongoDBSaver(self.client, self.db.name, CHECKPOINTS, WRITES)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """A thread that came from another saver has text for versions, which MongoDBSaver refuses."""
        if not isinstance(current, str):
            return super().get_next_version(current, channel)
        return f"{int(current.partition('.')[0]) + 1:032}.{secrets.randbelow(10**14):014}"


class MongoStore(MongoDBStore):
    # MongoDBStore takes an item's `ttl` and drops it. With this, LangGraph refuses one.
    supports_ttl = False

    def __init__(self, database: Database[Any]) -> None:
        self.collection, self.sep = database[ITEMS], "/"
        self.ttl_config, self.index_config, self._rerank_config = {}, {}, {}

    def setup(self) -> Any:
        MongoDBStore(self.collection)


class AsyncMongoSaver(MongoSaver):
    async def setup(self) -> None:
        await in_new_thread(super().setup)


class AsyncMongoStore(MongoStore):
    async def setup(self) -> None:
        await in_new_thread(super().setup)


@contextmanager
def connected(url: object, what: str, asynchronous: bool) -> Iterator[MongoSaver | MongoStore]:
    """It blocks either way, since the async methods of these classes run the sync driver in threads."""
    with server_urls.parsing(url, InvalidURI) as text:
        client: MongoClient[Any] = MongoClient(text)
    with client:
        with server_urls.parsing(url, InvalidName):
            database = client.get_default_database(DATABASE)
        # The driver connects at its first query, whose error would otherwise reach the graph unexplained.
        database.command("ping")
        if what == "saver":
            yield (AsyncMongoSaver if asynchronous else MongoSaver)(database)
        else:
            yield (AsyncMongoStore if asynchronous else MongoStore)(database)
