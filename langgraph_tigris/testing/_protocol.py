"""Tigris's forks, snapshots and bucket locations, as a WSGI layer in front of moto.

It follows the public documentation. Where that is silent, as it is on error codes, the choice is ours.
"""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from xml.sax.saxutils import escape

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.s3.models import FakeKey, s3_backends
from werkzeug import Request, Response

_SOURCE = "X-Tigris-Fork-Source-Bucket"
_SNAPSHOTS_PER_PAGE = 100
_NAME_HELD_SECONDS = 600


@dataclass
class _Bucket:
    source: str | None = None
    source_version: str = ""
    # version -> (name, the object versions that were current)
    snapshots: dict[str, tuple[str, list[FakeKey]]] = field(default_factory=dict)


class TigrisProtocol:
    def __init__(self, moto: Callable[..., Iterable[bytes]]) -> None:
        self._moto = moto
        self._buckets: dict[str, _Bucket] = {}
        self._locations: dict[str, str] = {}
        self._deleted_at: dict[str, float] = {}
        # A snapshot is one instant, and moto's store is not safe across threads.
        self._lock = threading.Lock()

    @property
    def _store(self) -> Any:
        return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        with self._lock:
            response = self._answer(request) or self._passed_on(request)
        return response(environ, start_response)

    def _passed_on(self, request: Request) -> Response:
        response = Response.from_app(self._moto, request.environ, buffered=True)
        # The server adds its own.
        del response.headers["Date"]
        return response

    def _answer(self, request: Request) -> Response | None:
        name, _, key = request.path.strip("/").partition("/")
        if version := request.headers.get("X-Tigris-Snapshot-Version"):
            if key or request.method != "DELETE" or name not in self._buckets:
                return _error(501, "NotImplemented", "The emulator does not read the past.")
            self._buckets[name].snapshots.pop(version, None)
            return Response(status=204)
        if not name:
            return self._list_snapshots(request) if "X-Tigris-Snapshot" in request.headers else None
        if not key and request.method == "GET" and "location" in request.args and name in self._locations:
            return Response(f"<LocationConstraint>{escape(self._locations[name])}</LocationConstraint>")
        if key or request.args:
            return None
        handler = {"PUT": self._create, "HEAD": self._head, "DELETE": self._delete}.get(request.method)
        return handler(request, name) if handler else None

    def _create(self, request: Request, name: str) -> Response:
        if asked := request.headers.get("X-Tigris-Snapshot"):
            if name not in self._buckets:
                return _error(400, "InvalidRequest", "Snapshots are not enabled on this bucket.")
            return Response(headers={"X-Tigris-Snapshot-Version": self._snapshot(name, asked.partition("name=")[2])})
        if name in self._store.buckets:
            return _error(409, "BucketAlreadyOwnedByYou", "The bucket exists.")
        source, version = request.headers.get(_SOURCE), request.headers.get(f"{_SOURCE}-Snapshot")
        if source and (source not in self._buckets or (version and version not in self._buckets[source].snapshots)):
            return _error(400, "InvalidRequest", "The source has no snapshots, or not that one.")
        if source and time.time() - self._deleted_at.get(name, 0) < _NAME_HELD_SECONDS:
            return _error(409, "BucketInaccessible", "A bucket of this name was deleted a moment ago.")
        self._store.create_bucket(name, "us-east-1")
        self._locations[name] = request.headers.get("X-Tigris-Regions") or "global"
        if source or request.headers.get("X-Tigris-Enable-Snapshot") == "true":
            self._store.put_bucket_versioning(name, "Enabled")
            self._buckets[name] = _Bucket(source)
        if source:
            version = self._buckets[name].source_version = version or self._snapshot(source, "")
            for stored in self._buckets[source].snapshots[version][1]:
                # Deleting a version takes it out of every snapshot.
                if any(each is stored for each in self._store.buckets[source].keys.getlist(stored.name, [])):
                    self._store.put_object(name, stored.name, stored.value).last_modified = stored.last_modified
        return Response()

    def _snapshot(self, bucket: str, name: str) -> str:
        version = str(time.time_ns())
        current = [stored for stored in self._store.buckets[bucket].keys.values() if isinstance(stored, FakeKey)]
        self._buckets[bucket].snapshots[version] = (name, current)
        return version

    def _head(self, request: Request, name: str) -> Response:
        if name not in self._store.buckets:
            return Response(status=404)
        bucket = self._buckets.get(name)
        headers = {"X-Tigris-Enable-Snapshot": "true" if bucket else "false"}
        if bucket and bucket.source:
            headers |= {_SOURCE: bucket.source, f"{_SOURCE}-Snapshot": bucket.source_version}
        if self._is_parent(name):
            headers["X-Tigris-Is-Fork-Parent"] = "true"
        return Response(headers=headers)

    def _is_parent(self, name: str) -> bool:
        return any(bucket.source == name for bucket in self._buckets.values())

    def _delete(self, request: Request, name: str) -> Response:
        if self._is_parent(name):
            return _error(409, "BucketNotEmpty", "The bucket has forks.")
        if name in self._store.buckets and request.headers.get("Tigris-Force-Delete") == "true":
            self._store.buckets[name].keys.clear()
        response = self._passed_on(request)
        if name not in self._store.buckets:
            self._buckets.pop(name, None)
            self._locations.pop(name, None)
            self._deleted_at[name] = time.time()
        return response

    def _list_snapshots(self, request: Request) -> Response:
        if (bucket := self._buckets.get(request.headers["X-Tigris-Snapshot"])) is None:
            return _error(400, "InvalidRequest", "Snapshots are not enabled on this bucket.")
        start = int(request.args.get("continuation-token", 0))
        end = start + _SNAPSHOTS_PER_PAGE
        lines = "".join(
            f"<Bucket><Name>{version}{escape(f'; name={name}') if name else ''}</Name>"
            f"<CreationDate>{datetime.fromtimestamp(int(version) / 1e9, UTC).isoformat()}</CreationDate></Bucket>"
            for version, (name, _) in list(reversed(bucket.snapshots.items()))[start:end]
        )
        more = f"<ContinuationToken>{end}</ContinuationToken>" if end < len(bucket.snapshots) else ""
        return Response(f"<ListAllMyBucketsResult><Buckets>{lines}</Buckets>{more}</ListAllMyBucketsResult>")


def _error(status: int, code: str, message: str) -> Response:
    return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)
