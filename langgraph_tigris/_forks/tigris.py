"""Native forks: Tigris makes a new bucket that shares its source's objects."""

from contextlib import suppress

from langgraph_tigris._errors import (
    ConfigurationError,
    ConflictError,
    UnavailableError,
    UnsupportedError,
)
from langgraph_tigris._forks import snapshots
from langgraph_tigris._forks.records import Fork, ForkRecords, has_forks, taken
from langgraph_tigris._io.requests import CreateBucket, DeleteBucket, HeadBucket, List, Op, Sleep
from langgraph_tigris._io.waves import one

SOURCE = "x-tigris-fork-source-bucket"
IS_PARENT = "x-tigris-is-fork-parent"
_WAIT_SECONDS = 60


def create(records: ForkRecords, name: str, version: str | None) -> Op[Fork]:
    record = records.new("native", name)
    fork = records.fork(record)
    if (yield from one(HeadBucket(fork.bucket))) is not None:
        raise taken(name)
    # First, so that erasure can report the fork even if we crash. The bucket's name decides a race.
    yield from records.claim(record)
    headers = {SOURCE: records.bucket} | ({f"{SOURCE}-snapshot": version} if version else {})
    try:
        created = yield from one(CreateBucket(fork.bucket, headers))
    except ConfigurationError:
        yield from records.delete(name)
        raise
    if created is None:
        raise taken(name)
    seen = None
    for attempt in range(_WAIT_SECONDS + 4):
        with suppress(ConfigurationError):
            if (seen := (yield from one(HeadBucket(fork.bucket)))) and seen.get(SOURCE) == records.bucket:
                yield [List(fork.prefix, limit=1, name=fork.bucket)]
                return fork
        yield [Sleep(min(0.05 * 2**attempt, 1))]
    if seen and SOURCE not in seen:
        yield [DeleteBucket(fork.bucket)]
        yield from records.delete(name)
        raise UnsupportedError(f"The server made an empty bucket and not a fork. {snapshots.NOT_A_SNAPSHOT_BUCKET}")
    raise UnavailableError(
        f"Fork {name!r} was requested, but bucket {fork.bucket!r} is not usable after {_WAIT_SECONDS} seconds. "
        "Check that the credentials reach it, and try open_fork later."
    )


def headers_of(records: ForkRecords, name: str) -> Op[dict[str, str] | None]:
    bucket = records.bucket_name(name)
    headers = yield from one(HeadBucket(bucket))
    if headers is not None and headers.get(SOURCE) != records.bucket:
        raise ConflictError(f"Bucket {bucket!r} is not a fork of {records.bucket!r}, so it is left alone.")
    return headers


def drop(records: ForkRecords, name: str) -> Op[None]:
    if (headers := (yield from headers_of(records, name))) is None:
        return
    if headers.get(IS_PARENT) == "true":
        raise has_forks(name)
    # Tigris's own tools spell the header both ways.
    yield [DeleteBucket(records.bucket_name(name), {"tigris-force-delete": "true", "x-tigris-force-delete": "true"})]
