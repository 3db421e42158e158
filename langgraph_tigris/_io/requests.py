"""What an operation may ask of a bucket, and what it gets back.

An operation is a generator. It yields a *wave* of requests, a driver performs them in parallel, and it
is sent their results in the same order, or thrown the first error. It does no I/O of its own.
"""

from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

PAGE = 1000


class ObjectMeta(NamedTuple):
    """One line of a listing. `modified` is by the server's clock."""

    key: str
    size: int
    etag: str
    modified: float
    version: str | None = None


class Page(NamedTuple):
    """Only a `token` of None ends a listing: a page may be short or empty. `now` is the server's time."""

    objects: list[ObjectMeta]
    token: Any
    now: float


class Body(NamedTuple):
    data: bytes
    etag: str
    # S3's user metadata, which only other savers use.
    metadata: Mapping[str, str] | None = None


@dataclass(slots=True)
class Get:
    """Gives a Body, or None when there is no such object."""

    key: str


@dataclass(slots=True)
class Head:
    """Gives whether the object exists."""

    key: str


@dataclass(slots=True)
class Put:
    """Gives the ETag, or None when `if_absent` found the key taken."""

    key: str
    data: bytes = field(default=b"", repr=False)
    if_absent: bool = False


@dataclass(slots=True)
class Copy:
    """Gives whether the source existed. With `link`, a folder shares the file, and so its age."""

    source: str
    key: str
    link: bool = False


@dataclass(slots=True)
class Delete:
    """Up to PAGE keys. With `versions`, exactly those versions of them."""

    keys: Sequence[str]
    versions: Sequence[str | None] | None = None


@dataclass(slots=True)
class List:
    """Gives a Page of the keys under `prefix` that sort after `after`. `name` is for another bucket."""

    prefix: str
    after: str = ""
    limit: int = PAGE
    token: Any = None
    name: str | None = None


@dataclass(slots=True)
class ListVersions:
    """Gives a Page of versions and delete markers (which have no ETag), or None where the bucket has no such notion."""

    prefix: str
    token: Any = None


@dataclass(slots=True)
class HeadBucket:
    """Gives the lower-cased response headers, or None when there is no such bucket."""

    name: str


@dataclass(slots=True)
class CreateBucket:
    """Gives the lower-cased response headers, or None when the caller already owns the bucket."""

    name: str
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class DeleteBucket:
    name: str
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class ListBuckets:
    """Gives the names, and the token of the next page."""

    headers: Mapping[str, str]
    token: str | None = None


@dataclass(slots=True)
class Describe:
    """Gives that part of the bucket's configuration in S3's terms, or None when the server has none."""

    what: Literal["lifecycle", "versioning"]


@dataclass(slots=True)
class Sleep:
    seconds: float


@dataclass(slots=True)
class Call:
    """Slow work of the caller's, such as embedding. The driver picks the function that suits it."""

    function: Callable[[], Any]
    afunction: Callable[[], Awaitable[Any]]


@dataclass(slots=True)
class Emit:
    """Yielded in place of a wave, to hand one item to a caller who iterates."""

    item: Any


ObjectRequest: TypeAlias = Get | Head | Put | Copy | Delete | List | ListVersions
BucketRequest: TypeAlias = ObjectRequest | HeadBucket | CreateBucket | DeleteBucket | ListBuckets | Describe
Request: TypeAlias = BucketRequest | Sleep | Call

T = TypeVar("T")
Op: TypeAlias = Generator[Sequence[Request] | Emit, Any, T]
