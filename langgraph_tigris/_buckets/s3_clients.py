"""The clients and connections that a bucket, its forks and their savers share."""

import asyncio
import contextvars
import functools
import importlib.util
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
import botocore.session
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError
from botocore.loaders import create_loader

from langgraph_tigris._buckets import s3_calls, s3_errors
from langgraph_tigris._buckets.address import checked, is_tigris
from langgraph_tigris._buckets.s3_direct import METHODS, Routes
from langgraph_tigris._buckets.s3_http import Pool
from langgraph_tigris._buckets.s3_idle import LastUse
from langgraph_tigris._buckets.s3_slots import Slots
from langgraph_tigris._errors import ConfigurationError, UnavailableError
from langgraph_tigris._io.threads import in_new_thread, in_pool
from langgraph_tigris._process import PerProcess

if TYPE_CHECKING:
    from langgraph_tigris._buckets.s3_aiohttp import LoopPool

T = TypeVar("T")
_CONNECT_SECONDS = 3
_WITH_KMS = ("aws:kms", "aws:kms:dsse")
# A forked child shares its parent's epoll. Closing one of the parent's async pools there, even by dropping the
# last reference to it, would stop the parent from hearing its own sockets.
_INHERITED: list[object] = []
_BEGAN_MOCKED = contextvars.ContextVar("began_mocked", default=False)


@dataclass(frozen=True)
class ClientSettings:
    endpoint_url: str | None
    region_name: str | None
    credentials: dict[str, str] = field(repr=False)
    max_connections: int
    timeout_seconds: float
    # The region that the environment gives for AWS, which is not Tigris's.
    aws_region: str | None = None
    profile: str | None = None
    ca_bundle: str | None = None
    server_side_encryption: str | None = None
    sse_kms_key_id: str | None = None

    def __post_init__(self) -> None:
        if self.server_side_encryption not in (None, "AES256", *_WITH_KMS):
            raise ConfigurationError("server_side_encryption must be 'AES256', 'aws:kms' or 'aws:kms:dsse'.")
        if self.sse_kms_key_id is None:
            return
        if self.server_side_encryption not in _WITH_KMS:
            raise ConfigurationError("sse_kms_key_id needs server_side_encryption='aws:kms' or 'aws:kms:dsse'.")
        if not (isinstance(self.sse_kms_key_id, str) and re.fullmatch("[!-~]+", self.sse_kms_key_id)):
            raise ConfigurationError("sse_kms_key_id must be the id, alias or ARN of a KMS key.")

    @property
    def encryption(self) -> dict[str, str | None]:
        """boto3's parameters for each PUT and COPY."""
        return {"ServerSideEncryption": self.server_side_encryption, "SSEKMSKeyId": self.sse_kms_key_id}

    def session(self) -> botocore.session.Session:
        session = botocore.session.Session(profile=self.profile)
        if self.ca_bundle:
            session.set_config_variable("ca_bundle", self.ca_bundle)
        return session

    @functools.cached_property
    def endpoint(self) -> str | None:
        """`endpoint_url`, or else the one that boto3 would take from the AWS profile."""
        if self.endpoint_url:
            return self.endpoint_url
        with _configuring():
            session = self.session()
            if session.get_config_variable("ignore_configured_endpoint_urls"):
                return None
            profile = session.get_scoped_config()
            services = session.full_config.get("services", {}).get(profile.get("services"), {})
        configured = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
        return checked(configured) if configured else None

    @property
    def connect_seconds(self) -> float:
        return min(_CONNECT_SECONDS, self.timeout_seconds)

    def arguments(self) -> dict[str, Any]:
        tigris = is_tigris(self.endpoint)
        config = Config(
            max_pool_connections=self.max_connections,
            connect_timeout=self.connect_seconds,
            read_timeout=self.timeout_seconds,
            # We retry, since botocore does not cover 409, cut bodies or failures inside a 200.
            retries={"total_max_attempts": 1},
            s3={"addressing_style": "virtual"} if tigris else None,
            # We send Content-MD5, since some servers reject botocore's checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            parameter_validation=False,
        )
        region = self.region_name or ("auto" if tigris else self.aws_region)
        return {
            "endpoint_url": self.endpoint_url,
            "region_name": region,
            "config": config,
            **self.credentials,
        }


