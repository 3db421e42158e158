"""A name for the database behind a saver or a store, which is the same whatever URL or role leads to it."""

import os
from typing import Any

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._format import names
from langgraph_tigris._migrate.readers.sql import Database

_POSTGRES = """
    select system_identifier::text, d.oid::text, to_regclass(?)::oid::text as relation
    from pg_control_system(), pg_database d where datname = current_database()"""


def origin_of(holder: Any, table: str) -> str | None:
    """None for what is no database, has no lasting name or lacks the table."""
    if kind_of(holder) == "mongodb":
        own = holder.checkpoint_collection if table == "checkpoints" else holder.collection
        found = [each["info"].get("uuid") for each in own.database.list_collections(filter={"name": own.name})]
        return names.digest(repr(found)) if any(found) else None
    database = Database.behind(holder)
    if database is None or not database.has(table):
        return None
    if database.kind == "sqlite":
        path = database.rows("pragma database_list")[0][2]
        return names.digest(f"{table} {os.path.realpath(path)}") if path else None
    if not database.rows("select has_function_privilege('pg_control_system()', 'execute')")[0][0]:
        return None
    return names.digest(repr(database.rows(_POSTGRES, table)))
