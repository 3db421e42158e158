"""Which adapter a saver needs."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._migrate.readers.bucket_threads import BucketThreads
from langgraph_tigris._migrate.readers.document_threads import MongoThreads, RedisThreads
from langgraph_tigris._migrate.readers.sql import Database
from langgraph_tigris._migrate.readers.threads import DatabaseThreads, Threads


def reader_of(saver: BaseCheckpointSaver[Any], is_source: bool) -> Threads:
    if hasattr(saver, "_runner"):
        return BucketThreads(saver)
    if database := Database.of(saver):
        return DatabaseThreads(saver, database, is_source)
    return {"mongodb": MongoThreads, "redis": RedisThreads}.get(kind_of(saver) or "", Threads)(saver)