class Clients(PerProcess):
    """Our own client is made on first use. The caller's own is used as it is, and always left fit for use."""

    def __init__(self, settings: ClientSettings, given: Any = None) -> None:
        self.settings = settings
        self.given = given
        self.given_is_async = inspect.iscoroutinefunction(getattr(given, "_make_api_call", None))
        self._by_loop: dict[asyncio.AbstractEventLoop, LoopPool] = {}
        self._sync: Any = None
        super().__init__()
        self._given_aio = given if self.given_is_async else None
        # The loop of the caller's async client.
        self.loop = running_loop() if self.given_is_async else None
        if given is not None:
            s3_calls.hook(given)
            self._sync = None if self.given_is_async else given

    def reset(self) -> None:
        super().reset()
        self.slots = Slots(self.settings.max_connections, threading.BoundedSemaphore)
        self.pool = Pool()
        self._boto3_use = LastUse()
        self._renew_threads()
        self._routes: Routes | None = None
        self._mocked: Any = None
        if self._sync is not None and self._sync is self.given:
            # Empties its pool of the parent's sockets. It opens new ones as it needs them.
            self._sync.close()
        else:
            self._sync = None
        _INHERITED.extend(self._by_loop.values())
        self._by_loop = {}
        self._given_aio = self.loop = None

    def _renew_threads(self) -> None:
        # An executor starts no thread until it has work, and its threads end when it is dropped.
        self._threads = ThreadPoolExecutor(2 * self.settings.max_connections, "langgraph-tigris-boto3")

    def made(self) -> Any:
        """The boto3 client to use now, or None if it has yet to be made."""
        if _BEGAN_MOCKED.get():
            _check_still_mocked()
            return self._mocked if self.given is None else self._sync
        return self._mocked if self.given is None and _moto_is_mocking() else self._sync

    def sync(self) -> Any:
        if (client := self.made()) is not None:
            return client
        with self.lock, _configuring():
            if (client := self.made()) is not None:
                return client
            mocked, core = _moto_is_mocking(), self.settings.session()
            client = _new_client(core, self.settings)
            if mocked:
                # For a retry, or a request that had waited for its slot.
                client.meta.events.register_last("before-send", _check_still_mocked)
                self._mocked = client
            else:
                ca_bundle = core.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
                self._routes = Routes(client, self._credentials(core), ca_bundle)
                self._sync = client
            return client

    def before_boto3_sends(self, call: s3_calls.S3Call) -> None:
        # Inside botocore's call, a failure of the credentials' provider would look like one of the bucket's.
        if self._routes and self._routes.client is call.client:
            self._routes.current_credentials()
        # botocore keeps idle connections for ever. Closing a client only empties its pool.
        if self._boto3_use.is_stale and self._sync is not None:
            self._sync.close()
        self._boto3_use.renew()

    def drop_idle_connections(self) -> None:
        """What has cut one connection has most likely cut the others, and each would cost a timeout to find out."""
        self.pool.close()
        if self._sync is not None:
            self._sync.close()
        for pool in list(self._by_loop.values()):
            pool.is_suspect = True

    def _credentials(self, core: botocore.session.Session) -> Credentials | None:
        """Those that the client was made with."""
        given = self.settings.credentials
        if "aws_access_key_id" not in given:
            return core.get_credentials()
        return Credentials(given["aws_access_key_id"], given["aws_secret_access_key"], given.get("aws_session_token"))

    def routes(self, call: s3_calls.S3Call) -> Routes | None:
        """None unless the call may be sent directly. The hooks on a caller's client, or moto's, must see every call."""
        routes = self._routes
        return routes if routes and routes.client is call.client and call.method in METHODS else None

    def given_aio(self) -> Any:
        """The caller's async client, if the running loop is its own."""
        if self._given_aio is None:
            return None
        self.loop = self.loop or asyncio.get_running_loop()
        return self._given_aio if self.loop is asyncio.get_running_loop() else None

    def aio(self) -> "LoopPool | None":
        return self._by_loop.get(asyncio.get_running_loop())

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        """The loop's own executor has too few threads for a wave of requests."""
        return await in_pool(self._threads, function, *args)

    async def aopen(self) -> None:
        if self.given is not None or (pool_class := await in_new_thread(self._load_for_loops)) is None:
            return
        if (pool := self.aio()) is None:
            pool = pool_class(
                self.settings.max_connections, self.settings.connect_seconds, self.settings.timeout_seconds
            )
            self._by_loop[asyncio.get_running_loop()] = pool
        pool.blocks += 1

    def _load_for_loops(self) -> "type[LoopPool] | None":
        """The import and the client each take long enough to stall a loop."""
        if importlib.util.find_spec("aiohttp") is None:
            return None
        from langgraph_tigris._buckets.s3_aiohttp import LoopPool

        self.sync()
        return LoopPool

    def close(self) -> None:
        if self.given is None:
            self.pool.close()
            self._renew_threads()
            for client in filter(None, (self._sync, self._mocked)):
                client.close()

    async def aclose(self) -> None:
        if (pool := self.aio()) is not None:
            pool.blocks -= 1
            if not pool.blocks:
                del self._by_loop[asyncio.get_running_loop()]
                await pool.close_if_unused()


def _moto_is_mocking() -> bool:
    """moto's `mock_aws` catches only what botocore sends, and only from clients made after moto was imported.

    Anything else would reach the real service. So while it is on, all goes through a client made in that time.
    """
    stubber = getattr(sys.modules.get("moto.core.models"), "botocore_stubber", None)
    return stubber is not None and stubber.enabled


def tied_to_the_mock(context: contextvars.Context) -> contextvars.Context:
    """A test's `mock_aws` block may end before the work that it left to the background has been sent."""
    if _moto_is_mocking():
        context.run(_BEGAN_MOCKED.set, True)
    return context


def _check_still_mocked(**_: object) -> None:
    if not _moto_is_mocking():
        raise UnavailableError("The request began under moto's mock_aws, which has ended, so it was not sent.")


_loader = functools.cache(create_loader)


def _new_client(core: botocore.session.Session, settings: ClientSettings) -> Any:
    session = boto3.Session(botocore_session=core)
    # Each session would parse S3's model anew, and leave so many objects that a full collection soon follows.
    core.register_component("data_loader", _loader(core.get_config_variable("data_path")))
    if "aws_access_key_id" not in settings.credentials:
        # The session keeps them for the client.
        with s3_errors.asking_the_provider():
            core.get_credentials()
    client = session.client("s3", **settings.arguments())
    s3_calls.hook(client)
    return client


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
