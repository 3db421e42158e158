"""What every operation is given: where objects live, how they are encoded, and the clock."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import keys
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._io.byte_cache import ByteCache, Sequencer

RUN_ID = "run_id"
USER_ID = "user_id"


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

    def with_serde(self, serde: SerializerProtocol) -> "Context":
        if serde is self.codec.serde:
            return self
        codec = Codec(serde, self.codec.allow_unencrypted)
        # The memo holds what other keys decrypted.
        cache = self.cache if codec.ciphers == self.codec.ciphers else ByteCache(self.cache.limit)
        return replace(self, codec=codec, cache=cache)

    def cold(self) -> "Context":
        return replace(self, cache=ByteCache(self.cache.limit))


@dataclass(frozen=True)
class NamespaceRef:
    """One namespace of one thread."""

    thread_id: str
    thread: str
    folder: str

    @classmethod
    def of(cls, ctx: Context, thread_id: object, checkpoint_ns: str) -> "NamespaceRef":
        thread = ctx.keys.thread(str(thread_id))
        return cls(str(thread_id), thread, keys.namespace(thread, checkpoint_ns))


def locate(ctx: Context, config: Any) -> tuple[NamespaceRef, str, str | None]:
    """The place, namespace and checkpoint id that a config names."""
    configurable = config.get("configurable") or {}
    if configurable.get("thread_id") is None:
        raise InvalidArgumentError('The config names no thread. Pass {"configurable": {"thread_id": ...}}.')
    checkpoint_ns = configurable.get("checkpoint_ns") or ""
    checkpoint_id = configurable.get("checkpoint_id")
    namespace = NamespaceRef.of(ctx, configurable["thread_id"], checkpoint_ns)
    return namespace, checkpoint_ns, str(checkpoint_id) if checkpoint_id else None


def config_of(thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> RunnableConfig:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": checkpoint_ns,
            "checkpoint_id": checkpoint_id,
        }
    }


def many(name: str, values: Iterable[object]) -> list[str]:
    """Ids as strings. Refuses a lone string, which would be read as its letters."""
    if isinstance(values, str | bytes):
        raise InvalidArgumentError(f"{name} takes a list, not one string.")
    return list(dict.fromkeys(map(str, values)))
