"""A request as a boto3 call, and its response or error as a result. Shared by every way of sending it."""

import base64
import hashlib
import random
import sys
import time
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from itertools import pairwise
from typing import Any

from botocore import exceptions

from langgraph_tigris._buckets import s3_errors, s3_listing
from langgraph_tigris._buckets.address import is_tigris
from langgraph_tigris._errors import ConfigurationError, UnavailableError
from langgraph_tigris._io import requests as r
from langgraph_tigris._io.bucket import oversized

_ATTEMPTS = 8
_PATIENCE_SECONDS = 8
_LONGEST_PAUSE_SECONDS = 1.5
_ASK_FIRST_BYTES = 1 << 20

# The call that this thread or task is making. Outside of one, our hooks leave a shared client alone.
current: ContextVar["S3Call | None"] = ContextVar("langgraph_tigris_call", default=None)


def hook(client: Any) -> None:
    client.meta.events.register("before-sign.s3", _before_sign, unique_id="langgraph-tigris-sign")
    client.meta.events.register("before-endpoint-resolution.s3", _keep_virtual, unique_id="langgraph-tigris-host")
    client.meta.events.register_first("before-send.s3", _before_send, unique_id="langgraph-tigris-send")


def _keep_virtual(builtins: dict[str, Any], **_: Any) -> None:
    # botocore puts the bucket in the path for GetBucketLocation, and Tigris wants it in the host's name.
    if (call := current.get()) and call.method == "get_bucket_location" and is_tigris(call.endpoint):
        builtins["AWS::S3::ForcePathStyle"] = False


def _before_sign(request: Any, **_: Any) -> None:
    if call := current.get():
        # Waiting for "100 Continue" costs a round trip, and stalls MinIO after an empty body. A large upload does
        # wait, since botocore cannot read a refusal that comes while it is sending.
        if len(call.params.get("Body", b"")) < _ASK_FIRST_BYTES:
            del request.headers["Expect"]
        for name, value in getattr(call.request, "headers", {}).items():
            del request.headers[name]
            request.headers[name] = value
        if call.method == "delete_objects":
            # Every server takes Content-MD5 here, and some do not know the CRC32 that botocore sends in its place.
            del request.headers["x-amz-checksum-crc32"], request.headers["x-amz-sdk-checksum-algorithm"]
            _set_md5(request, request.body)
        elif isinstance(call.request, r.Put) and "request_algorithm" not in request.context.get("checksum", {}):
            # Object Lock requires a checksum. The caller's own client may have added one.
            _set_md5(request, call.request.data)


def _before_send(**_: Any) -> None:
    if call := current.get():
        r.refuse_if_late(call.request)


def _set_md5(request: Any, body: bytes) -> None:
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = content_md5(body)


def content_md5(body: bytes) -> str:
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


class Retry(Exception):
    """`code` is the server's, or the type of the network's error if the request went `unanswered`."""

    def __init__(self, message: str, code: str, seconds: float, unanswered: bool) -> None:
        super().__init__(message)
        self.code, self.seconds, self.unanswered = code, seconds, unanswered


class Download:
    """Takes from a GET's body the bytes that were asked for, even if the server ignores Range and sends them all."""

    CHUNK_BYTES = 1 << 20

    def __init__(self, request: r.Get, status: int, length: int) -> None:
        start, end = request.span or (0, sys.maxsize)
        self._skip, self._lacking = 0 if status == 206 else start, max(end - start, 0)
        self._unread = length
        self._chunks: list[bytes] = []
        if error := oversized(request.key, min(length - self._skip, self._lacking)):
            raise error

    def add(self, chunk: bytes) -> bool:
        """Says whether to read on. A body that is read to its end leaves its connection fit for use."""
        self._chunks.append(kept := chunk[self._skip : self._skip + self._lacking])
        self._skip = max(self._skip - len(chunk), 0)
        self._lacking -= len(kept)
        self._unread -= len(chunk)
        return bool(chunk) and (self._lacking > 0 or self._unread == 0)

    @property
    def data(self) -> bytes:
        return b"".join(self._chunks)


