"""Which reader a saver needs."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._migrate.readers.bucket_threads import BucketThreads
from langgraph_tigris._migrate.readers.document_threads import MongoThreads, RedisThreads
from langgraph_tigris._migrate.readers.ours import is_on_a_bucket
from langgraph_tigris._migrate.readers.sql import Database
from langgraph_tigris._migrate.readers.threads import DatabaseThreads, ThreadReader, Threads


def reader_of(saver: BaseCheckpointSaver[Any]) -> ThreadReader:
    is_ours = is_on_a_bucket(saver)
    return BucketThreads(saver) if is_ours else foreign(saver, is_source=True)


def foreign(saver: BaseCheckpointSaver[Any], is_source: bool) -> Threads:
    """For a saver that is not ours."""
    if database := Database.of(saver):
        return DatabaseThreads(saver, database, is_source)
    return {"mongodb": MongoThreads, "redis": RedisThreads}.get(kind_of(saver) or "", Threads)(saver)
