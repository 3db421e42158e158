"""What a run knows of its thread, and how it finds out that it must stop.

A run writes under the fence that its first listing showed, and under no other. Its lease keeps other runs out, but it
does not rely on that: it also looks for checkpoints that another writer has added.

A `put` or a `put_writes` outside any graph's run is a run of that one call.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, get_args

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._errors import ConflictError, StoppedError
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index import recent
from langgraph_tigris._io import telemetry
from langgraph_tigris._io.requests import Get, Op
from langgraph_tigris._io.waves import one
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris._runs.chains import Chain
from langgraph_tigris._threads import fencing


class Sighting(NamedTuple):
    """The checkpoint of a namespace that the run last read or stored."""

    checkpoint_id: str
    seq: Seq
    # When the request that showed it was sent.
    at: float
    # The run stored it, so its index entries are known to have landed.
    is_own: bool = False


@dataclass
class Reading:
    """What a caller outside any run, such as `update_state`, has last read of a thread."""

    # False if it named a checkpoint, and so means to branch from there.
    is_of_the_latest: bool = False
    latest_id: str | None = None
    # The seqs of the writes that it has read or stored, by the ids of the checkpoints that it has read.
    writes: dict[str, set[Seq]] = field(default_factory=dict)


@dataclass(eq=False)
class Run:
    holder: Holder
    # LangGraph's Runtime. None outside a graph's run.
    runtime: object = None
    # None unless we saw the run begin, and so will see it end.
    chain: Chain | None = None
    reading: Reading | None = None
    # The `meter` blocks in which it began.
    tallies: tuple[telemetry.Tally, ...] = field(default_factory=telemetry.open_tallies)

    # None until the run has listed its thread.
    fences: Fences | None = None
    activity: recent.KnownActivity = field(default_factory=dict)
    # The indexed values that `update_thread` has given the thread.
    record_values: set[str] = field(default_factory=set)
    tags: list[Tag] = field(default_factory=list)
    # By the folders of their namespaces.
    heads: dict[str, Sighting] = field(default_factory=dict)
    # The seqs of each checkpoint's writes, by its id, for the replay log of its child.
    writes: dict[str, set[Seq]] = field(default_factory=lambda: defaultdict(set))
    # The seqs of the writes that the run began with, or has sent. Any other is another writer's.
    known_writes: set[Seq] = field(default_factory=set)
    # The root's manifests that the run has sent, by their checkpoint ids.
    stored: dict[str, Seq] = field(default_factory=dict)
    # The root's newest checkpoint in our last listing. Any newer one must be ours.
    newest_id: str | None = None
    # What an expiry had hidden when the run began. If the expiry takes itself back, that is no other writer's work.
    expired: Seq = seqs.NONE
    # A manifest that a listing has shown under our fence. Whatever puts up another fence deletes it.
    witness: str = ""
    # When we last listed the thread, and when we last checked in any way that we may go on.
    listed_at: float = 0.0
    checked_at: float = 0.0
    has_work_left: bool = False
    # Another writer has built on the checkpoint that we were storing.
    is_followed: bool = False
    has_lost_its_lease: bool = False
    # When it let the thread go because no one read its stream. Whatever has a later seq is another writer's.
    rested_at: Seq = seqs.NONE
    stopped: ConflictError | None = None

    # The saver's calls that are under way, and a checkpoint whose writes have come before it.
    calls: set[object] = field(default_factory=set)
    awaited_id: str = ""
    is_entering: bool = False

    def __post_init__(self) -> None:
        self.holder.is_saving = self.is_saving

    @property
    def root(self) -> NamespaceRef:
        return self.holder.root

    @property
    def head(self) -> Sighting | None:
        return self.heads.get(self.root.folder)

    @property
    def fence(self) -> Seq:
        return self.fences.fence if self.fences else seqs.NONE

    @property
    def has_input(self) -> bool:
        return self.chain is None or self.chain.answers is None

    @property
    def may_be_overtaken(self) -> bool:
        return not self.holder.holds or self.is_entering or self.holder.is_outwritten or self.stopped is not None

    def is_saving(self) -> bool:
        return bool(self.calls) or self.awaited_id > (self.head.checkpoint_id if self.head else "")

    def has_listed(self, listing: NamespaceListing, latest: CheckpointObjects | None, at: float) -> None:
        """The run's first listing, which was asked for at that time, gives it its fence."""
        if self.fences is None:
            self.fences, self.listed_at, self.checked_at = listing.fences, at, at
            self.activity = recent.listed_activity(listing, latest)
            self.record_values = listing.record_values
            self.newest_id, self.expired = latest.checkpoint_id if latest else None, listing.expired

    def has_read(self, checkpoint: CheckpointObjects, at: float) -> None:
        if checkpoint.listing.fences.fence in (seqs.NONE, self.fence):
            if checkpoint.namespace.folder not in self.heads:
                self.known_writes.update(part.seq for part in checkpoint.pending)
            self.heads[checkpoint.namespace.folder] = Sighting(checkpoint.checkpoint_id, checkpoint.manifest.seq, at)
            self.writes[checkpoint.checkpoint_id].update(part.seq for part in checkpoint.pending)
            self.witness = self.witness or checkpoint.manifest.key

    def check_fence(self, now: Fences) -> Op[None]:
        # With no fence now, a sweep has taken ours from a thread that was empty.
        if now.fence not in (seqs.NONE, self.fence):
            yield from self.stop(now.fence)

    def stop(self, fence: Seq) -> Op[NoReturn]:
        """With no fence: 1. A node sleeps for hours. 2. The thread is deleted. 3. A sweep takes the fence."""
        body = (yield from one(Get(keys.fence(self.root.thread, fence)))) if fence else None
        reason = body.data.decode(errors="replace") if body else ""
        what = reason if reason in get_args(fencing.Reason) else "deleted"
        self.stopped = StoppedError(
            f"Thread {self.root.thread_id!r} was {what} while this run was under way, so nothing of the run is kept. "
            "A new run may use the thread."
        )
        raise self.stopped

    def raise_if_stopped(self) -> None:
        if self.stopped:
            raise self.stopped


def overtaken(thread_id: str) -> ConflictError:
    return ConflictError(
        f"Another writer has added to thread {thread_id!r} since this one read it, so this step was not saved. "
        "Read the thread again."
    )
