"""Sends direct requests from one event loop, with aiohttp."""

import asyncio
import socket
from collections import Counter
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from botocore.credentials import ReadOnlyCredentials
from yarl import URL

from langgraph_tigris._buckets import s3_direct
from langgraph_tigris._buckets.s3_calls import Download, S3Call
from langgraph_tigris._buckets.s3_direct import Route
from langgraph_tigris._buckets.s3_idle import IDLE_SECONDS, LastUse
from langgraph_tigris._buckets.s3_slots import Slots
from langgraph_tigris._io.requests import Get
from langgraph_tigris._io.threads import in_new_thread


class _Resolver(AbstractResolver):
    """aiohttp's own looks names up on the loop's default executor. The connector caches what this finds."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return await in_new_thread(_addresses, host, port, family)

    async def close(self) -> None:
        pass


def _addresses(host: str, port: int, wanted: socket.AddressFamily) -> list[ResolveResult]:
    return [
        ResolveResult(
            hostname=host,
            # As text that keeps the zone of a link-local address.
            host=socket.getnameinfo(address, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0],
            port=port,
            family=family,
            proto=proto,
            flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
        )
        for family, _, proto, _, address in socket.getaddrinfo(host, port, wanted, socket.SOCK_STREAM)
    ]


class LoopPool:
    """Lasts while its loop has an `async with` block open, and then until its last request has ended."""

    def __init__(self, size: int, connect_seconds: float, read_seconds: float) -> None:
        self.blocks = 0
        self.requests = 0
        self.slots = Slots(size, asyncio.Semaphore)
        # Any thread may set it. The next request then leaves the idle connections behind.
        self.is_suspect = False
        self._timeout = aiohttp.ClientTimeout(sock_connect=connect_seconds, sock_read=read_seconds)
        self._session, self._last_use = self._new_session(), LastUse()
        self._in_flight: Counter[aiohttp.ClientSession] = Counter()

    def _new_session(self) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, resolver=_Resolver()),
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Content-Type"],
            auto_decompress=False,
        )
        # Or it would send a request again by itself when a connection drops, unseen by our logs and counts.
        session._retry_connection = False
        return session

    async def send(self, route: Route, call: S3Call, credentials: ReadOnlyCredentials) -> Any:
        # aiohttp cannot close just its idle connections, so a new session takes over from the old one.
        if self.is_suspect or self._last_use.is_stale:
            old, self._session, self.is_suspect = self._session, self._new_session(), False
            self._last_use.renew()
            await self._close_if_replaced(old)
        self._last_use.renew()
        session = self._session
        self._in_flight[session] += 1
        try:
            return await _send(session, route, call, credentials)
        finally:
            self._in_flight[session] -= 1
            await self._close_if_replaced(session)

    async def _close_if_replaced(self, session: aiohttp.ClientSession) -> None:
        if session is not self._session and not self._in_flight[session]:
            del self._in_flight[session]
            await session.close()

    async def close_if_unused(self) -> None:
        if not (self.blocks or self.requests):
            await self._session.close()


async def _send(session: aiohttp.ClientSession, route: Route, call: S3Call, credentials: ReadOnlyCredentials) -> Any:
    request = route.signed(call, credentials, "aiohttp")
    async with session.request(
        request.method,
        URL(request.url, encoded=True),
        headers=request.headers,
        data=request.body,
        ssl=route.tls or True,
        allow_redirects=False,
    ) as response:
        if isinstance(call.request, Get) and response.status < 300:
            download = Download(call.request, response.status, response.content_length or 0)
            while download.add(await response.content.readany()):
                pass
            body = download.data
        else:
            body = await response.read()
    return s3_direct.result(call, response.status, response.headers.items(), body)
