"""From a connection string and options to a driver and a context."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from langgraph.checkpoint.serde.base import SerializerProtocol, maybe_add_typed_methods
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import TypeAdapter

from langgraph_tigris._api import settings
from langgraph_tigris._api.blocks import Blocks
from langgraph_tigris._api.environment import CREDENTIALS
from langgraph_tigris._api.settings import Settings
from langgraph_tigris._buckets import address as addresses
from langgraph_tigris._buckets import memory
from langgraph_tigris._buckets.address import Address
from langgraph_tigris._buckets.folder import FolderBucket
from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError
from langgraph_tigris._format import overlay_keys
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.keys import Keys
from langgraph_tigris._io.bucket import Bucket
from langgraph_tigris._io.byte_cache import ByteCache
from langgraph_tigris._io.checks import BucketFacts, Checks
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.driver import Driver, Workers
from langgraph_tigris._io.leases import Leases
from langgraph_tigris._io.sequencer import Sequencer
from langgraph_tigris._upgrade.upgrades import Upgrades

ConnString = str | os.PathLike[str]
_LOCAL_THREADS = 8
# Every process on a bucket must agree on it. See `_locks/thread_lease.py`.
_LINGER_SECONDS = 1.0


class Options(TypedDict, total=False):
    """The keywords that every class takes. docs/reference.md describes them.

    An `endpoint_url` that has a path, or starts with the bucket's name, is checked with one listing before its first
    use. A given `client` sends every request, is never changed, and gives `max_connections` the size of its pool. One
    from aioboto3 cannot serve sync calls that are made on its own event loop. Connecting may take 3 seconds at most.
    """

    prefix: str
    endpoint_url: str | None
    region_name: str | None
    aws_access_key_id: str | None
    aws_secret_access_key: str | None
    aws_session_token: str | None
    client: Any
    serde: SerializerProtocol | None
    allow: Sequence[type | str] | None
    allow_unencrypted: bool
    single_region: bool
    server_side_encryption: str | None
    sse_kms_key_id: str | None
    max_connections: int
    timeout_seconds: float
    cache_bytes: int


@dataclass(frozen=True, repr=False)
class Connection:
    address: Address
    driver: Driver
    ctx: Context
    # False for what shares another's client, such as a fork or a saver's store.
    owned: bool = True
    fork_kind: str | None = None
    blocks: Blocks = field(default_factory=Blocks)

    @property
    def endpoint(self) -> str | None:
        """The server's URL, if a setting names one. The first use may read the AWS profile."""
        return self.driver.bucket.endpoint

    @property
    def upgrades(self) -> Upgrades:
        assert isinstance(self.ctx.view, Upgrades)
        return self.ctx.view

    def shared(self, address: Address | None = None, ctx: Context | None = None) -> "Connection":
        """A connection on the same client, here or at another address."""
        address, ctx, driver = address or self.address, ctx or self.ctx, self.driver
        if address.name != self.address.name:
            driver = Driver(driver.bucket.sibling(address.name), driver.workers)
            # A native fork holds the same keys, and one bucket must not answer for the other.
            ctx = replace(
                ctx.cold(),
                leases=Leases(ctx.leases.linger_seconds),
                checks=Checks(),
                view=Upgrades(),
                bucket=replace(ctx.bucket, name=address.name),
            )
        ctx = ctx if address == self.address else ctx.at(address.prefix)
        return Connection(address, driver, ctx, False, self.fork_kind)


def connect(conn_string: "ConnString | Connection", options: Options) -> Connection:
    """Sends nothing. What the keywords leave open comes from the settings."""
    if isinstance(conn_string, Connection):
        return conn_string
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InvalidArgumentError(f"Unknown option {min(unknown)!r}. docs/reference.md lists the options.")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, least in (("max_connections", 1), ("timeout_seconds", 0.001), ("cache_bytes", 0)):
        if not (isinstance(value := given.get(name, least), int | float) and value >= least):
            raise InvalidArgumentError(f"{name} must be a number, {least} or more.")
    if math.inf in (given.get("max_connections"), given.get("timeout_seconds")):
        raise InvalidArgumentError("max_connections and timeout_seconds must be finite.")
    configured = settings.load()
    address = addresses.parse(conn_string).under(given.get("prefix", ""))
    bucket, threads = _bucket(address, given, configured)
    serde = configured.serde(given.get("serde"), given.get("allow")) or JsonPlusSerializer()
    facts = BucketFacts(
        address.name,
        is_local=address.scheme in ("file", "memory"),
        # With no endpoint it is AWS. Any other may be a proxy for Tigris.
        may_be_tigris=lambda: bucket.endpoint is not None,
        single_region=_flag("single_region", given, configured),
    )
    ctx = Context(
        Keys(address.prefix),
        Codec(maybe_add_typed_methods(serde), _flag("allow_unencrypted", given, configured)),
        ByteCache(given.get("cache_bytes", 128 << 20)),
        Sequencer(time.time),
        time.time,
        leases=Leases(0 if facts.is_local else _LINGER_SECONDS),
        bucket=facts,
        view=Upgrades(),
    )
    fork_kind = "overlay" if overlay_keys.source_of(address.prefix) else None
    return Connection(address, Driver(bucket, Workers(threads)), ctx, fork_kind=fork_kind)


