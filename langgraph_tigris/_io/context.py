"""What every operation is given: where objects live, how they are encoded, and the clock."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol, TypeVar

from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import keys
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._io.byte_cache import ByteCache
from langgraph_tigris._io.checks import BucketFacts, Checks
from langgraph_tigris._io.leases import Leases
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.sequencer import Sequencer
from langgraph_tigris._io.view import BucketView

T = TypeVar("T")

RUN_ID = "run_id"
USER_ID = "user_id"


class Fallback(Protocol):
    """The saver from which the threads that the bucket lacks move over."""

    def move(self, ctx: "Context", thread_id: str, for_good: bool) -> Op[None]:
        """Without `for_good`, a thread that neither side has may still come from the old one later."""

    def close(self, ctx: "Context", thread_id: str) -> Op[None]:
        """Before a delete. The thread will never move."""


@dataclass(frozen=True)
class Context:
    keys: keys.Keys
    codec: Codec
    cache: ByteCache
    sequencer: Sequencer
    clock: Callable[[], float]
    index_fields: tuple[str, ...] = (RUN_ID, USER_ID)
    # A migration stores what it is given, even checkpoints whose ancestors the source has pruned.
    importing: bool = False
    # How long a run waits for another on its thread.
    wait_seconds: float = 60
    leases: Leases = field(default_factory=Leases)
    fallback: Fallback | None = None
    bucket: BucketFacts = field(default_factory=BucketFacts)
    checks: Checks = field(default_factory=Checks)
    view: BucketView = field(default_factory=BucketView)

    def moving(self, *thread_ids: str, for_good: bool = True) -> Op[None]:
        if self.fallback:
            for thread_id in thread_ids:
                yield from self.fallback.move(self, thread_id, for_good)

    def is_past(self, time: float) -> Callable[[], bool]:
        """For the `is_late` of a request."""
        return lambda: self.clock() > time

    def with_serde(self, serde: SerializerProtocol) -> "Context":
        if serde is self.codec.serde:
            return self
        codec = Codec(serde, self.codec.allow_unencrypted)
        if codec.ciphers == self.codec.ciphers:
            return replace(self, codec=codec)
        # The cache holds decrypted objects, which a serializer with other keys must not be handed.
        return replace(self, codec=codec, cache=ByteCache(self.cache.limit), checks=Checks())

    def at(self, prefix: str) -> "Context":
        return replace(self, keys=keys.Keys(prefix), fallback=None)

    def cold(self, cache_bytes: int | None = None) -> "Context":
        return replace(self, cache=ByteCache(self.cache.limit if cache_bytes is None else cache_bytes))


class Place(NamedTuple):
    """Other data than an operation's own. `run` makes an operation on that data a step of ours."""

    ctx: Context
    run: Callable[[Op[Any]], Op[Any]] = lambda op: op

    def do(self, op: Op[T]) -> Op[T]:
        return self.run(op)


def moment(name: str, time: datetime | None) -> datetime | None:
    """One without a zone is local time, as elsewhere in Python."""
    if not (time is None or isinstance(time, datetime)):
        raise InvalidArgumentError(f"{name} takes a datetime, not {type(time).__name__}.")
    return time and time.astimezone(UTC)


def many(name: str, values: Iterable[object], text: Callable[[object], str] = str) -> list[str]:
    """Ids as strings. Refuses a lone string, which would be read as its letters."""
    if isinstance(values, str | bytes):
        raise InvalidArgumentError(f"{name} takes a list, not one string.")
    return list(dict.fromkeys(map(text, values)))
