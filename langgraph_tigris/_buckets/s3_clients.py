"""The boto3 and aioboto3 clients that a bucket, its forks and their savers share."""

import asyncio
import functools
import importlib.util
import inspect
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError
from botocore.loaders import create_loader

from langgraph_tigris._buckets import s3_calls, s3_errors
from langgraph_tigris._buckets.address import checked, is_tigris
from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._process import PerProcess

_CONNECT_SECONDS = 3
# A forked child shares its parent's epoll. Closing one of the parent's async clients there, even by dropping the
# last reference to it, would stop the parent from hearing its own sockets.
_INHERITED: list[object] = []


@dataclass(frozen=True)
class ClientSettings:
    endpoint_url: str | None
    region_name: str | None
    credentials: dict[str, str] = field(repr=False)
    max_connections: int
    timeout_seconds: float

    @functools.cached_property
    def endpoint(self) -> str | None:
        """`endpoint_url`, or else the one that boto3 would take from the AWS profile."""
        if self.endpoint_url:
            return self.endpoint_url
        with _configuring():
            session = botocore.session.get_session()
            if session.get_config_variable("ignore_configured_endpoint_urls"):
                return None
            profile = session.get_scoped_config()
            services = session.full_config.get("services", {}).get(profile.get("services"), {})
        configured = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
        return checked(configured) if configured else None

    def arguments(self, config_class: Any) -> dict[str, Any]:
        tigris = is_tigris(self.endpoint)
        config = config_class(
            max_pool_connections=self.max_connections,
            connect_timeout=min(_CONNECT_SECONDS, self.timeout_seconds),
            read_timeout=self.timeout_seconds,
            # We retry, since botocore does not cover 409, cut bodies or failures inside a 200.
            retries={"total_max_attempts": 1},
            s3={"addressing_style": "virtual"} if tigris else None,
            # We send Content-MD5, since some servers reject botocore's checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            parameter_validation=False,
        )
        # botocore itself reads only AWS_DEFAULT_REGION.
        region = self.region_name or ("auto" if tigris else os.environ.get("AWS_REGION"))
        return {
            "endpoint_url": self.endpoint_url,
            "region_name": region,
            "config": config,
            **self.credentials,
        }


@dataclass
class _LoopClient:
    """An aioboto3 client works on one event loop, and lasts while that loop has an `async with` block open."""

    blocks: int = 0
    client: Any = None
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)


class Clients(PerProcess):
    """Our own clients are made on first use. The caller's own is used as it is, and never closed."""

    def __init__(self, settings: ClientSettings, given: Any = None) -> None:
        self.settings = settings
        self.given = given
        self.given_is_async = inspect.iscoroutinefunction(getattr(given, "_make_api_call", None))
        self._sync: Any = None
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopClient] = {}
        super().__init__()
        self._given_aio = given if self.given_is_async else None
        # The loop of the caller's async client.
        self.loop = running_loop() if self.given_is_async else None
        if given is not None:
            s3_calls.hook(given)
            self._sync = None if self.given_is_async else given

    def reset(self) -> None:
        super().reset()
        self.slots = threading.BoundedSemaphore(self.settings.max_connections)
        if self._sync is not None and self._sync is self.given:
            # Empties its pool of the parent's sockets. It opens new ones as it needs them.
            self._sync.close()
        else:
            self._sync = None
        _INHERITED.extend(self._by_loop.values())
        self._by_loop = {}
        self._given_aio = self.loop = None

    def sync(self) -> Any:
        with self.lock:
            if self._sync is None:
                with _configuring():
                    session = _session(boto3.Session, botocore.session.get_session())
                    client = session.client("s3", **self.settings.arguments(Config))
                _prepare(client)
                self._sync = client
            return self._sync

    def aio(self) -> Any:
        """The async client for the running loop, if it has one."""
        loop = asyncio.get_running_loop()
        if self._given_aio is not None:
            self.loop = self.loop or loop
            return self._given_aio if self.loop is loop else None
        held = self._by_loop.get(loop)
        return held and held.client

    async def aopen(self) -> None:
        if self.given is not None or importlib.util.find_spec("aioboto3") is None:
            return
        held = self._by_loop.setdefault(asyncio.get_running_loop(), _LoopClient())
        held.blocks += 1
        try:
            async with held.opening:
                held.client = held.client or await self._new_aio()
        except BaseException:
            await self.aclose()
            raise

    async def _new_aio(self) -> Any:
        import aioboto3
        from aiobotocore.config import AioConfig
        from aiobotocore.session import get_session

        with _configuring():
            session = _session(aioboto3.Session, get_session())
            client = await session.client("s3", **self.settings.arguments(AioConfig)).__aenter__()
        _prepare(client)
        return client

    def close(self) -> None:
        if self._sync is not None and self.given is None:
            self._sync.close()

    async def aclose(self) -> None:
        loop = asyncio.get_running_loop()
        if (held := self._by_loop.get(loop)) is None:
            return
        held.blocks -= 1
        if not held.blocks:
            del self._by_loop[loop]
            if held.client is not None:
                await held.client.__aexit__(None, None, None)


_loader = functools.cache(create_loader)


def _session(session_class: Any, core: Any) -> Any:
    """Each session would parse S3's model anew, and leave so many objects that a full collection soon follows."""
    session = session_class(botocore_session=core)
    core.register_component("data_loader", _loader(core.get_config_variable("data_path")))
    return session


def _prepare(client: Any) -> None:
    """For our own clients only."""
    s3_calls.hook(client)
    # No endpoint rule reads the object's key, but botocore caches the outcome by it, and so spends a quarter of
    # each request evaluating the rules again.
    if resolver := getattr(client, "_ruleset_resolver", None):
        resolve = resolver.construct_endpoint
        resolver.construct_endpoint = lambda call_args, **others: resolve(
            call_args={name: value for name, value in call_args.items() if name == "Bucket"}, **others
        )


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@contextmanager
def _configuring() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        what = "The S3 client cannot be set up"
        if explained := s3_errors.of_credentials(what, error):
            raise explained from error
        if isinstance(error, BotoCoreError | ValueError):
            raise ConfigurationError(f"{what}: {error}. Check your AWS settings.") from error
        raise
