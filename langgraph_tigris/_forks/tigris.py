"""Native forks: Tigris makes a new bucket that shares its source's objects."""

from contextlib import suppress

from langgraph_tigris._errors import (
    ConfigurationError,
    ConflictError,
    UnavailableError,
    UnsupportedError,
)
from langgraph_tigris._first_use.bucket import GLOBAL, REGIONS, location_of_bucket
from langgraph_tigris._forks import tigris_snapshots
from langgraph_tigris._forks.records import Fork, ForkRecords, has_forks, taken
from langgraph_tigris._io.requests import CreateBucket, DeleteBucket, HeadBucket, List, Op, Sleep
from langgraph_tigris._io.waves import one

SOURCE = "x-tigris-fork-source-bucket"
IS_PARENT = "x-tigris-is-fork-parent"
_WAIT_SECONDS = 60
# Tigris's own tools spell the header both ways.
_FORCE = {"tigris-force-delete": "true", "x-tigris-force-delete": "true"}


def create(records: ForkRecords, name: str, version: str | None) -> Op[Fork]:
    headers = {SOURCE: records.bucket} | ({f"{SOURCE}-snapshot": version} if version else {})
    # Tigris does not promise that a fork inherits its source's location. The fork's first write checks what it got.
    location = yield from location_of_bucket()
    if location not in (None, GLOBAL):
        headers[REGIONS] = str(location)
    while True:
        # The record comes first, so that erasure can report the fork even if we crash.
        wanted = records.new("native", name)
        record = yield from records.claim(wanted)
        fork = records.fork(record)
        try:
            request = CreateBucket(fork.bucket, headers)
            if (yield from one(request) if version else tigris_snapshots.between_margins(request)) is None:
                raise taken(name)
            break
        except ConfigurationError:
            yield from records.delete(name)
            # If we took over the record of a drop that crashed, Tigris may still refuse its bucket's name.
            if record == wanted:
                raise
    yield from _wait(records, name, fork)
    if (yield from records.get(name)) != record:
        yield [DeleteBucket(fork.bucket, _FORCE)]
        raise ConflictError(f"Another process made or dropped fork {name!r} at the same time. See forks().")
    return fork


def _wait(records: ForkRecords, name: str, fork: Fork) -> Op[None]:
    seen = None
    for attempt in range(_WAIT_SECONDS + 4):
        with suppress(ConfigurationError):
            seen = yield from one(HeadBucket(fork.bucket))
            if seen and seen.get(SOURCE) == records.bucket:
                yield [List(fork.prefix, limit=1, name=fork.bucket)]
                return
        yield [Sleep(min(0.05 * 2**attempt, 1))]
    if seen and SOURCE not in seen:
        yield [DeleteBucket(fork.bucket)]
        yield from records.delete(name)
        raise UnsupportedError(
            f"The server made an empty bucket and not a fork. {tigris_snapshots.NOT_A_SNAPSHOT_BUCKET}"
        )
    raise UnavailableError(
        f"Fork {name!r} was requested, but bucket {fork.bucket!r} is not usable after {_WAIT_SECONDS} seconds. "
        "Check that the credentials reach it, and try open_fork later."
    )


def headers_of(source: str, bucket: str) -> Op[dict[str, str] | None]:
    headers = yield from one(HeadBucket(bucket))
    if headers is not None and headers.get(SOURCE) != source:
        raise ConflictError(f"Bucket {bucket!r} is not a fork of {source!r}, so it is left alone.")
    return headers


def drop(source: str, bucket: str, name: str) -> Op[None]:
    headers = yield from headers_of(source, bucket)
    if headers is None:
        return
    if headers.get(IS_PARENT) == "true":
        raise has_forks(name)
    yield [DeleteBucket(bucket, _FORCE)]
