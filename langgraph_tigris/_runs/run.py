"""What a run knows of its thread, and how it finds out that a fence has stopped it.

A run writes under the fence that its first listing showed, and under no other. A `put` or a `put_writes` outside any
graph's run is a run of that one call.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, get_args

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder, list_top
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._errors import StoppedError, TigrisError
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index import recent
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Get, Head, Op, Put, Settle
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete, one, raw
from langgraph_tigris._threads import fencing

# How long a look at the bucket spares a write from looking first.
FRESH_SECONDS = 60


class Sighting(NamedTuple):
    """The checkpoint of a namespace that the run last read or stored."""

    checkpoint_id: str
    seq: Seq
    # When the request that showed it was sent.
    at: float
    # The run stored it, so its index entries are known to have landed.
    is_own: bool = False


@dataclass(eq=False)
class Run:
    root: NamespaceRef
    # LangGraph's Runtime. None outside a graph's run.
    runtime: object = None
    has_input: bool = True
    # None until the run has listed its thread.
    fences: Fences | None = None
    activity: recent.KnownActivity = field(default_factory=dict)
    # By the folders of their namespaces.
    heads: dict[str, Sighting] = field(default_factory=dict)
    # The seqs of each checkpoint's writes, by its id, for the replay log of its child.
    writes: dict[str, set[Seq]] = field(default_factory=lambda: defaultdict(set))
    # A manifest that a listing has shown under our fence. Whatever puts up another fence deletes it.
    _witness: str = ""
    _checked_at: float = 0.0
    _stopped: StoppedError | None = None

    @property
    def fence(self) -> Seq:
        return self.fences.fence if self.fences else seqs.NONE

    def has_read(self, listing: NamespaceListing, checkpoint: CheckpointObjects | None, at: float) -> None:
        """Take in a listing that was asked for at that time. The first gives the run its fence."""
        if self.fences is None:
            self.fences, self._checked_at = listing.fences, at
            self.activity = recent.listed_activity(listing, checkpoint)
        if checkpoint and listing.fences.fence in (seqs.NONE, self.fence):
            self.heads[listing.namespace.folder] = Sighting(checkpoint.checkpoint_id, checkpoint.manifest.seq, at)
            self.writes[checkpoint.checkpoint_id].update(part.seq for part in checkpoint.pending)
            self._witness = self._witness or checkpoint.manifest.key

    def before_writing(self, ctx: Context) -> Op[None]:
        """After a long sleep, the fence that stopped us may be gone, and what we wrote would count."""
        if self._stopped:
            raise self._stopped
        if self.fences is None:
            at, top = ctx.clock(), (yield from list_top(self.root))
            ctx.sequencer.observe(top.fences.fence)
            self.has_read(top, None, at)
        elif not 0 <= ctx.clock() - self._checked_at < FRESH_SECONDS:
            yield from self.check(ctx)
        ctx.leases.check(self.root.thread)

    def check(self, ctx: Context) -> Op[None]:
        """Raise if the thread was deleted or replaced before this call."""
        at = ctx.clock()
        if not (self._witness and (yield from one(Head(self._witness)))):
            yield from self._look(ctx)
        self._checked_at = at

    def _look(self, ctx: Context) -> Op[None]:
        if (head := self.heads.get(self.root.folder)) is None:
            return (yield from self.check_fence((yield from list_top(self.root)).fences))
        finder = Finder(ctx, self.root)
        checkpoint = yield from finder.parent(head.checkpoint_id)
        yield from self.check_fence(finder.listing.fences)
        yield from self.check_it_is_there(head, checkpoint)
        self._witness = keys.part(self.root.folder, head.checkpoint_id, keys.MANIFEST, head.seq)

    def check_fence(self, now: Fences) -> Op[None]:
        # With no fence now, a sweep has taken ours from a thread that was empty.
        if now.fence not in (seqs.NONE, self.fence):
            yield from self.stop(now.fence)

    def check_it_is_there(self, head: Sighting, checkpoint: CheckpointObjects | None) -> Op[None]:
        """1. A node sleeps for hours. 2. The thread is deleted. 3. A sweep takes the fence. Only this shows it."""
        if not (checkpoint and checkpoint.manifests):
            yield from self.stop(seqs.NONE)

    def stop(self, fence: Seq) -> Op[NoReturn]:
        body = (yield from one(Get(keys.fence(self.root.thread, fence)))) if fence else None
        reason = body.data.decode(errors="replace") if body else ""
        what = reason if reason in get_args(fencing.Reason) else "deleted"
        self._stopped = StoppedError(
            f"Thread {self.root.thread_id!r} was {what} while this run was under way, so nothing of the run is kept. "
            "A new run may use the thread."
        )
        raise self._stopped

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise self._stopped

    def take_back(self, ctx: Context, sent: list[str]) -> Op[None]:
        """Remove what a stopped run has written since the fence. A sweep removes what this fails to."""
        with suppress(TigrisError):
            yield [Settle()]
            # By their keys first, since no listing leads to an index entry whose tag the delete took.
            yield from raw(delete(sent))
            yield from purge_keys(self.root.thread, sent)
            for key in sent:
                yield from purge_keys(key, [] if key.startswith(self.root.thread) else [key])
            yield from fencing.clear_thread(ctx, self.root.thread_id)

    def once(self, key: str, seq: Seq, body: bytes = b"") -> Put:
        """A PUT of an object that never changes, which the driver may therefore send twice."""

        def undo_if_ended() -> Op[None]:
            # Both copies created the object, so something deleted it in between.
            if not (yield from list_top(self.root)).fences.counts(seq, keys.MANIFEST):
                # It is no object that a snapshot taken meanwhile should keep.
                yield from raw(delete([key]))

        return Put(key, body, immutable=True, if_repeated=undo_if_ended)
