"""Sends direct requests from any thread, on http.client's connections."""

import io
import selectors
import ssl
from collections import defaultdict, deque
from contextlib import suppress
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any

from botocore.credentials import ReadOnlyCredentials

from langgraph_tigris._buckets import s3_direct
from langgraph_tigris._buckets.s3_calls import Download, S3Call
from langgraph_tigris._buckets.s3_direct import HttpRequest, Route
from langgraph_tigris._buckets.s3_idle import LastUse
from langgraph_tigris._io.requests import Get

# A socket's timeout is for a whole write, so a slow upload must go in parts.
_BLOCK_BYTES = 64 << 10
_Idle = deque[tuple[HTTPConnection, LastUse]]


class Pool:
    """Keeps connections between requests. The caller bounds how many are in use."""

    def __init__(self) -> None:
        self._idle: defaultdict[str, _Idle] = defaultdict(deque)

    def send(self, route: Route, call: S3Call, credentials: ReadOnlyCredentials) -> Any:
        request = route.signed(call, credentials, "http.client")
        idle = self._idle[route.origin]
        connection, reusable = _take(idle) or _connect(route), False
        try:
            sent_whole = _ask(connection, request)
            with connection.getresponse() as response:
                body = _read(call, response)
                reusable = sent_whole and response.isclosed() and not response.will_close
        finally:
            # If the pool was closed meanwhile, no one would come back to close this connection.
            if reusable and self._idle.get(route.origin) is idle:
                idle.append((connection, LastUse()))
            else:
                connection.close()
        return s3_direct.result(call, response.status, response.headers.raw_items(), body)

    def close(self) -> None:
        """Requests in flight run to their end, and later ones open new connections."""
        closing, self._idle = self._idle, defaultdict(deque)
        for idle in list(closing.values()):
            with suppress(IndexError):
                while True:
                    connection, _ = idle.pop()
                    connection.close()

    def __del__(self) -> None:
        # Not by `close`, since this module's names may be gone already when the interpreter exits.
        for idle in self._idle.values():
            for connection, _ in idle:
                connection.close()


def _take(idle: _Idle) -> HTTPConnection | None:
    with suppress(IndexError):
        while True:
            connection, last_use = idle.pop()
            # Between requests, there is something to read only if the server has hung up.
            if not (last_use.is_stale or _is_readable(connection)):
                return connection
            connection.close()
    return None


def _is_readable(connection: HTTPConnection) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _connect(route: Route) -> HTTPConnection:
    options = {"timeout": route.config.connect_timeout, "blocksize": _BLOCK_BYTES}
    connection = (
        HTTPSConnection(route.host, context=route.tls, **options)
        if route.tls
        else HTTPConnection(route.host, **options)
    )
    connection.connect()
    connection.sock.settimeout(route.config.read_timeout)
    return connection


def _ask(connection: HTTPConnection, request: HttpRequest) -> bool:
    """Says whether all was sent. A server may refuse an upload before it has all of it, and its answer says why."""
    if request.body is not None:
        request.headers["Content-Length"] = str(len(request.body))
    body = io.BytesIO(request.body) if request.body else None
    try:
        connection.request(request.method, request.target, body, request.headers)
    except (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError):
        return False
    except TimeoutError:
        # It may have answered and stopped reading, without hanging up.
        if not _is_readable(connection):
            raise
        return False
    return True


def _read(call: S3Call, response: HTTPResponse) -> bytes:
    if not isinstance(call.request, Get) or response.status >= 300:
        return response.read()
    download = Download(call.request, response.status, response.length or 0)
    while download.add(chunk := response.read(download.CHUNK_BYTES)):
        pass
    if response.length and not chunk:
        raise IncompleteRead(b"", response.length)
    return download.data
