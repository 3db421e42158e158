"""What an operation may ask of a bucket, and what it gets back.

An operation is a generator. It yields a *wave* of requests, a driver performs them in parallel, and it
is sent their results in the same order, or thrown the first error. It does no I/O of its own.

Each request states the type of its result. A bare `yield` hands back untyped objects, so an operation that wants
a result asks through `one`, `each` or `both` in waves.py, and mypy checks what it does with it.
"""

from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from langgraph_tigris._errors import LateError

PAGE = 1000

T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)


class ObjectMeta(NamedTuple):
    """One line of a listing. `modified` is by the server's clock."""

    key: str
    size: int
    etag: str
    modified: float
    version: str | None = None
    # In a listing of versions, whether this one is its key's newest.
    latest: bool = False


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


class Request(Generic[R_co]):
    """Anything that a driver can perform. The parameter is the type of its result."""

    __slots__ = ()


@dataclass(slots=True)
class Get(Request[Body | None]):
    """Gives None when there is no such object.

    `span` is a half-open range of bytes, cut to what the object has. If it has none of them, the ETag may be empty.
    """

    key: str
    span: tuple[int, int] | None = None
    # How many bytes to expect, where that is known. A large download is not sent twice.
    size: int = 0


@dataclass(slots=True)
class Head(Request[bool]):
    """Gives whether the object exists."""

    key: str


@dataclass(slots=True)
class Put(Request[str | None]):
    """Gives the ETag, or None when the key was taken and so left alone.

    With `if_absent`, the caller acts on the answer. With `immutable` or an empty body, the key always stands for the
    same content, so None is success too, and a server that takes no condition simply writes it again.
    """

    key: str
    data: bytes = field(default=b"", repr=False)
    if_absent: bool = False
    immutable: bool = False
    # It takes, keeps or ends a lease. So it does not wait behind other requests, and is never sent twice.
    urgent: bool = False
    # The driver may send an immutable PUT twice. It runs this if both copies turn out to have created the object.
    if_repeated: "Callable[[], Op[None]] | None" = field(default=None, repr=False, compare=False)
    # See `refuse_if_late`.
    is_late: Callable[[], bool] | None = field(default=None, repr=False, compare=False)

    @property
    def create_only(self) -> bool:
        return self.if_absent or self.immutable or not self.data


@dataclass(slots=True)
class Copy(Request[bool]):
    """Gives whether the source existed. With `link`, a folder shares the file, and so its age."""

    source: str
    key: str
    link: bool = False


@dataclass(slots=True)
class Delete(Request[None]):
    """Up to PAGE keys. With `versions`, exactly those versions of them."""

    keys: Sequence[str]
    versions: Sequence[str | None] | None = None
    urgent: bool = False
    is_late: Callable[[], bool] | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class List(Request[Page]):
    """A page of the keys under `prefix` that sort after `after`. `name` is for another bucket."""

    prefix: str
    after: str = ""
    limit: int = PAGE
    token: Any = None
    name: str | None = None
    urgent: bool = False


@dataclass(slots=True)
class ListVersions(Request[Page | None]):
    """A page of versions and delete markers (which have no ETag), or None where the bucket has no such notion."""

    prefix: str
    token: Any = None


@dataclass(slots=True)
class HeadBucket(Request[dict[str, str] | None]):
    """Gives the lower-cased response headers, or None when there is no such bucket."""

    name: str


@dataclass(slots=True)
class CreateBucket(Request[dict[str, str] | None]):
    """Gives the lower-cased response headers, or None when the caller already owns the bucket."""

    name: str
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class DeleteBucket(Request[None]):
    name: str
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class ListBuckets(Request[tuple[list[str], str | None]]):
    """Gives the names, and the token of the next page."""

    headers: Mapping[str, str]
    token: str | None = None


@dataclass(slots=True)
class Describe(Request[dict[str, Any] | None]):
    """Gives that part of the bucket's configuration in S3's terms, or None when the server has none."""

    what: Literal["lifecycle", "versioning", "location"]


@dataclass(slots=True)
class Sleep(Request[None]):
    seconds: float
    # Skipped in memory and in a folder, which have one clock and no network.
    if_remote: bool = False
    # Skipped in memory, where a write lands in the instant that it gets its time.
    if_durable: bool = False


@dataclass(slots=True)
class Later(Request[None]):
    """Runs the operation in the background. It may fail or never run, so it must be tidying that a sweep also does."""

    op: "Op[object]"
    # It gets a thread of its own, for which neither `Settle` nor the end of the process waits.
    is_long: bool = False


@dataclass(slots=True)
class Settle(Request[bool]):
    """Waits for what this process has left under way: `Later` operations, and the second copies of PUTs.

    Gives whether it gave up on any of them.
    """


@dataclass(slots=True)
class Raw(Request[T]):
    """The request as it stands. It sees nothing of an overlay's source, and keeps nothing for a snapshot."""

    request: Request[T]


@dataclass(slots=True)
class Elsewhere(Request[T]):
    """A request to another bucket, such as a native fork."""

    perform: Callable[[Request[T]], T]
    request: Request[T]


@dataclass(slots=True)
class Call(Request[T]):
    """Slow work of the caller's, such as embedding. The driver picks the function that suits it."""

    function: Callable[[], T]
    # Without one, an async caller's `function` runs on a thread.
    afunction: Callable[[], Awaitable[T]] | None = None


@dataclass(slots=True)
class Emit(Generic[T]):
    """Yielded in place of a wave, to hand one item to a caller who iterates."""

    item: T


# The requests that are about objects, and not about the process or the bucket as a whole.
ABOUT_OBJECTS = (Get, Head, Put, Copy, Delete, List, ListVersions)


def is_urgent(request: Request[object]) -> bool:
    """Whether it takes, keeps or ends a lease. Such requests have connections and threads of their own."""
    return isinstance(request, Put | List | Delete) and request.urgent


def refuse_if_late(request: Request[object]) -> None:
    """A bucket calls this last thing before each attempt, since a process can freeze at any point up to there.

    The request is signed by then, so if the process freezes after it, the signature runs out. An earlier attempt may
    have landed.
    """
    if isinstance(request, Put | Delete) and request.is_late and request.is_late():
        raise LateError("This process stood still for too long before a write, and gave it up. Try again.")


Wave: TypeAlias = Sequence[Request[object]]
Op: TypeAlias = Generator[Wave, Sequence[object], T]
# An operation whose caller iterates over the items that it emits.
Stream: TypeAlias = Generator[Wave | Emit[T], Sequence[object], None]
