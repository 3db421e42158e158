"""A bucket on Tigris, S3 or any server that speaks S3."""

import asyncio
import time
from typing import Any

from langgraph_tigris._buckets import s3_calls
from langgraph_tigris._buckets.s3_clients import Clients, running_loop
from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._io.bucket import Bucket, Sender, oversized
from langgraph_tigris._io.requests import Get, Request


class S3Bucket(Bucket):
    def __init__(self, name: str, clients: Clients) -> None:
        self.name = name
        self.clients = clients

    def sibling(self, name: str) -> "S3Bucket":
        return S3Bucket(name, self.clients)

    def perform(self, request: Request[Any]) -> Any:
        if self.clients.given_is_async:
            return self._on_its_loop(request)
        client = self.clients.sync()
        # Beyond the pool's size, urllib3 would open a connection for each request and throw it away.
        with self.clients.slots:
            call = s3_calls.S3Call(self.name, request, client)
            while True:
                try:
                    return _attempt(client, call)
                except s3_calls.Retry as retry:
                    time.sleep(retry.seconds)

    def async_sender(self) -> Sender | None:
        clients, loop = self.clients, asyncio.get_running_loop()
        if clients.aio is not None and clients.loop is None:
            clients.loop = loop
        return self._aperform if clients.loop is loop else None

    async def _aperform(self, request: Request[Any]) -> Any:
        client = self.clients.aio
        if client is None:
            # Closed while the operation was under way.
            return await asyncio.to_thread(self.perform, request)
        call = s3_calls.S3Call(self.name, request, client)
        while True:
            try:
                return await _aattempt(client, call)
            except s3_calls.Retry as retry:
                await asyncio.sleep(retry.seconds)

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


def _attempt(client: Any, call: s3_calls.S3Call) -> Any:
    token = s3_calls.current.set(call)
    try:
        response, data = getattr(client, call.method)(**call.params), b""
        if isinstance(call.request, Get):
            with response["Body"]:
                _check_size(call.request, response)
                data = response["Body"].read()
        return call.result(response, data)
    except Exception as error:
        return call.recover(error)
    finally:
        s3_calls.current.reset(token)


async def _aattempt(client: Any, call: s3_calls.S3Call) -> Any:
    token = s3_calls.current.set(call)
    try:
        response, data = await getattr(client, call.method)(**call.params), b""
        if isinstance(call.request, Get):
            async with response["Body"]:
                _check_size(call.request, response)
                data = await response["Body"].read()
        return call.result(response, data)
    except Exception as error:
        return call.recover(error)
    finally:
        s3_calls.current.reset(token)


def _check_size(request: Get, response: dict[str, Any]) -> None:
    if error := oversized(request.key, response.get("ContentLength", 0)):
        raise error
