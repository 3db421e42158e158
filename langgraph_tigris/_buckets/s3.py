"""A bucket on Tigris, S3 or any server that speaks S3."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from langgraph_tigris._buckets import s3_calls
from langgraph_tigris._buckets.address import may_name_a_bucket
from langgraph_tigris._buckets.s3_clients import Clients, running_loop
from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._io.bucket import Bucket, Sender
from langgraph_tigris._io.requests import Delete, Get, Head, List, Put, Request

_BYTES_PER_TIMEOUT = 256 << 10


class _Closed(Exception):
    pass


class S3Bucket(Bucket):
    def __init__(self, name: str, clients: Clients) -> None:
        self.name = name
        self.clients = clients
        # Whether the endpoint has been seen to lead to this bucket.
        self._reached = False
        self._rejects_conditions = False

    @property
    def endpoint(self) -> str | None:
        return self.clients.settings.endpoint

    def sibling(self, name: str) -> "S3Bucket":
        return S3Bucket(name, self.clients)

    def perform(self, request: Request[Any]) -> Any:
        if self.clients.given_is_async:
            return self._on_its_loop(request)
        client = self.clients.sync()
        # Beyond the pool's size, urllib3 would open a connection for each request and throw it away.
        with self.clients.slots:
            for call in self._calls(request, client):
                result = _complete(client, call)
        return result

    def async_sender(self) -> Sender | None:
        return self._aperform if self.clients.aio() is not None else None

    async def _aperform(self, request: Request[Any]) -> Any:
        if (client := self.clients.aio()) is not None:
            with suppress(_Closed):
                for call in self._calls(request, client):
                    result = await self._acomplete(client, call)
                return result
        # The last `async with` block ended while the operation was under way.
        return await asyncio.to_thread(self.perform, request)

    async def _acomplete(self, client: Any, call: s3_calls.S3Call) -> Any:
        while self.clients.aio() is client:
            try:
                return await _aattempt(client, call)
            except s3_calls.Retry as retry:
                await asyncio.sleep(retry.seconds)
        raise _Closed

    def _calls(self, request: Request[Any], client: Any) -> Iterator[s3_calls.S3Call]:
        """The calls that make up a request, nearly always one. The last gives its result."""
        key = next(iter(request.keys), None) if isinstance(request, Delete) else getattr(request, "key", None)
        # An endpoint that holds the bucket's name shifts every key, so all objects look absent. A HEAD gets the
        # same bare 404 from a missing bucket as from any web server. A listing fails in each of these cases.
        unproven = key and not self._reached
        if unproven and (isinstance(request, Head) or may_name_a_bucket(client.meta.endpoint_url, self.name)):
            yield s3_calls.S3Call(self.name, List(str(key), limit=1), client)
        call = s3_calls.S3Call(self.name, request, client)
        may_be_plain = isinstance(request, Put) and request.create_only and not request.if_absent
        yield call.unconditionally() if may_be_plain and self._rejects_conditions else call
        if may_be_plain and call.unsupported:
            yield s3_calls.S3Call(self.name, request, client).unconditionally()
            # Only now is it known that the condition was at fault.
            self._rejects_conditions = True
        if isinstance(request, Delete) and call.unsupported:
            for at, each in enumerate(request.keys):
                single = Delete([each], request.versions and [request.versions[at]])
                yield s3_calls.S3Call(self.name, single, client).singly()
        if key or isinstance(request, List):
            self._reached = True

    def check_can_block(self) -> None:
        loop = self.clients.loop
        if self.clients.given_is_async and (loop is None or loop is running_loop() or not loop.is_running()):
            raise ConfigurationError(
                "The async client that you passed works only on its own event loop, which this call would block "
                "or which is not running. Await the async method there, pass a boto3 client, or pass none."
            )

    def _on_its_loop(self, request: Request[Any]) -> Any:
        self.check_can_block()
        assert self.clients.loop is not None
        return asyncio.run_coroutine_threadsafe(self._aperform(request), self.clients.loop).result()

    async def aopen(self) -> None:
        await self.clients.aopen()

    def close(self) -> None:
        self.clients.close()

    async def aclose(self) -> None:
        await self.clients.aclose()


def _complete(client: Any, call: s3_calls.S3Call) -> Any:
    while True:
        try:
            return _attempt(client, call)
        except s3_calls.Retry as retry:
            time.sleep(retry.seconds)


def _attempt(client: Any, call: s3_calls.S3Call) -> Any:
    token = s3_calls.current.set(call)
    try:
        response, data = getattr(client, call.method)(**call.params), b""
        if isinstance(call.request, Get):
            with response["Body"]:
                download = _download(call.request, response)
                while download.add(response["Body"].read(download.CHUNK_BYTES)):
                    pass
                data = download.data
        return call.result(response, data)
    except Exception as error:
        return call.recover(error)
    finally:
        s3_calls.current.reset(token)


async def _aattempt(client: Any, call: s3_calls.S3Call) -> Any:
    token = s3_calls.current.set(call)
    try:
        async with asyncio.timeout(_upload_seconds(client, call.request)):
            response, data = await getattr(client, call.method)(**call.params), b""
        if isinstance(call.request, Get):
            async with response["Body"]:
                download = _download(call.request, response)
                while download.add(await response["Body"].read(download.CHUNK_BYTES)):
                    pass
                data = download.data
        return call.result(response, data)
    except Exception as error:
        return call.recover(error)
    finally:
        s3_calls.current.reset(token)


def _upload_seconds(client: Any, request: Request[Any]) -> float | None:
    """aiohttp starts its timeout once the body is sent, and so would wait for ever on a server that stops reading."""
    size, timeout = len(request.data) if isinstance(request, Put) else 0, client.meta.config.read_timeout
    return timeout * (2 + size / _BYTES_PER_TIMEOUT) if timeout and size > _BYTES_PER_TIMEOUT else None


def _download(request: Get, response: dict[str, Any]) -> s3_calls.Download:
    return s3_calls.Download(request, response["ResponseMetadata"]["HTTPStatusCode"], response.get("ContentLength", 0))
