"""From a connection string and options to a driver and a context."""

import math
import os
import time
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from langgraph.checkpoint.serde.base import SerializerProtocol, maybe_add_typed_methods
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import TypeAdapter

from langgraph_tigris._api.blocks import Blocks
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
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.driver import Driver, Workers
from langgraph_tigris._io.leases import Leases
from langgraph_tigris._io.sequencer import Sequencer

ConnString = str | os.PathLike[str]
_CREDENTIALS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_LOCAL_THREADS = 8


class Options(TypedDict, total=False):
    """The keywords that every class takes. docs/reference.md describes them."""

    prefix: str
    endpoint_url: str | None
    region_name: str | None
    aws_access_key_id: str | None
    aws_secret_access_key: str | None
    aws_session_token: str | None
    client: Any
    serde: SerializerProtocol | None
    allow_unencrypted: bool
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

    def shared(self, address: Address | None = None, ctx: Context | None = None) -> "Connection":
        """A connection on the same client, here or at another address."""
        address, ctx, driver = address or self.address, ctx or self.ctx, self.driver
        if address.name != self.address.name:
            driver = Driver(driver.bucket.sibling(address.name), driver.workers)
            # A native fork holds the same keys, and one bucket must not answer for the other.
            ctx = replace(ctx.cold(), leases=Leases())
        ctx = ctx if address == self.address else ctx.at(address.prefix)
        return Connection(address, driver, ctx, False, self.fork_kind)


def connect(conn_string: "ConnString | Connection", options: Options) -> Connection:
    """Sends nothing, and touches no file."""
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
    try:
        # It often comes from the environment, where "false" is text and would count as true.
        allow_unencrypted = TypeAdapter(bool).validate_python(given.get("allow_unencrypted") or False)
    except ValueError:
        raise InvalidArgumentError("allow_unencrypted must be True or False.") from None
    address = addresses.parse(conn_string).under(given.get("prefix", ""))
    bucket, threads = _bucket(address, given)
    _warn_of_unread_settings(address, given)
    serde = maybe_add_typed_methods(given.get("serde") or JsonPlusSerializer())
    ctx = Context(
        Keys(address.prefix),
        Codec(serde, allow_unencrypted),
        ByteCache(given.get("cache_bytes", 128 << 20)),
        Sequencer(time.time),
        time.time,
    )
    fork_kind = "overlay" if overlay_keys.source_of(address.prefix) else None
    return Connection(address, Driver(bucket, Workers(threads)), ctx, fork_kind=fork_kind)


def _warn_of_unread_settings(address: Address, given: dict[str, Any]) -> None:
    """`open_persistence` turns the settings into keywords, so one that is set without its keyword was not read."""
    remedies = {}
    if not isinstance(given.get("serde"), EncryptedSerializer):
        remedies["ENCRYPTION_KEYS"] = "serde=EncryptedSerializer(KeyRing(key)). Until then, state is not encrypted"
    if "serde" not in given:
        remedies["ALLOW"] = "serde=JsonPlusSerializer(allowed_msgpack_modules=[...])"
    if address.scheme in ("s3", "tigris") and "client" not in given:
        remedies |= {name.upper(): f"{name}=" for name in ("endpoint_url", "region_name") if name not in given}
        if "aws_session_token" in given and "aws_access_key_id" not in given:
            warnings.warn("aws_session_token has no effect without aws_access_key_id and its secret.", stacklevel=1)
    for name, remedy in remedies.items():
        if os.environ.get(variable := f"LANGGRAPH_TIGRIS_{name}", "").strip():
            warnings.warn(
                f"{variable} is set, but constructors and from_conn_string do not read it. "
                f"Use open_persistence(), or pass {remedy}.",
                stacklevel=1,
            )


def _bucket(address: Address, given: dict[str, Any]) -> tuple[Bucket, int]:
    client = given.get("client")
    if address.scheme in ("file", "memory"):
        if client is not None:
            raise ConfigurationError("A client needs the name of a bucket, not a folder or memory://.")
        local = FolderBucket(address.name) if address.scheme == "file" else memory.named(address.name)
        return local, int(given.get("max_connections", _LOCAL_THREADS))

    # boto3 takes a quarter of a second to import, which a folder need not pay.
    from langgraph_tigris._buckets.s3 import S3Bucket
    from langgraph_tigris._buckets.s3_clients import Clients, ClientSettings

    if client is None:
        endpoint, pool = addresses.endpoint_for(address, given.get("endpoint_url")), 64
    elif not hasattr(client, "list_objects_v2"):
        raise ConfigurationError("client must be an S3 client of boto3, or an opened one of aioboto3.")
    elif clash := given.keys() & {"endpoint_url", "region_name", "timeout_seconds", *_CREDENTIALS}:
        raise ConfigurationError(f"{min(clash)} has no effect beside client=. Set it on the client.")
    else:
        endpoint, pool = client.meta.endpoint_url, client.meta.config.max_pool_connections
    # Programs have reached such a bucket at t3.storageapi.dev by its path, and must go on working.
    if addresses.is_tigris(endpoint) and client is None and "." in address.name and "storageapi" not in str(endpoint):
        raise ConfigurationError(
            f"The dot in {address.name!r} does not fit Tigris's certificate. Use a bucket name without one."
        )
    settings = ClientSettings(
        endpoint,
        given.get("region_name"),
        {name: given[name] for name in _CREDENTIALS if name in given},
        int(given.get("max_connections", pool)),
        given.get("timeout_seconds", 10),
    )
    return S3Bucket(address.name, Clients(settings, client)), settings.max_connections
