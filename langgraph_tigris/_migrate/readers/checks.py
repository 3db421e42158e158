"""Whether an old saver or store shows all that it holds. What it hides would be taken for empty, or for deleted."""

from typing import Any

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._errors import ConfigurationError, EncryptionError
from langgraph_tigris._first_use.legacy import has_legacy_threads
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._io.pager import exists
from langgraph_tigris._migrate.readers.ours import is_on_a_bucket
from langgraph_tigris._migrate.readers.sql import Database

_TABLES = {"checkpoints": ("checkpoints", "checkpoint_blobs", "checkpoint_writes"), "store": ("store", "store_vectors")}
TO_DECRYPT = "If you mean to decrypt them, pass allow_unencrypted=True or set LANGGRAPH_TIGRIS_ALLOW_UNENCRYPTED."


def encrypts(holder: object) -> bool:
    serde = holder._ctx.codec.serde if is_on_a_bucket(holder) else getattr(holder, "serde", None)
    return isinstance(serde, EncryptedSerializer)


def check_source(holder: object, table: str) -> None:
    """`table` is "checkpoints" for a saver, and "store" for a store."""
    if kind_of(holder) == "mongodb":
        _check_mongodb(holder, table)
    elif database := Database.behind(holder):
        if database.kind == "postgres":
            _check_postgres(database, table)
        if not (database.columns("checkpoints") or database.has("store")):
            raise ConfigurationError("The database has none of LangGraph's tables. Check its name in the URL.")


def check_fallback(holder: object, table: str, target: Codec) -> None:
    check_source(holder, table)
    if encrypts(holder) and not (isinstance(target.serde, EncryptedSerializer) or target.allow_unencrypted):
        raise EncryptionError(
            "The fallback's threads or items are encrypted, and the bucket would hold them in plain text. Give it a "
            f"key as well. {TO_DECRYPT}"
        )
    if not is_on_a_bucket(holder):
        return
    if not holder._run(exists(holder._ctx.keys.prefix)):
        raise ConfigurationError("The fallback has no threads or items. Check its URL and prefix.")
    if table == "checkpoints" and holder._run(has_legacy_threads(holder._ctx)):
        raise ConfigurationError(
            "The fallback has threads of langgraph-checkpoint-tigris 0.1.0, which only migrate reads. Migrate them, "
            "and delete its folder checkpoints/."
        )


def _check_postgres(database: Database, table: str) -> None:
    database.check_encoding()
    for name in _TABLES[table]:
        if database.hides_rows(name):
            raise ConfigurationError(
                f"The table `{name}` has row-level security, which may hide rows from this role. Connect as the "
                "table's owner, or as a role with BYPASSRLS."
            )
    if schemas := _overlooked_schemas(database, table):
        raise ConfigurationError(
            f"LangGraph's table `{table}` is in the schema {' and '.join(map(repr, schemas))}, which was not read. "
            f"Add options=-csearch_path%3D{schemas[0]} to the URL's query, and give the role USAGE on the schema. "
            "If the threads and the store are in two schemas, name both, with a comma between them."
        )


def _overlooked_schemas(database: Database, table: str) -> list[str]:
    if database.has_rows(table):
        return []
    # A setup() with the wrong search path leaves empty tables, so their being here proves nothing.
    schemas = database.other_schemas(table, only_used=database.has(table))
    sibling = "store" if table == "checkpoints" else "checkpoints"
    if not database.has_rows(sibling):
        return schemas
    # This application uses only the sibling. A schema where that is in use too is another application's.
    theirs = database.other_schemas(sibling, only_used=True)
    return [schema for schema in schemas if schema not in theirs]


def _check_mongodb(holder: Any, table: str) -> None:
    own = holder.checkpoint_collection if table == "checkpoints" else holder.collection
    database = own.database
    names = set(database.list_collection_names(authorizedCollections=True, nameOnly=True))
    # Where the AsyncMongoDBSaver of earlier releases wrote.
    if table == "checkpoints" and "checkpoints_aio" in names - {own.name} and database["checkpoints_aio"].find_one():
        raise ConfigurationError(
            "The collection `checkpoints_aio` has threads that would not be read. Use a MongoDBSaver that names it and "
            f"`checkpoint_writes_aio`. If `{own.name}` has threads too, migrate those others first, and then rename "
            "`checkpoints_aio`."
        )
    if not names & {own.name, "checkpoints", "checkpoints_aio", "persistent-store"}:
        raise ConfigurationError(
            f"The database {database.name!r} has none of LangGraph's collections. Name theirs in the URL's path. "
            "LangGraph's own classes use 'checkpointing_db' unless they are given another."
        )
    if table == "checkpoints" and own.find_one({"thread_id": {"$not": {"$type": "string"}}}, ["thread_id"]):
        raise ConfigurationError(
            "Some checkpoints have a thread_id that is not text, and MongoDBSaver cannot read those. Convert the ids "
            "to text in both of its collections."
        )
