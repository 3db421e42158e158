"""Holding a thread, as a run, a `lock()` block or a single put does.

One that starts inside another shares its lease. They then form a stack, and only the innermost may let a further one
in. So two runs inside one `lock()` block still take turns.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._errors import ConflictError, TigrisError
from langgraph_tigris._format import seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.leases import Lease
from langgraph_tigris._io.requests import Later, Op, Put, Sleep
from langgraph_tigris._io.waves import delete, each
from langgraph_tigris._locks import locks
from langgraph_tigris._locks.locks import Patience
from langgraph_tigris._locks.thread_lease import OnArrival, ThreadContender, hint_key, ignore
from langgraph_tigris._locks.tickets import ABANDONED, CLAIM, RELEASED, Top, mark_of, read_top

_POLL_SECONDS = 0.01
# How many times we poll for the writes of an outer run. It may be waiting for the thread that we are on.
_POLLS = 500
# So many lingering tickets share one DELETE.
_BATCH = 8


class Arrival(NamedTuple):
    # The thread, now that it is ours.
    top: Top
    # The earliest base that a holder whom we waited for can have started from. None if we met none.
    rival_base: Seq | None


@dataclass(eq=False)
class Tenure:
    """A lease, and what has been done under it."""

    lease: Lease
    holders: list["Holder"]
    # The seq of the thread's latest manifest, when the lease began and now.
    first_base: Seq
    base: Seq
    # Other holders' tickets that are of no more use, and those that say that a run was cut off.
    spent: list[str]
    cut_off: list[str]
    # The server's time when the lease began, and the id of the thread's latest checkpoint then.
    began: float
    first_id: str
    # The tickets that had not been released then, with ours. Their holders may still have a PUT in the network.
    unreleased: set[str]
    last_writer: "Holder | None" = None
    # The run's last manifest is on its way, or has landed.
    is_closing: bool = False
    is_closed: bool = False
    is_abandoned: bool = False


@dataclass(eq=False)
class Holder:
    root: NamespaceRef
    # The holders of this thread inside which we run, innermost first.
    outer: Sequence["Holder"] = ()
    # Set for `lock()`.
    lock_seconds: float | None = None
    is_saving: Callable[[], bool] = bool
    tenure: Tenure | None = None
    has_left: bool = False
    # Another holder of our lease has written since we last looked, as one does from inside our stream.
    is_outwritten: bool = False
    # An async caller's `enter` goes on after a cancellation. A sync caller's is abandoned.
    enters_in_a_task: bool = False
    _patience: Patience | None = field(default=None, repr=False)
    _contender: ThreadContender | None = field(default=None, repr=False)

    @property
    def holds(self) -> bool:
        tenure = self.tenure
        return bool(tenure and not (tenure.is_closing or tenure.lease.is_over or tenure.lease.lapsed))

    @property
    def is_innermost(self) -> bool:
        return self.tenure is not None and self.tenure.holders[-1:] == [self]

    def check_the_lock(self) -> None:
        """Inside `lock()`, the caller may have read before it ran. No look of ours can vouch for what it read."""
        lock = next((each for each in self.outer if each.lock_seconds and not each.has_left), None)
        if lock and lock.tenure and not lock.tenure.lease.is_over and lock.tenure.lease.lapsed:
            raise ConflictError(
                f"The lock on thread {self.root.thread_id!r} could not be renewed for {lock.lock_seconds:g} seconds, "
                "so another run may hold it now. This step was not saved. Take the lock again."
            )

    def enter(self, ctx: Context, wait_seconds: float, on_arrival: OnArrival = ignore) -> Op[Arrival]:
        """`on_arrival` gets the first listing of the thread, from before any wait."""
        self._patience = patience = Patience(ctx, self.root.thread_id, 0 if self.has_left else wait_seconds)
        try:
            arrival = yield from self._enter(ctx, patience, on_arrival)
        except TigrisError:
            with suppress(TigrisError):
                yield from self.let_go(ctx)
            raise
        finally:
            with ctx.leases.lock:
                self._patience = None
        if self.has_left:
            # Our caller was cancelled, and has gone on without us.
            yield from self.let_go(ctx)
        return arrival

    def _enter(self, ctx: Context, patience: Patience, on_arrival: OnArrival) -> Op[Arrival]:
        rival_base = None
        while shared := self._shared():
            if self._join(ctx, shared):
                yield from self._let_outer_runs_save()
                top = yield from read_top(ctx, self.root)
                yield from on_arrival(top)
                return Arrival(top, rival_base)
            if rival_base is None:
                yield from on_arrival((yield from read_top(ctx, self.root)))
                rival_base, on_arrival = shared.first_base, ignore
            yield from patience.pause()
        contender = self._contender = ThreadContender(ctx, self.root, self.lock_seconds, on_arrival)
        lease = yield from contender.acquire_within(patience)
        top, found = contender.top, contender.found
        cut_off = [ticket.key for ticket in found.cut_off(top)]
        spent = [ticket.key for ticket in found.all if ticket.key not in (lease.ticket, *cut_off)]
        latest_id = top.latest.checkpoint_id if top.latest else ""
        unreleased = {lease.ticket, *(ticket.key for ticket in found.all if not ticket.is_released)}
        self.tenure = Tenure(lease, [self], top.base, top.base, spent, cut_off, found.now, latest_id, unreleased)
        self._contender = None
        return Arrival(top, rival_base or contender.rival_base)

    def _shared(self) -> Tenure | None:
        tenure = next((each.tenure for each in self.outer if each.holds), None)
        is_lock_in_lock = tenure and self.lock_seconds and any(each.lock_seconds for each in tenure.holders)
        return None if is_lock_in_lock else tenure

    def _join(self, ctx: Context, tenure: Tenure) -> bool:
        with ctx.leases.lock:
            if tenure.holders and tenure.holders[-1] in self.outer and tenure.holders[-1].holds:
                tenure.holders.append(self)
                self.tenure = tenure
        return self.tenure is tenure

    def _let_outer_runs_save(self) -> Op[None]:
        """A stream shows an interrupt before it is stored, and its reader may answer at once."""
        runs = [each for each in self.outer if not each.lock_seconds]
        for _ in range(_POLLS if runs else 0):
            yield [Sleep(_POLL_SECONDS)]
            if not any(each.is_saving() and not each.has_left for each in runs):
                return

    def seq_for_a_manifest(self, ctx: Context, seq: Seq, is_last: bool) -> Seq:
        """If nothing follows it and no one else holds the lease, its landing is the release."""
        if (tenure := self.tenure) is None:
            return seq
        mark = mark_of(tenure.lease.ticket)
        with ctx.leases.lock:
            if is_last and ctx.leases.linger_seconds and tenure.holders == [self] and not self.lock_seconds:
                tenure.is_closing = True
        return seqs.marked(seq, mark) if tenure.is_closing else seqs.unmarked(seq, mark)

    def will_write(self) -> None:
        if tenure := self.tenure:
            tenure.last_writer = self
            for other in tenure.holders:
                other.is_outwritten |= other is not self

    def has_stored(self, seq: Seq) -> None:
        """A manifest of the root."""
        if tenure := self.tenure:
            tenure.base, tenure.is_closed = seq, tenure.is_closing

    def leave(self, ctx: Context, is_abandoned: bool = False) -> Op[None]:
        with ctx.leases.lock:
            self.has_left, patience = True, self._patience
        if patience and self.enters_in_a_task:
            # It lets go when it sees this.
            patience.end()
        else:
            yield from self.let_go(ctx, is_abandoned)

    def give_up(self, ctx: Context) -> Op[None]:
        """After a fence. Nothing that we wrote counts, so our ticket need not linger."""
        if self.tenure:
            self.tenure.last_writer, self.tenure.base = None, self.tenure.first_base
        return self.leave(ctx)

    def let_go(self, ctx: Context, is_abandoned: bool = False, with_locks: bool = False) -> Op[None]:
        """`is_abandoned` says that work is left. `with_locks` also takes the lease from the blocks around us."""
        if contender := self._contender:
            self._contender = None
            yield from contender.withdraw()
        with ctx.leases.lock:
            tenure, self.tenure = self.tenure, None
            if tenure is None or tenure.lease.is_over:
                return
            tenure.holders.remove(self)
            if tenure.last_writer is self:
                tenure.is_abandoned = is_abandoned
            if any(not (with_locks and each.lock_seconds) for each in tenure.holders):
                return
            tenure.lease.is_over = True
        yield from _release(ctx, self.root, tenure)


def _release(ctx: Context, root: NamespaceRef, tenure: Tenure) -> Op[None]:
    lease, leases = tenure.lease, ctx.leases
    # Or a renewal could land after the release, and keep the thread for one more lease.
    while lease.is_being_renewed:
        yield [Sleep(_POLL_SECONDS)]
    has_moved_on = tenure.base != tenure.first_base
    is_abandoned = tenure.is_abandoned and has_moved_on
    spent = tenure.spent + (tenure.cut_off if has_moved_on and not is_abandoned else [])
    if lease.lapsed and lease.ticket.endswith(CLAIM):
        # A sweep may have deleted it since, and someone else claimed it.
        return
    if not leases.linger_seconds:
        yield from each([Put(lease.ticket, ABANDONED)]) if is_abandoned else locks.give_back(lease.ticket)
        with suppress(TigrisError):
            yield from delete(spent)
        return
    if is_abandoned:
        yield [Put(lease.ticket, ABANDONED, urgent=True)]
    elif tenure.last_writer is None:
        yield from locks.give_back(lease.ticket)
    else:
        released = Put(lease.ticket, RELEASED, urgent=True)
        yield [Later(each([released])) if tenure.is_closed else released]
        spent.append(lease.ticket)
    # A claim on the thread as it stands may be someone else's by the time that we would delete it.
    current = f"{tenure.base}.{CLAIM}"
    with leases.lock:
        for key in spent:
            if not key.endswith(current):
                leases.lingering.setdefault(key, ctx.clock())
    if has_moved_on:
        ctx.cache.set(hint_key(root), tenure.base)
    if due := _take_due(ctx, _BATCH):
        yield [Later(delete(due))]


def _take_due(ctx: Context, least: int) -> list[str]:
    leases = ctx.leases
    with leases.lock:
        long_ago = ctx.clock() - leases.linger_seconds
        due = list(takewhile(lambda key: leases.lingering[key] <= long_ago, leases.lingering))
        if len(due) < least:
            return []
        for key in due:
            del leases.lingering[key]
    return due


def tidy(ctx: Context) -> Op[None]:
    """As a process closes. The thread's next run, or garbage collection, takes those that must still linger."""
    with suppress(TigrisError):
        yield from delete(_take_due(ctx, 1))