class S3Call:
    """One request, across its attempts."""

    def __init__(self, bucket: str, request: r.Request[Any], client: Any, encryption: dict[str, Any]) -> None:
        self.request = request
        self.bucket = getattr(request, "name", None) or bucket
        self.client = client
        self.endpoint = client.meta.endpoint_url
        self.method, self.params = _translate(self.bucket, request, client.meta)
        if isinstance(request, r.Put | r.Copy):
            self.params |= _given(encryption)
        self.received = 0
        # Whether the server refused it in a way that another call may get around.
        self.unsupported = False
        # The result, once it is complete.
        self.answer: Any = None
        self._attempts = 0
        self._started = time.monotonic()

    @property
    def operation(self) -> str:
        """Its name in S3's API, such as GetObject."""
        return self.method.title().replace("_", "")

    def result(self, response: dict[str, Any], data: bytes) -> Any:
        """`data` is the body of a GET, or of a listing that botocore has not read."""
        self.received = len(data)
        try:
            return self._read(response, data)
        except (KeyError, ValueError) as error:
            raise s3_errors.NotS3Error from error

    def _read(self, response: dict[str, Any], data: bytes) -> Any:
        headers = response["ResponseMetadata"]["HTTPHeaders"]
        match self.request:
            case r.Get():
                return r.Body(data, response["ETag"].strip('"'), response.get("Metadata") or None)
            case r.Put():
                return response["ETag"].strip('"')
            case r.Head() | r.Copy():
                return True
            case r.Delete():
                # Failures come inside a 200, one for each key.
                for failure in response.get("Errors", ()):
                    if failure.get("Code") not in ("NoSuchKey", "NoSuchVersion"):
                        raise exceptions.ClientError({"Error": failure}, "DeleteObjects")
            case r.List():
                return self._in_order(self.request, self._page(response, data, headers))
            case r.ListVersions():
                return _versions(response, _now(headers))
            case r.HeadBucket() | r.CreateBucket():
                return headers
            case r.ListBuckets():
                return [bucket["Name"] for bucket in response.get("Buckets", ())], response.get("ContinuationToken")
            case r.Describe():
                return response
        return None

    def _page(self, response: dict[str, Any], xml: bytes, headers: dict[str, str]) -> r.Page:
        if xml:
            return s3_listing.page(xml, _now(headers))
        self.received = int(headers.get("content-length", 0))
        return s3_listing.parsed_page(response, _now(headers))

    def _in_order(self, request: r.List, page: r.Page) -> r.Page:
        """The first key of a thread's listing is taken for its latest checkpoint."""
        keys = [meta.key for meta in page.objects]
        ascending = all(first < second for first, second in pairwise([request.after, *keys]))
        if not (ascending and all(key.startswith(request.prefix) for key in keys)):
            raise ConfigurationError(
                f"{self._what()}: the server lists keys out of order, or keys that were not asked for, so a thread "
                "could roll back. Use another server."
            )
        return page

    def recover(self, error: Exception) -> Any:
        """The result that an error stands for. Otherwise raises Retry, or an error that names the cause."""
        self._attempts += 1
        what, error = self._what(), s3_errors.unwrapped(error)
        explained = s3_errors.of_credentials(what, error, self.operation) or s3_errors.of_settings(what, error)
        if explained:
            raise explained from error
        if isinstance(error, exceptions.ClientError):
            return self._refused(error)
        if s3_errors.is_network(error):
            kind = type(error).__name__
            raise self._retry(f"there was no usable answer ({kind})", kind, unanswered=True) from error
        if type(error) is ValueError:
            # HTTP libraries refuse a header so, and quote it. It may be the session token.
            raise ConfigurationError(f"{what}: it is malformed. Check the credentials for line breaks.") from None
        # Ours, or a bug. Neither is cured by another attempt.
        raise error

    def _refused(self, error: exceptions.ClientError) -> Any:
        refusal = s3_errors.Refusal(error)
        match self.request, refusal.code:
            case r.Get(), "NoSuchKey":
                return None
            case r.Get(span=(_, _)), _ if refusal.status == 416:
                return r.Body(b"", "")
            case (r.Head(), "404" | "NoSuchKey") | (r.Copy(), "NoSuchKey"):
                return False
            case (r.Put(create_only=True), "PreconditionFailed") | (r.HeadBucket(), "404" | "NoSuchBucket"):
                return None
            case r.CreateBucket(), "BucketAlreadyOwnedByYou":
                # After a lost reply, the bucket is the work of our own first attempt.
                return {} if self._attempts > 1 else None
            case r.Delete(), "NoSuchKey" | "NoSuchVersion" if self.method == "delete_object":
                return None
            case r.Delete(), _ if self.method == "delete_objects" and refusal.may_lack_the_call:
                self.unsupported = True
                return None
            case r.Put(if_absent=False), _ if "IfNoneMatch" in self.params and refusal.may_lack_the_call:
                self.unsupported = True
                return None
            case r.DeleteBucket(), "NoSuchBucket":
                return None
            case r.ListVersions() | r.Describe(), "NotImplemented" | "MethodNotAllowed":
                return None
            case r.Describe(), "NoSuchLifecycleConfiguration":
                return {}
        # The answer to a HEAD has no body, so a 400 that only throttles looks like any other.
        may_pass = refusal.code == "400" and isinstance(self.request, r.Head | r.HeadBucket) and self._attempts < 3
        if refusal.transient or may_pass:
            why = f"the server answered {refusal.code}"
            if refusal.throttled:
                why += ". The bucket is throttling requests"
            raise self._retry(why, refusal.code) from error
        raise refusal.explained(self._what(refusal.key), self.request, "ServerSideEncryption" in self.params) from error

    def singly(self) -> "S3Call":
        """Send this Delete of one key as a plain DELETE, for a server that lacks DeleteObjects."""
        (target,) = self.params.pop("Delete")["Objects"]
        self.method, self.params = "delete_object", self.params | target
        return self

    def unconditionally(self) -> "S3Call":
        """Send this Put without If-None-Match, for a server that rejects it."""
        del self.params["IfNoneMatch"]
        return self

    def _retry(self, why: str, code: str, unanswered: bool = False) -> Exception:
        impatient = self._attempts > 1 and time.monotonic() - self._started > _PATIENCE_SECONDS
        if self._attempts >= _ATTEMPTS or impatient:
            return UnavailableError(
                f"{self._what()} after {self._attempts} attempts: {why}. Check the endpoint and the network, "
                "and try again."
            )
        pause = min(0.04 * 2**self._attempts, _LONGEST_PAUSE_SECONDS) * random.uniform(0.3, 1)
        return Retry(f"{self._what()}: {why}", code, pause, unanswered)

    def _what(self, key: str | None = None) -> str:
        return f"{self.describe(key)} failed"

    def describe(self, key: str | None = None) -> str:
        key = key or self.params.get("Key") or self.params.get("Prefix")
        target = f" {key!r} in" if key else ""
        return f"{type(self.request).__name__}{target} bucket {self.bucket!r} at {self.endpoint}"


