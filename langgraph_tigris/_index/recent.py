"""Entering a thread in the lists that `search_threads` reads, beside the PUT that makes it due.

An entry is a hint, and the thread is the authority. So a stale entry only costs a search a request, and the one thing
to avoid is a missing one. An entry is deleted only once the write that supersedes it is stored.
"""

from collections.abc import Collection, Iterable

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._format import activity, limits, seqs
from langgraph_tigris._format.activity import WRITTEN, Activity, activities, checkpoint_hash, field_of, value_hash
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Later, Op
from langgraph_tigris._io.waves import delete

# An entry serves for this long, so a busy thread needs one a minute.
ENTRY_SECONDS = 60
# The status that a write to each of these channels gives its thread.
STATUSES = {INTERRUPT: activity.INTERRUPTED, ERROR: activity.ERROR}
# A thread's activity, and for each whether its entries are sure to have landed.
KnownActivity = dict[Activity, bool]


def listed_activity(root: NamespaceListing, checkpoint: CheckpointObjects | None) -> KnownActivity:
    """An activity is sent beside its entries, so a crash can part them. But the next put would have sent them again."""
    newest = checkpoint.manifest.seq if checkpoint else seqs.NONE
    return {each: each.status == WRITTEN and each.seq < newest for each in root.activity}


def values_of(tags: Iterable[Tag | None], *earlier: Iterable[str]) -> set[str]:
    """A field keeps its value until a run gives it another. Whoever approves a step need not name the user again."""
    values = {value_hash(*tag[:2]) for tag in tags if tag and tag.field != RUN_ID and not tag.is_guest}
    for older in earlier:
        given = set(map(field_of, values))
        values.update(value for value in older if field_of(value) not in given)
    return values


def earlier_values(known: Collection[Activity]) -> list[list[str]]:
    """The values of each time that the thread was entered, newest first."""
    seqs = sorted({each.seq for each in known}, reverse=True)
    return [[value for each in known if each.seq == seq for value in each.values] for seq in seqs]


class Entering:
    """The activity that one write needs, and the activity that it supersedes."""

    def __init__(
        self, ctx: Context, namespace: NamespaceRef, shared: KnownActivity, of_record: Collection[str] = ()
    ) -> None:
        """`shared` is kept up to date, for the run's other writes. `of_record` has the values of `update_thread`."""
        self.ctx, self.namespace, self._shared = ctx, namespace, shared
        self.known, self._of_record = shared.copy(), of_record
        self.needed: list[Activity] = []
        self.superseded: list[Activity] = []

    def start_afresh(self, checkpoint_id: str) -> None:
        """For a thread's first checkpoint. Its interrupt or its error may have been stored before it, and stays."""
        own = checkpoint_hash(checkpoint_id)
        self.superseded += [each for each in self.known if each.checkpoint != own]
        self.known = {each: is_sure for each, is_sure in self.known.items() if each.checkpoint == own}

    def enter(self, seq: Seq, values: set[str], status: str = WRITTEN, checkpoint_id: str = "") -> None:
        values = values.union(self._of_record)
        checkpoint = "" if status == WRITTEN else checkpoint_hash(checkpoint_id)
        same = [each for each in self.known if (each.status, each.checkpoint) == (status, checkpoint)]
        newest = max((each.seq for each in same), default=seqs.NONE)
        needed = [each for each in same if each.seq == newest]
        is_due = not newest or seqs.seconds(seq) - seqs.seconds(newest) >= ENTRY_SECONDS
        if status == activity.INTERRUPTED:
            # A pause counts only if it is newer than the checkpoint's errors.
            is_due |= any((each.status, each.checkpoint) == (activity.ERROR, checkpoint) for each in self.known)
        if is_due or {value for each in needed for value in each.values} != values:
            seq = seq if seq > newest else seqs.just_after(newest, seq)
            needed = activities(seq, status, checkpoint, values)
        self.needed += needed
        self.superseded += [each for each in same if each not in needed]

    def leave_status(self, checkpoint_id: str) -> None:
        """That checkpoint gets a child, so its interrupts and errors are past."""
        if past := [each for each in self.known if each.checkpoint]:
            self.superseded += [each for each in past if each.checkpoint == checkpoint_hash(checkpoint_id)]

    def spare_those_of_rivals(self, seq: Seq) -> None:
        """For a put without the lease. Another may be under way, with other values, and end up as the latest."""
        ours, lately = {each.values for each in self.needed}, seqs.seconds(seq) - limits.DEADLINE_SECONDS
        self.superseded = [
            each
            for each in self.superseded
            if each.status != WRITTEN or each.values in ours or seqs.seconds(each.seq) < lately
        ]

    def keys_to_put(self) -> list[str]:
        unsure = [each for each in self.needed if not self.known.get(each)]
        # Noted now, so that the tasks of a fan-out that all pause share one activity.
        self._shared.update(dict.fromkeys(unsure, False))
        return [*self._entries(unsure), *(each.key(self.namespace.thread) for each in unsure)]

    def take_other_keys(self) -> None:
        """1. An entry lands without its activity, and we stand still. 2. A sweep decides to delete it. 3. We send both
        again. 4. The sweep's DELETE lands.
        """
        if not all(map(self.known.get, self.needed)):
            self.superseded += self.needed
            self.needed = [each._replace(seq=seqs.just_after(each.seq, each.seq)) for each in self.needed]
            self._shared.update(dict.fromkeys(self.needed, False))

    def finish(self) -> Op[None]:
        """Once those keys, and the write itself, are stored."""
        self._shared.update(dict.fromkeys(self.needed, True))
        for each in self.superseded:
            self._shared.pop(each, None)
        if self.superseded:
            yield [Later(self.delete_superseded())]

    def delete_superseded(self) -> Op[None]:
        # The activity goes last, since a delete finds the entries through it.
        yield from delete(self._entries(self.superseded))
        yield from delete(each.key(self.namespace.thread) for each in self.superseded)

    def _entries(self, wanted: list[Activity]) -> list[str]:
        entries = (key for each in wanted for key in each.entries(self.ctx.keys, self.namespace.thread_id))
        return list(dict.fromkeys(entries))
