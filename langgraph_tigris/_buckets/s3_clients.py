"""The boto3 and aioboto3 clients that a bucket, its forks and their savers share."""

import asyncio
import functools
import importlib.util
import inspect
import os
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError
from botocore.loaders import create_loader

from langgraph_tigris._buckets import s3_calls
from langgraph_tigris._buckets.address import is_tigris
from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._process import PerProcess

_CONNECT_SECONDS = 3


@dataclass(frozen=True)
class ClientSettings:
    endpoint_url: str | None
    region_name: str | None
    credentials: dict[str, str] = field(repr=False)
    max_connections: int
    timeout_seconds: float

    def arguments(self, config_class: Any) -> dict[str, Any]:
        tigris = is_tigris(self.endpoint_url)
        config = config_class(
            max_pool_connections=self.max_connections,
            connect_timeout=min(_CONNECT_SECONDS, self.timeout_seconds),
            read_timeout=self.timeout_seconds,
            # We retry, since botocore does not cover 409, cut bodies or failures inside a 200.
            retries={"total_max_attempts": 1},
            s3={"addressing_style": "virtual"} if tigris else None,
            # Bodies carry their own checksum, and some servers reject botocore's.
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


class Clients(PerProcess):
    """Our own clients are made on first use. The caller's own is used as it is, and never closed."""

    def __init__(self, settings: ClientSettings, given: Any = None) -> None:
        self.settings = settings
        self.given = given
        self.given_is_async = inspect.iscoroutinefunction(getattr(given, "_make_api_call", None))
        self._sync: Any = None
        self.aio: Any = None
        self.loop: asyncio.AbstractEventLoop | None = None
        self._stack = AsyncExitStack()
        super().__init__()
        if given is not None:
            s3_calls.hook(given)
            if self.given_is_async:
                self.aio, self.loop = given, running_loop()
            else:
                self._sync = given

    def reset(self) -> None:
        super().reset()
        self.slots = threading.BoundedSemaphore(self.settings.max_connections)
        if self._sync is not None and self._sync is self.given:
            # Empties its pool of the parent's sockets. It opens new ones as it needs them.
            self._sync.close()
        else:
            self._sync = None
        self.aio = self.loop = None

    def sync(self) -> Any:
        with self.lock:
            if self._sync is None:
                with _configuring():
                    session = _session(boto3.Session, botocore.session.get_session())
                    client = session.client("s3", **self.settings.arguments(Config))
                _prepare(client)
                self._sync = client
            return self._sync

    async def aopen(self) -> None:
        if self.given is not None or self.aio is not None or importlib.util.find_spec("aioboto3") is None:
            return
        import aioboto3
        from aiobotocore.config import AioConfig
        from aiobotocore.session import get_session

        with _configuring():
            opening = _session(aioboto3.Session, get_session()).client("s3", **self.settings.arguments(AioConfig))
            self.aio = await self._stack.enter_async_context(opening)
        self.loop = asyncio.get_running_loop()
        _prepare(self.aio)

    def close(self) -> None:
        if self._sync is not None and self.given is None:
            self._sync.close()

    async def aclose(self) -> None:
        if self.given is None:
            self.aio = self.loop = None
            await self._stack.aclose()
        self.close()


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
    except (BotoCoreError, ValueError) as error:
        raise ConfigurationError(f"The S3 client cannot be set up: {error}. Check your AWS settings.") from error
