"""GET, HEAD, PUT and LIST without botocore's pipeline, which costs several times what the request itself does.

botocore still says where a bucket is, signs, and reads errors. s3_http.py and s3_aiohttp.py send.
"""

import functools
import hmac
import ssl
import threading
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.config import Config
from botocore.credentials import Credentials, ReadOnlyCredentials, RefreshableCredentials
from botocore.exceptions import ClientError
from botocore.handlers import add_recursion_detection_header
from botocore.httpsession import get_cert_path
from botocore.parsers import RestXMLParser
from botocore.utils import get_environ_proxies

from langgraph_tigris._buckets.s3_calls import S3Call, content_md5
from langgraph_tigris._buckets.s3_errors import WRONG_REGION, asking_the_provider
from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._io.requests import refuse_if_late

METHODS = {"get_object": "GET", "head_object": "HEAD", "put_object": "PUT", "list_objects_v2": "GET"}
_HEADERS = {
    "Range": "Range",
    "IfNoneMatch": "If-None-Match",
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
}
_QUERY = {
    "Prefix": "prefix",
    "MaxKeys": "max-keys",
    "ContinuationToken": "continuation-token",
    "StartAfter": "start-after",
}
# The answer to a HEAD has only its status for a code.
_REGION_CODES = {*WRONG_REGION, "400"}
_METADATA = "x-amz-meta-"
# botocore starts to refresh credentials 15 minutes before they expire.
_REFRESH_SECONDS = 15 * 60 + 1
_rehearsing = ContextVar("langgraph_tigris_rehearsing", default=False)


class Redirected(Exception):
    """The bucket may be in another region, which botocore knows how to find."""


@dataclass(slots=True)
class HttpRequest:
    """With the attributes that botocore's signer reads."""

    method: str
    url: str
    # The URL's path and query.
    target: str
    headers: dict[str, str]
    body: bytes | None
    context: dict[str, Any]
    params: None = None


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    """For each request, botocore would copy the headers into an email message, parse the URL and derive a key."""

    def headers_to_sign(self, request: HttpRequest) -> dict[str, str]:
        return {name.lower(): value for name, value in request.headers.items()}

    def signed_headers(self, headers_to_sign: dict[str, str]) -> str:
        return ";".join(sorted(headers_to_sign))

    def canonical_request(self, request: HttpRequest) -> str:
        path, _, query = request.target.partition("?")
        headers = self.headers_to_sign(request)
        lines = [request.method, path, "&".join(sorted(query.split("&")))]
        lines += [f"{name}:{' '.join(headers[name].split())}" for name in sorted(headers)]
        return "\n".join([*lines, "", self.signed_headers(headers), headers["x-amz-content-sha256"]])

    def signature(self, string_to_sign: str, request: HttpRequest) -> str:
        key = _signing_key(self.credentials.secret_key, self.credential_scope(request))
        return hmac.new(key, string_to_sign.encode(), "sha256").hexdigest()


@functools.lru_cache(16)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.new(key, part.encode(), "sha256").digest()
    return key


@dataclass(frozen=True, slots=True)
class Route:
    """Where one bucket's requests go, and how they are signed."""

    origin: str
    host: str
    path: str
    region: str
    service: str
    config: Config
    tls: ssl.SSLContext | None

    def signed(self, call: S3Call, credentials: ReadOnlyCredentials, library: str) -> HttpRequest:
        params, body = call.params, call.params.get("Body")
        if "Key" in params:
            target = f"{self.path.rstrip('/')}/{quote(params['Key'])}"
        else:
            query = (f"&{name}={quote(str(params[param]), '')}" for param, name in _QUERY.items() if param in params)
            target = f"{self.path}?list-type=2&encoding-type=url{''.join(query)}"
        headers = {"Host": self.host} | {name: params[param] for param, name in _HEADERS.items() if param in params}
        if body is not None:
            headers["Content-MD5"] = content_md5(body)
        # With these, an upload over TLS is covered by its MD5 and not hashed a second time.
        context = {"client_config": self.config, "has_streaming_input": body is not None}
        request = HttpRequest(METHODS[call.method], self.origin + target, target, headers, body, context)
        _Signer(credentials, self.service, self.region).add_auth(request)
        headers["User-Agent"], headers["Accept-Encoding"] = f"langgraph-tigris {library}", "identity"
        add_recursion_detection_header({"headers": headers})
        refuse_if_late(call.request)
        return request