def _flag(name: str, given: dict[str, Any], configured: Settings) -> bool:
    try:
        # A program often passes on what it read from the environment, where "false" is text and would count as true.
        return TypeAdapter(bool).validate_python(given.get(name, configured.reveal(name)) or False)
    except ValueError:
        raise InvalidArgumentError(f"{name} must be True or False.") from None


def _bucket(address: Address, given: dict[str, Any], configured: Settings) -> tuple[Bucket, int]:
    client = given.get("client")
    if address.scheme in ("file", "memory"):
        if client is not None:
            raise ConfigurationError("A client needs the name of a bucket, not a folder or memory://.")
        local = FolderBucket(address.name) if address.scheme == "file" else memory.named(address.name)
        return local, int(given.get("max_connections", _LOCAL_THREADS))

    # boto3 takes a quarter of a second to import, which a folder need not pay.
    from langgraph_tigris._buckets.s3 import S3Bucket
    from langgraph_tigris._buckets.s3_clients import Clients, ClientSettings

    own = _own_client(address, given, configured) if client is None else _given_client(client, given)
    client_settings = ClientSettings(
        **own,
        timeout_seconds=given.get("timeout_seconds", 10),
        server_side_encryption=given.get("server_side_encryption", configured.server_side_encryption),
        sse_kms_key_id=given.get("sse_kms_key_id", configured.sse_kms_key_id),
    )
    return S3Bucket(address.name, Clients(client_settings, client)), client_settings.max_connections


def _own_client(address: Address, given: dict[str, Any], configured: Settings) -> dict[str, Any]:
    environment = settings.environment()
    endpoint = addresses.endpoint_for(address, given.get("endpoint_url") or configured.endpoint_url)
    # Programs have reached such a bucket at t3.storageapi.dev by its path, and must go on working.
    if addresses.is_tigris(endpoint) and "." in address.name and "storageapi" not in str(endpoint):
        raise ConfigurationError(
            f"The dot in {address.name!r} does not fit Tigris's certificate. Use a bucket name without one."
        )
    return {
        "endpoint_url": endpoint,
        "region_name": given.get("region_name") or configured.region_name,
        "aws_region": configured.aws_region,
        "credentials": environment.credentials(given),
        "max_connections": int(given.get("max_connections", 64)),
        "profile": environment.profile,
        "ca_bundle": configured.aws_ca_bundle,
    }


def _given_client(client: Any, given: dict[str, Any]) -> dict[str, Any]:
    if not hasattr(client, "list_objects_v2"):
        raise ConfigurationError("client must be an S3 client of boto3, or an opened one of aioboto3.")
    if clash := given.keys() & {"endpoint_url", "region_name", "timeout_seconds", *CREDENTIALS}:
        raise ConfigurationError(f"{min(clash)} has no effect beside client=. Set it on the client.")
    return {
        "endpoint_url": client.meta.endpoint_url,
        "region_name": None,
        "credentials": {},
        "max_connections": int(given.get("max_connections", client.meta.config.max_pool_connections)),
    }


def refuse_unmet(setting: str, keyword: str, options: Mapping[str, object], conn_string: object, harm: str) -> None:
    """For a setting that only `open_persistence` can obey. That always passes the keyword, if only as None."""
    if keyword in options or isinstance(conn_string, Connection) or settings.load().reveal(setting) is None:
        return
    raise ConfigurationError(
        f"{Settings.variable(setting)} is set, which only open_persistence() obeys, so {harm}. Use that, or pass "
        f"{keyword}= here. {keyword}=None goes without."
    )