def _translate(bucket: str, request: r.Request[Any], meta: Any) -> tuple[str, dict[str, Any]]:
    params: dict[str, Any]
    match request:
        case r.Get():
            method, params = "get_object", {"Key": request.key}
            if request.span:
                # HTTP has no empty range.
                params["Range"] = f"bytes={request.span[0]}-{max(request.span[0], request.span[1] - 1)}"
        case r.Head():
            method, params = "head_object", {"Key": request.key}
        case r.Put():
            method, params = "put_object", {"Key": request.key, "Body": request.data}
            params["IfNoneMatch"] = "*" if request.create_only else None
        case r.Copy():
            source = {"Bucket": bucket, "Key": request.source}
            method, params = "copy_object", {"Key": request.key, "CopySource": source}
        case r.Delete():
            versions = request.versions or [None] * len(request.keys)
            objects = [_given({"Key": k, "VersionId": v}) for k, v in zip(request.keys, versions, strict=True)]
            method, params = "delete_objects", {"Delete": {"Objects": objects, "Quiet": True}}
        case r.List():
            method, params = "list_objects_v2", {"Prefix": request.prefix, "MaxKeys": request.limit}
            # One that sorts before the prefix rules out nothing. Garage would then list no key.
            after = request.after if request.after >= request.prefix else ""
            params |= {"ContinuationToken": request.token} if request.token else {"StartAfter": after or None}
        case r.ListVersions():
            key, version = request.token or (None, None)
            method = "list_object_versions"
            params = {"Prefix": request.prefix, "KeyMarker": key, "VersionIdMarker": version}
        case r.HeadBucket():
            method, params = "head_bucket", {}
        case r.CreateBucket():
            method, params = "create_bucket", {}
            if meta.region_name not in (None, "auto", "us-east-1", "aws-global"):
                params["CreateBucketConfiguration"] = {"LocationConstraint": meta.region_name}
        case r.DeleteBucket():
            method, params = "delete_bucket", {}
        case r.ListBuckets():
            return "list_buckets", _given({"ContinuationToken": request.token})
        case r.Describe():
            part = "lifecycle_configuration" if request.what == "lifecycle" else request.what
            method, params = f"get_bucket_{part}", {}
    return method, _given({"Bucket": bucket, **params})


def _given(params: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}


def _now(headers: dict[str, str]) -> float:
    return parsedate_to_datetime(headers["date"]).timestamp()


def _versions(response: dict[str, Any], now: float) -> r.Page:
    objects = [
        r.ObjectMeta(
            each["Key"],
            each.get("Size", 0),
            etag,
            each["LastModified"].timestamp(),
            each.get("VersionId"),
            each.get("IsLatest", False),
        )
        for kind, etag in (("Versions", "version"), ("DeleteMarkers", ""))
        for each in response.get(kind, ())
    ]
    more = (response.get("NextKeyMarker"), response.get("NextVersionIdMarker") or None)
    return r.Page(objects, more if response.get("IsTruncated") else None, now)