class _Rehearsed(Exception):
    pass


def _stop_rehearsal(request: Any, signature_version: Any, region_name: str, signing_name: str, **_: Any) -> None:
    if _rehearsing.get():
        signing = {"region": region_name, "signing_name": signing_name} | request.context.get("signing", {})
        raise _Rehearsed(request.url, signature_version, signing["region"], signing["signing_name"])


class Routes:
    """The routes of one boto3 client of our own. A bucket without one is left to that client."""

    def __init__(self, client: Any, credentials: Credentials | None, ca_bundle: str | None) -> None:
        self.client, self.credentials = client, credentials
        self.known: dict[str, Route | None] = {}
        self._finding = threading.Lock()
        self._ca_bundle = ca_bundle
        self._tls: ssl.SSLContext | None = None
        self._proxies = get_environ_proxies(client.meta.endpoint_url)
        client.meta.events.register("before-sign.s3", _stop_rehearsal)

    @property
    def may_refresh(self) -> bool:
        """Whether reading the credentials may wait for their provider."""
        return isinstance(self.credentials, RefreshableCredentials) and self.credentials.refresh_needed(
            _REFRESH_SECONDS
        )

    def current_credentials(self) -> ReadOnlyCredentials | None:
        """Refreshes them if that is due."""
        with asking_the_provider():
            return self.credentials.get_frozen_credentials() if self.credentials else None

    def of(self, bucket: str) -> Route | None:
        with suppress(KeyError):
            return self.known[bucket]
        # Without the lock, every request of a first wave would load the CA bundle.
        with self._finding:
            route = self.known[bucket] = self.known.get(bucket) or self._find(bucket)
            return route

    def _find(self, bucket: str) -> Route | None:
        """botocore prepares a listing, and is stopped before it signs. Sends nothing, but may read files."""
        token = _rehearsing.set(True)
        try:
            self.client.list_objects_v2(Bucket=bucket)
        except _Rehearsed as rehearsed:
            return self._route(*rehearsed.args)
        finally:
            _rehearsing.reset(token)
        return None

    def _route(self, url: str, signature_version: Any, region: str, service: str) -> Route | None:
        scheme, netloc, path, *_ = urlsplit(url)
        if self.credentials is None or scheme in self._proxies or signature_version != "s3v4":
            return None
        host = netloc.lower().removesuffix(":443" if scheme == "https" else ":80")
        tls = self._trusting() if scheme == "https" else None
        return Route(f"{scheme}://{host}", host, path or "/", region, service, self.client.meta.config, tls)

    def _trusting(self) -> ssl.SSLContext:
        if self._tls is None:
            context, path = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), get_cert_path(self._ca_bundle or True)
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise ConfigurationError(f"The CA bundle {path!r} cannot be read. Check AWS_CA_BUNDLE.") from error
            self._tls = context
        return self._tls


def result(call: S3Call, status: int, fields: Iterable[tuple[str, str]], body: bytes) -> Any:
    """Gives the answer, or raises the error, to the call in the form that botocore would."""
    headers = {name.lower(): value for name, value in fields}
    if status >= 300:
        parsed = RestXMLParser().parse({"status_code": status, "headers": headers, "body": body}, None)
        if status in (301, 302, 307) or parsed["Error"].get("Code") in _REGION_CODES:
            raise Redirected
        raise ClientError(parsed, call.operation)
    response: dict[str, Any] = {"ResponseMetadata": {"HTTPHeaders": headers}}
    if "etag" in headers:
        response["ETag"] = headers["etag"]
    if call.method == "get_object":
        response["Metadata"] = {name[len(_METADATA) :]: headers[name] for name in headers if name.startswith(_METADATA)}
    return call.result(response, body)
