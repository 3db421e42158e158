"""Which adapter a saver needs."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from langgraph_tigris._adapters.bucket_threads import BucketThreads
from langgraph_tigris._adapters.document_threads import MongoThreads, RedisThreads
from langgraph_tigris._adapters.sql import Database
from langgraph_tigris._adapters.threads import DatabaseThreads, Threads
from langgraph_tigris._databases.kinds import kind_of


def reader_of(saver: BaseCheckpointSaver[Any], is_source: bool) -> Threads:
    if hasattr(saver, "_runner"):
        return BucketThreads(saver)
    if database := Database.of(saver):
        return DatabaseThreads(saver, database, is_source)
    return {"mongodb": MongoThreads, "redis": RedisThreads}.get(kind_of(saver) or "", Threads)(saver)
