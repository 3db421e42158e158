"""Connection strings."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote, urlsplit

from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._format import limits, names, overlay_keys

TIGRIS_ENDPOINT = "https://t3.storage.dev"
_TIGRIS_HOSTS = (".storage.dev", ".storageapi.dev", ".tigris.dev")
_BUCKET = re.compile(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_FORMS = "Use my-bucket[/prefix], tigris://my-bucket, s3://my-bucket, ./some/folder or memory://name."


@dataclass(frozen=True)
class Address:
    scheme: Literal["tigris", "s3", "file", "memory"]
    # A bucket's name, or a folder's absolute path.
    name: str
    # Empty, or ending in a slash.
    prefix: str = ""

    @property
    def url(self) -> str:
        if self.scheme == "file":
            # On Windows the path starts with a drive, and not with a slash.
            path = Path(self.name, self.prefix).as_posix().removeprefix("/")
            return f"file:///{quote(path, safe='/!')}"
        return f"{self.scheme}://{self.name}/{self.prefix}".rstrip("/")

    def under(self, prefix: str) -> "Address":
        segments = [segment for segment in f"{self.prefix}{prefix}".split("/") if segment]
        if any(segment in (".", "..") or not segment.isprintable() for segment in segments):
            raise ConfigurationError("A prefix cannot hold control characters, or a '.' or '..' segment.")
        joined = "".join(f"{segment}/" for segment in segments)
        limits.check("The prefix", len(names.to_bytes(joined)), limits.PREFIX_BYTES)
        return replace(self, prefix=joined)


def parse(conn_string: str | os.PathLike[str]) -> Address:
    # The string is never quoted back: one meant for a database holds a password.
    if isinstance(conn_string, os.PathLike):
        return _folder(os.fspath(conn_string))
    if not isinstance(conn_string, str) or not (text := conn_string.strip()):
        raise ConfigurationError(f"The connection string is empty. {_FORMS}")
    if os.path.isabs(text) or text.startswith(("/", "~")) or text.replace(os.sep, "/").split("/")[0] in (".", ".."):
        return _folder(text)
    scheme, separator, rest = text.partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("tigris", text)
    name, _, prefix = rest.partition("/")
    if scheme == "file":
        if name.lower() not in ("", "localhost") or not prefix:
            raise ConfigurationError("A file URL takes three slashes and an absolute path: file:///some/folder.")
        path = unquote(prefix)
        return _folder(path if os.path.splitdrive(path)[0] else "/" + path)
    if scheme == "memory":
        return Address("memory", name).under(prefix)
    if scheme in ("http", "https"):
        raise ConfigurationError(f"A server's address goes in endpoint_url, not the connection string. {_FORMS}")
    if scheme not in ("tigris", "s3"):
        raise ConfigurationError(f"The connection string's scheme is not that of a bucket. {_FORMS}")
    if "?" in rest:
        raise ConfigurationError("A connection string takes no '?' options. Pass them as keywords.")
    if not _BUCKET.fullmatch(name):
        raise ConfigurationError(
            "The connection string does not start with a bucket name: 3 to 63 lower-case letters, digits, "
            f"dots and hyphens. Credentials go in the environment. {_FORMS}"
        )
    if name.endswith(("--x-s3", "--xa-s3")):
        raise ConfigurationError(
            f"{name!r} is an S3 Express directory bucket. Its listings are unsorted, so the latest checkpoint "
            "cannot be found. Use a general purpose bucket."
        )
    return Address("s3" if scheme == "s3" else "tigris", name).under(prefix)


def _folder(path: str) -> Address:
    if "\0" in path:
        raise ConfigurationError("A folder's path cannot hold a NUL character.")
    path = os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")
    # An overlay reads its source's files too, so the bucket is the source's folder.
    root = overlay_keys.root_of(path + "/") if f"/{overlay_keys.OVERLAID}" in path else path + "/"
    return Address("file", os.path.abspath(root), (path + "/")[len(root) :])


def endpoint_for(address: Address, endpoint_url: str | None) -> str | None:
    """None leaves the choice to boto3."""
    chosen = endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not chosen:
        return TIGRIS_ENDPOINT if address.scheme == "tigris" else None
    return checked(chosen)


def checked(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        valid = False
    if not valid:
        raise ConfigurationError("The endpoint must look like https://host[:port], with no user or password.")
    return parts.geturl()


def may_name_a_bucket(endpoint: str, bucket: str) -> bool:
    """True for a URL copied from a console, but also for a gateway that serves S3 under a path."""
    parts = urlsplit(endpoint)
    return bool(parts.path.strip("/")) or (parts.hostname or "").startswith(f"{bucket}.")


def is_tigris(endpoint: str | None) -> bool:
    return (urlsplit(endpoint or "").hostname or "").endswith(_TIGRIS_HOSTS)
