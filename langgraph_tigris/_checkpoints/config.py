"""From LangGraph's config to the keys that it names, and back."""

from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context


@dataclass(frozen=True)
class NamespaceRef:
    """One namespace of one thread. `thread` and `folder` are the key prefixes of the two."""

    thread_id: str
    thread: str
    folder: str

    @classmethod
    def of(cls, ctx: Context, thread_id: object, checkpoint_ns: str) -> "NamespaceRef":
        thread = ctx.keys.thread(str(thread_id))
        return cls(str(thread_id), thread, keys.namespace(thread, checkpoint_ns))

    @property
    def root(self) -> "NamespaceRef":
        return NamespaceRef(self.thread_id, self.thread, keys.namespace(self.thread, ""))

    @property
    def is_root(self) -> bool:
        return self.folder == keys.namespace(self.thread, "")


def locate(ctx: Context, config: Any) -> tuple[NamespaceRef, str, str | None]:
    """The namespace, its `checkpoint_ns` and the checkpoint id that a config names."""
    configurable = config.get("configurable") or {}
    if configurable.get("thread_id") is None:
        raise InvalidArgumentError('The config names no thread. Pass {"configurable": {"thread_id": ...}}.')
    checkpoint_ns = configurable.get("checkpoint_ns") or ""
    checkpoint_id = configurable.get("checkpoint_id")
    namespace = NamespaceRef.of(ctx, configurable["thread_id"], checkpoint_ns)
    return namespace, checkpoint_ns, str(checkpoint_id) if checkpoint_id else None


def members(value: object) -> list[object]:
    return [
        each for each in (value if isinstance(value, list | tuple | set | frozenset) else [value]) if each is not None
    ]


def config_of(thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> RunnableConfig:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": checkpoint_ns,
            "checkpoint_id": checkpoint_id,
        }
    }
