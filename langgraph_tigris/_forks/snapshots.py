"""Tigris's snapshots. Other servers ignore their headers and answer 200, so each call checks the bucket first."""

from datetime import UTC, datetime
from urllib.parse import quote, unquote

from langgraph_tigris._errors import ConflictError, InvalidArgumentError, UnsupportedError
from langgraph_tigris._format import limits, names
from langgraph_tigris._io.requests import CreateBucket, HeadBucket, ListBuckets, Op
from langgraph_tigris._io.waves import one
from langgraph_tigris._reports import Snapshot

ENABLE_SNAPSHOT = "x-tigris-enable-snapshot"
_SNAPSHOT = "x-tigris-snapshot"
NOT_A_SNAPSHOT_BUCKET = (
    "This needs a Tigris bucket with snapshots enabled. Create one with setup(location=...), or enable them in the "
    "Tigris dashboard. Elsewhere, keep a fork unchanged and fork that."
)


def check_name(what: str, name: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InvalidArgumentError(f"A {what} needs a name.")
    limits.check(f"The {what}'s name", len(names.to_bytes(name)), limits.NAME_BYTES)


def enabled(bucket: str) -> Op[bool]:
    headers = (yield from one(HeadBucket(bucket))) or {}
    return headers.get(ENABLE_SNAPSHOT, "").lower() == "true"


def snapshots(bucket: str) -> Op[list[Snapshot]]:
    if not (yield from enabled(bucket)):
        raise UnsupportedError(NOT_A_SNAPSHOT_BUCKET)
    taken, token = [], None
    while True:
        lines, token = yield from one(ListBuckets({_SNAPSHOT: bucket}, token))
        for line in lines:
            version, named, name = line.partition("; name=")
            taken.append(_snapshot(version, unquote(name, errors="surrogatepass") if named else None))
        if not token:
            return sorted(taken, key=lambda each: int(each.version), reverse=True)


def snapshot(bucket: str, name: str) -> Op[Snapshot]:
    check_name("snapshot", name)
    if any(each.name == name for each in (yield from snapshots(bucket))):
        raise ConflictError(f"There is already a snapshot named {name!r}. Choose another name.")
    headers = yield from one(CreateBucket(bucket, {_SNAPSHOT: f"true; name={quote(names.to_bytes(name), safe='')}"}))
    return _snapshot((headers or {}).get("x-tigris-snapshot-version", ""), name)


def version_of(bucket: str, wanted: Snapshot | str) -> Op[str]:
    text = wanted.version if isinstance(wanted, Snapshot) else str(wanted)
    # A retried request can take one name twice. The first is the state that the caller saw.
    for each in reversed((yield from snapshots(bucket))):
        if text in (each.version, each.name):
            return each.version
    raise InvalidArgumentError(f"Bucket {bucket!r} has no snapshot {text!r}. snapshots() lists them.")


def _snapshot(version: str, name: str | None) -> Snapshot:
    if not version.isdecimal():
        raise UnsupportedError(f"The server did not answer with a snapshot. {NOT_A_SNAPSHOT_BUCKET}")
    return Snapshot(version, name, datetime.fromtimestamp(int(version) / 1e9, UTC))
