"""Tigris's snapshots. Other servers ignore their headers and answer 200, so each call checks the bucket first."""

from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from langgraph_tigris._errors import ConfigurationError, UnsupportedError
from langgraph_tigris._format import limits, names
from langgraph_tigris._io.requests import CreateBucket, DeleteBucket, HeadBucket, ListBuckets, Op, Sleep
from langgraph_tigris._io.waves import one
from langgraph_tigris._reports import Snapshot

ENABLE_SNAPSHOT = "x-tigris-enable-snapshot"
_SNAPSHOT = "x-tigris-snapshot"
_VERSION = "x-tigris-snapshot-version"
NOT_A_SNAPSHOT_BUCKET = (
    "This needs a Tigris bucket with snapshots enabled. Create one with setup(location=...), or enable them in the "
    "Tigris dashboard. Elsewhere, mode='overlay' forks without copying."
)


def enabled(bucket: str) -> Op[bool]:
    headers = (yield from one(HeadBucket(bucket))) or {}
    return headers.get(ENABLE_SNAPSHOT, "").lower() == "true"


def usable(bucket: str) -> Op[bool]:
    """A policy that is limited to the prefix denies HeadBucket, and still allows our own kinds of fork."""
    with suppress(ConfigurationError):
        return (yield from enabled(bucket))
    return False


def snapshots(bucket: str) -> Op[list[Snapshot]]:
    """Only for a bucket that has them `enabled`."""
    listed, token = [], None
    while True:
        lines, token = yield from one(ListBuckets({_SNAPSHOT: bucket}, token))
        for line in lines:
            version, named, name = line.partition("; name=")
            listed.append(_snapshot(version, unquote(name, errors="surrogatepass") if named else None))
        if not token:
            return sorted(listed, key=lambda each: int(each.version), reverse=True)


def snapshot(bucket: str, name: str) -> Op[Snapshot]:
    request = CreateBucket(bucket, {_SNAPSHOT: f"true; name={quote(names.to_bytes(name), safe='')}"})
    headers = yield from between_margins(request)
    return _snapshot((headers or {}).get(_VERSION, ""), name)


def between_margins(request: CreateBucket) -> Op[dict[str, str] | None]:
    """Tigris's own snapshots are times too, and one gateway's clock may differ from the next one's."""
    yield [Sleep(limits.SKEW_SECONDS)]
    headers = yield from one(request)
    yield [Sleep(limits.SKEW_SECONDS)]
    return headers


def drop(bucket: str, version: str) -> Op[None]:
    """Only for a version that `snapshots` gave. A server that ignores the header would delete an empty bucket."""
    yield [DeleteBucket(bucket, {_VERSION: version})]
    if any(each.version == version for each in (yield from snapshots(bucket))):
        raise UnsupportedError(f"The server still lists snapshot {version}. Delete it in the Tigris dashboard.")


def _snapshot(version: str, name: str | None) -> Snapshot:
    if not version.isdecimal():
        raise UnsupportedError(f"The server did not answer with a snapshot. {NOT_A_SNAPSHOT_BUCKET}")
    return Snapshot(version, name, datetime.fromtimestamp(int(version) / 1e9, UTC))
