"""A bucket on Tigris, S3 or any server that speaks S3."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from langgraph_tigris._buckets import s3_calls
from langgraph_tigris._buckets.address import may_name_a_bucket
from langgraph_tigris._buckets.s3_calls import Retry, S3Call
from langgraph_tigris._buckets.s3_clients import Clients, running_loop, tied_to_the_mock
from langgraph_tigris._buckets.s3_direct import Redirected, Routes
from langgraph_tigris._buckets.s3_watch import Watch
from langgraph_tigris._errors import ConfigurationError, UnavailableError
from langgraph_tigris._io import hedging
from langgraph_tigris._io.bucket import Bucket, Sender
from langgraph_tigris._io.requests import Delete, Get, Head, List, Put, Request, is_urgent

if TYPE_CHECKING:
    from langgraph_tigris._buckets.s3_aiohttp import LoopPool

_BYTES_PER_TIMEOUT = 256 << 10
_LARGE_BYTES = 256 << 10
_PLAIN_SECONDS = 60


class S3Bucket(Bucket):
    def __init__(self, name: str, clients: Clients) -> None:
        self.name = name
        self.clients = clients
        self._watch = Watch()
        # Whether the endpoint has been seen to lead to this bucket.
        self._reached = False
        # Until then, by the monotonic clock, a PUT that can do without its condition is sent without it.
        self._plain_until = 0.0

    @property
    def endpoint(self) -> str | None:
        return self.clients.settings.endpoint

    def sibling(self, name: str) -> "S3Bucket":
        return S3Bucket(name, self.clients)

    def for_the_background(self, context: Context) -> Context:
        return tied_to_the_mock(context)

    def perform(self, request: Request[Any]) -> Any:
        if self.clients.given_is_async:
            return self._on_its_loop(request)
        client = self.clients.sync()
        # Beyond the pool's size, each request would open a connection.
        with nullcontext() if is_urgent(request) else self.clients.slots.ordinary, self.clients.slots.all:
            for call in self._calls(request, client):
                call.answer = self._complete(call)
        return call.answer

    def _complete(self, call: S3Call) -> Any:
        while True:
            try:
                with self._watch.over(call):
                    return self._attempt(call)
            except Retry as retry:
                time.sleep(self._before_retrying(retry))
                _stop_if_lost(retry)

    def _before_retrying(self, retry: Retry) -> float:
        """Gives the pause."""
        if retry.unanswered:
            self.clients.drop_idle_connections()
        return retry.seconds

    def _attempt(self, call: S3Call) -> Any:
        if routes := self.clients.routes(call):
            try:
                if route := routes.of(call.bucket):
                    return self.clients.pool.send(route, call, routes.current_credentials())
            except Redirected:
                return self._follow(routes, call)
            except Exception as error:
                return call.recover(error)
        return _through_boto3(self.clients, call)

    def _follow(self, routes: Routes, call: S3Call) -> Any:
        """botocore finds the bucket's region and remembers it, so the route is then found anew."""
        try:
            return _through_boto3(self.clients, call)
        finally:
            routes.known.pop(call.bucket, None)

    def async_sender(self) -> Sender | None:
        return self._aperform if self.clients.aio() or self.clients.given_aio() else None

    async def _aperform(self, request: Request[Any]) -> Any:
        if (client := self.clients.given_aio()) is not None:
            return await self._acomplete(request, client, _through_aioboto3)
        pool, client = self.clients.aio(), self.clients.made()
        if pool is None or client is None:
            return await self.clients.in_thread(self.perform, request)
        pool.requests += 1
        try:
            async with nullcontext() if is_urgent(request) else pool.slots.ordinary, pool.slots.all:
                return await self._acomplete(request, client, partial(self._aattempt, pool))
        finally:
            pool.requests -= 1
            await pool.close_if_unused()

    async def _acomplete(self, request: Request[Any], client: Any, attempt: Callable[[S3Call], Awaitable[Any]]) -> Any:
        for call in self._calls(request, client):
            while True:
                try:
                    with self._watch.over(call):
                        call.answer = await attempt(call)
                    break
                except Retry as retry:
                    await asyncio.sleep(self._before_retrying(retry))
                    _stop_if_lost(retry)
        return call.answer

    async def _aattempt(self, pool: "LoopPool", call: S3Call) -> Any:
        in_thread = self.clients.in_thread
        # Hashing a large body would stall the loop, and aiohttp has no timeout for sending one.
        routes = self.clients.routes(call)
        if routes and len(call.params.get("Body", b"")) <= _LARGE_BYTES:
            try:
                route = routes.known.get(call.bucket) or await in_thread(routes.of, call.bucket)
                if route:
                    freeze = routes.current_credentials
                    return await pool.send(route, call, await in_thread(freeze) if routes.may_refresh else freeze())
            except Redirected:
                return await in_thread(self._follow, routes, call)
            except Exception as error:
                return call.recover(error)
        return await in_thread(self._attempt, call)

    def _calls(self, request: Request[Any], client: Any) -> Iterator[S3Call]:
        """The calls that make up a request, nearly always one. The last gives its result."""
        call_for = partial(S3Call, self.name, client=client, encryption=self.clients.settings.encryption)
        key = next(iter(request.keys), None) if isinstance(request, Delete) else getattr(request, "key", None)
        # An endpoint that holds the bucket's name shifts every key, so all objects look absent. A HEAD gets the
        # same bare 404 from a missing bucket as from any web server. A listing fails in each of these cases.
        unproven = key and not self._reached
        if unproven and (isinstance(request, Head) or may_name_a_bucket(client.meta.endpoint_url, self.name)):
            yield call_for(List(str(key), limit=1))
        call = call_for(request)
        may_be_plain = isinstance(request, Put) and request.create_only and not request.if_absent
        yield call.unconditionally() if may_be_plain and time.monotonic() < self._plain_until else call
        if may_be_plain and call.unsupported:
            # One refusal may have had a passing cause, under a code that we do not know.
            call = call_for(request)
            yield call
        if may_be_plain and call.unsupported:
            yield call_for(request).unconditionally()
            # Only now is it known that the condition was at fault.
            self._plain_until = time.monotonic() + _PLAIN_SECONDS
        if isinstance(request, Delete) and call.unsupported:
            for at, each in enumerate(request.keys):
                single = Delete([each], request.versions and [request.versions[at]])
                yield call_for(single).singly()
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


def _stop_if_lost(retry: Retry) -> None:
    """No one waits for a hedge's loser. Its retries would only load a server that is in trouble."""
    if hedging.has_lost():
        raise UnavailableError(f"{retry}. Its other copy was answered.")


def _through_boto3(clients: Clients, call: S3Call) -> Any:
    token = s3_calls.current.set(call)
    try:
        clients.before_boto3_sends(call)
        response, data = getattr(call.client, call.method)(**call.params), b""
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


async def _through_aioboto3(call: S3Call) -> Any:
    token = s3_calls.current.set(call)
    try:
        async with asyncio.timeout(_upload_seconds(call.client, call.request)):
            response, data = await getattr(call.client, call.method)(**call.params), b""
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
