"""What a migration would leave behind with no error to say so."""

import warnings
from typing import Any

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_tigris._adapters.kinds import kind_of
from langgraph_tigris._adapters.sql import Database
from langgraph_tigris._api.stores import Store
from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._migrate.ends import End


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def check_tables(source: End, found_nothing: bool) -> None:
    """PostgreSQL hides the tables of other schemas, and the rows that a policy keeps from the role."""
    for holder, table in ((source.saver, "checkpoints"), (source.store, "store")):
        database = Database.of(holder)
        if database is None or database.kind != "postgres":
            continue
        if database.hides_rows(table):
            warn(f"The source's table `{table}` has row-level security, so only the rows that this role sees moved.")
        if (found_nothing or not database.columns(table)) and (schemas := database.other_schemas(table)):
            where = (
                f"LangGraph's table `{table}` is in the schema {' and '.join(map(repr, schemas))}, which was not read. "
                f"Add options=-csearch_path%3D{schemas[0]} to the URL's query, and give the role USAGE on the schema."
            )
            if found_nothing:
                raise ConfigurationError(where)
            warn(where)
    database = Database.of(source.saver)
    if found_nothing and source.side.url and database and not any(map(database.columns, ("checkpoints", "store"))):
        raise ConfigurationError("The database has none of LangGraph's tables. Check its name in the URL.")
    if kind_of(source.saver) == "mongodb":
        _check_collections(source.saver, found_nothing and bool(source.side.url))


def _check_collections(saver: Any, must_exist: bool) -> None:
    own = saver.checkpoint_collection
    names = set(saver.db.list_collection_names(authorizedCollections=True, nameOnly=True))
    # Where the AsyncMongoDBSaver of earlier releases wrote.
    if "checkpoints_aio" in names - {own.name}:
        warn("The collection `checkpoints_aio` was not read. Pass migrate a MongoDBSaver that names it.")
    elif must_exist and not names & {own.name, "persistent-store"}:
        raise ConfigurationError(
            f"The database {saver.db.name!r} has none of LangGraph's collections. Name theirs in the URL's path. "
            "LangGraph's own classes use 'checkpointing_db' unless they are given another."
        )
    if own.find_one({"thread_id": {"$not": {"$type": "string"}}}, ["thread_id"]):
        warn("Some checkpoints have a thread_id that is not text. MongoDBSaver cannot read them, so they did not move.")


def has_vectors(store: Any) -> bool:
    """For a store that is no bucket, and so does not hand its vectors over."""
    if database := Database.of(store):
        return bool(database.columns("store_vectors"))
    if kind_of(store) == "mongodb":
        return store.collection.find_one({"embedding": {"$exists": True}}, ["_id"]) is not None
    if kind_of(store) == "redis":
        return any(store._redis.scan_iter(match=f"{store.vector_prefix}:*", count=1000))
    return bool(getattr(store, "index_config", None))


def check_items(source: End, target: End, lost_vectors: bool) -> None:
    if lost_vectors:
        warn(
            "The items have vectors in the source and none in the target, where a search by meaning will miss them. "
            "To embed them, run this again with replace, and with index= or LANGGRAPH_TIGRIS_EMBED."
        )
    encrypted = isinstance(source.store, Store) and isinstance(source.store._ctx.codec.serde, EncryptedSerializer)
    if (encrypted or isinstance(source.saver.serde, EncryptedSerializer)) and kind_of(target.store):
        warn("LangGraph's database stores cannot encrypt, so the items are in plain text in the target.")
