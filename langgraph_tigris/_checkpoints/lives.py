"""Telling what a thread holds now from what a fence has ended.

A fence is a marker at the top of the root namespace. A run that starts after it sees it in its first listing, and ends
each `seq` that it writes with the fence's last digits. A run that was in flight knows nothing of the fence, so its
manifests lack those digits, and no reader counts them, however late they land.

A restore uses this to change a thread over in one step. It writes the new objects under a *draft*, a marker that keeps
its digits from counting, and then puts up a fence with the same digits.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langgraph_tigris._checkpoints.config import NamespaceRef, runtime_of
from langgraph_tigris._errors import FencedError
from langgraph_tigris._format import keys
from langgraph_tigris._io.requests import ObjectMeta
from langgraph_tigris._runs import chains

_DIGITS = 5


def stamped(seq: str, fence: str) -> str:
    return seq[:-_DIGITS] + fence[-_DIGITS:] if fence else seq


def is_stamped(seq: str, fence: str) -> bool:
    return seq.endswith(fence[-_DIGITS:])


def unstamped(seq: str) -> str:
    """What a restore leaves as it was."""
    return seq[:-_DIGITS]


@dataclass
class Lives:
    """What a listing shows of a thread's fences. The highest is the one that counts."""

    markers: dict[str, ObjectMeta] = field(default_factory=dict)
    fence: str = ""
    # The drafts' markers, by their seqs.
    drafts: dict[str, ObjectMeta] = field(default_factory=dict)

    def add(self, objects: Iterable[ObjectMeta]) -> None:
        for meta in objects:
            if (name := keys.parse_name(meta.key.rpartition("/")[2])) and name.kind == keys.FENCE:
                self.markers[meta.key], self.fence = meta, max(self.fence, name.seq)
            elif name and name.kind == keys.DRAFT:
                self.drafts[name.seq] = meta

    def counts(self, seq: str, kind: str = "") -> bool:
        """A caller who has not read the thread cannot stamp its writes, so later ones count as they are."""
        if self.fence and is_stamped(seq, self.fence):
            return True
        if any(is_stamped(seq, draft) for draft in self.drafts):
            return False
        return not self.fence or (kind != keys.MANIFEST and seq > self.fence)

    def has_news_for(self, earlier: "Lives") -> bool:
        """Whether a fence or a draft has gone up since, which may have been while `earlier` was being listed."""
        return self.fence != earlier.fence or bool(self.drafts.keys() - earlier.drafts.keys())

    def check(self, known_fence: str, thread_id: str) -> None:
        if self.fence not in ("", known_fence):
            raise FencedError(
                f"Thread {thread_id!r} was erased, or deleted with a fence, while this run was under way. Nothing of "
                "the run is kept. A new run may use the id again."
            )


@dataclass
class Run:
    """What a graph's run saw when it read its thread. Its subgraphs and its writes learn the fence from this."""

    thread: str
    has_input: bool
    lives: Lives | None = None


_RUN: ContextVar[Run | None] = ContextVar("langgraph_tigris_run", default=None)


def begin_run(namespace: NamespaceRef, config: Any) -> Run:
    """Call it in the caller's own context, which LangGraph hands to its tasks and to the threads that save."""
    run = Run(namespace.thread, chains.has_input())
    if namespace.is_root and runtime_of(config) is not None:
        _RUN.set(run)
    return run


def current_run(namespace: NamespaceRef, config: Any) -> Run | None:
    run = _RUN.get()
    return run if run and run.thread == namespace.thread and runtime_of(config) is not None else None


def of_run(namespace: NamespaceRef, config: Any) -> Lives | None:
    """None outside a run."""
    run = current_run(namespace, config)
    return run.lives if run else None
