"""Sends direct requests from one event loop, with aiohttp."""

import asyncio
from typing import Any

import aiohttp
from yarl import URL

from langgraph_tigris._buckets import s3_direct
from langgraph_tigris._buckets.s3_calls import Download, S3Call
from langgraph_tigris._buckets.s3_direct import Route
from langgraph_tigris._io.requests import Get

# Less than the time after which S3 hangs up on an idle connection.
_IDLE_SECONDS = 12


class LoopPool:
    """Lasts while its loop has an `async with` block open, and then until its last request has ended."""

    def __init__(self, size: int, connect_seconds: float, read_seconds: float) -> None:
        self.blocks = 0
        self.requests = 0
        self.slots = asyncio.Semaphore(size)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=connect_seconds, sock_read=read_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Content-Type"],
            auto_decompress=False,
        )
        # Or it would send a request again by itself when a connection drops, unseen by our logs and counts.
        self._session._retry_connection = False

    async def send(self, route: Route, call: S3Call, credentials: Any) -> Any:
        request = route.signed(call, credentials, "aiohttp")
        async with self._session.request(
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

    async def close_if_unused(self) -> None:
        if not (self.blocks or self.requests):
            await self._session.close()
