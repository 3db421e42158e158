"""A thread's lease, together with a listing of the thread that is no older than its last release.

With tickets alone that takes three round trips: store ours, list the others, and then list the thread. So a run on a
server *claims* the thread instead. Its ticket is named after the checkpoint that it starts from, and is create-only,
so of all who start there one wins. It needs no second look, and goes beside the run's first listing.

1. B lists the thread, and its claim is slow. 2. A claims the same checkpoint, answers its interrupt, and releases.
3. B's claim lands. If A's ticket were gone, B would win and answer again. So a released ticket *lingers* for a
moment, and a contender that took longer than that looks again.
"""

from collections.abc import Callable
from typing import NamedTuple

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.leases import Lease
from langgraph_tigris._io.requests import Get, Op, Put
from langgraph_tigris._io.waves import both, each, one
from langgraph_tigris._locks import tickets
from langgraph_tigris._locks.locks import Contender, kind_for
from langgraph_tigris._locks.tickets import (
    ABANDONED,
    CLAIM,
    HELD,
    RELEASED,
    ROUNDING,
    RUN,
    Ticket,
    Tickets,
    Top,
    list_tickets,
    read_top,
)

OnArrival = Callable[[Top], Op[object]]


def ignore(top: Top | None) -> Op[object]:
    return each([])


class _Claimed(NamedTuple):
    # None if someone else has that claim, or had.
    lease: Lease | None
    found: Tickets


def hint_key(root: NamespaceRef) -> str:
    """Under which the cache has the base that the thread's next run most likely starts from."""
    return f"{root.thread} base"


class ThreadContender(Contender):
    def __init__(
        self, ctx: Context, root: NamespaceRef, lock_seconds: float | None = None, on_arrival: OnArrival = ignore
    ) -> None:
        """`lock_seconds` is for `lock()`. `on_arrival` gets the first listing, and runs beside our next requests."""
        super().__init__(ctx, root.thread_id, lock_seconds or tickets.RUN_SECONDS, ctx.keys.tickets(root.thread_id))
        self.root, self._is_lock, self._on_arrival = root, lock_seconds is not None, on_arrival
        self._top: Top | None = None
        self._claimed: Lease | None = None
        # The tickets as they stood when we got the lease.
        self.found = Tickets([], 0)
        # The earliest base that a holder whom we met can have started from. None if we met none.
        self.rival_base: Seq | None = None

    @property
    def top(self) -> Top:
        assert self._top is not None
        return self._top

    @property
    def _may_claim(self) -> bool:
        return bool(self.ctx.leases.linger_seconds) and self.ctx.leases.can_claim is not False and not self._is_lock

    def withdraw(self) -> Op[None]:
        """A lapsed claim is left to the sweeps. If we freed its key, one of them could delete the next claim there."""
        if self._claimed and self._claimed.ticket == self.ticket and self._claimed.lapsed:
            self.ticket = ""
        return super().withdraw()

    def looks_free(self) -> Op[bool]:
        _, found = yield from both(self._read_top(), list_tickets(self.folder))
        return not self._held(found, found.now + ROUNDING)

    def _read_top(self) -> Op[bool]:
        """Gives whether the thread has moved on since our last listing."""
        earlier, self._top = self._top, (yield from read_top(self.ctx, self.root))
        if earlier and earlier.base != self._top.base:
            self._met(earlier.base)
            return True
        return False

    def _held(self, found: Tickets, now: float) -> list[Ticket]:
        held = found.held(self._top, now)
        for ticket in held:
            if ticket.key != self.ticket:
                self._met(ticket.seq)
        return held

    def _met(self, base: Seq) -> None:
        self.rival_base = min(base, self.rival_base or base)

    def _try(self) -> Op[Lease | None]:
        if self._top:
            return (yield from self._take())
        claimed = None
        guess = self.ctx.cache.get(hint_key(self.root)) if self._may_claim else None
        if guess:
            yield from before_writing(self.ctx, THREADS)
            _, claimed = yield from both(self._read_top(), self._claim(guess))
        else:
            # A run that could not be saved is refused here, before any of its nodes has started. A lock saves nothing.
            yield from both(self._read_top(), ignore(None) if self._is_lock else before_writing(self.ctx, THREADS))
        if guess != self.top.base:
            yield from self.withdraw()
            claimed = None
        lease, _ = yield from both(self._take(claimed), self._on_arrival(self.top))
        return lease

    def _take(self, claimed: _Claimed | None = None) -> Op[Lease | None]:
        if claimed is None and self._may_claim:
            claimed = yield from self._claim(self.top.base)
        if claimed and claimed.lease and self._looks_ended(claimed.lease, claimed.found):
            yield [Put(claimed.lease.ticket, RELEASED, urgent=True)]
            return (yield from self._take_a_ticket())
        if claimed and claimed.lease:
            return claimed.lease if (yield from self._confirm_claim(claimed.lease, claimed.found)) else None
        if claimed and self._held(claimed.found, claimed.found.now):
            return None
        return (yield from self._take_a_ticket())

    def _looks_ended(self, lease: Lease, found: Tickets) -> bool:
        """1. A run claims this checkpoint, and its last one is hidden. 2. A sweep takes its claim. 3. We make the same
        claim, and the hidden checkpoint's mark seems to release it.
        """
        return found.is_ended(Ticket(found.now, lease.ticket, self.top.base, CLAIM, len(HELD)), self.top)

    def _claim_key(self, base: Seq) -> str:
        return f"{self.folder}{base}.{CLAIM}"

    def _claim(self, base: Seq) -> Op[_Claimed]:
        leases, key, body = self.ctx.leases, self._claim_key(base), self.ctx.sequencer.next().encode()
        lease = Lease(key, self.seconds, self.ctx.clock)
        # A process sends its first claim twice. If both copies create it, the server ignores the condition.
        is_first = leases.can_claim is None
        puts = (
            [Put(key, body, immutable=True, urgent=True)] * 2
            if is_first
            else [Put(key, body, if_absent=True, urgent=True)]
        )
        answers, found = yield from both(each(puts), list_tickets(self.folder))
        if is_first:
            leases.can_claim = not all(answers)
        if not leases.can_claim:
            yield [Put(key, RELEASED)]
            return _Claimed(None, Tickets([], found.now))
        if not any(answers):
            # After a lost reply, the claim is the work of our own first attempt.
            stored = yield from one(Get(key))
            if not (stored and stored.data == body):
                if stored and stored.data not in (RELEASED, ABANDONED) and not found.get(key):
                    found.all.append(Ticket(found.now, key, base, CLAIM, len(stored.data)))
                return _Claimed(None, found)
        self.ticket, self._claimed = key, lease
        return _Claimed(lease, found)

    def _confirm_claim(self, lease: Lease, found: Tickets) -> Op[bool]:
        is_prompt = 0 <= self.ctx.clock() - self.top.at < self.ctx.leases.linger_seconds
        # A claim by this name that is not held was deleted just now. `_take_a_ticket` may have relied on it.
        listed = found.get(lease.ticket)
        others = [each for each in found.all if each is not listed and not found.is_ended(each, self.top)]
        is_clear = all(each.size in (len(RELEASED), len(ABANDONED)) for each in others)
        if not (is_prompt and is_clear and (listed is None or listed.is_held(found.now))):
            return (yield from self._confirm(lease))
        self.found = found
        return not any(self._is_fresh(each, found.now) for each in others) or not (yield from self._read_top())

    def _is_fresh(self, released: Ticket, now: float) -> bool:
        """Whether its holder may have written after we listed the thread."""
        if self.ctx.leases.lingering.get(released.key, float("inf")) <= self.top.at:
            return False
        return now - released.renewed <= self.ctx.leases.linger_seconds + 2 * ROUNDING

    def _take_a_ticket(self) -> Op[Lease | None]:
        """Where runs claim, we also fill the claim's place, so that no one wins it without seeing our ticket."""
        ctx, kind = self.ctx, kind_for(self.seconds) if self._is_lock else RUN
        lease = self._new_lease(f"{seqs.stamped(ctx.sequencer.next(), self.top.fence)}.{kind}")
        claim = self._claim_key(self.top.base) if ctx.leases.linger_seconds else None
        filling = [Put(claim, RELEASED, immutable=True, urgent=True)] if claim else []
        yield from each([Put(lease.ticket, HELD, urgent=True), *filling])
        return lease if (yield from self._confirm(lease)) and (claim is None or self.found.get(claim)) else None

    def _confirm(self, lease: Lease) -> Op[bool]:
        if (found := (yield from self._outlast_rivals(lease))) is None:
            return False
        self.found, fence = found, self.top.fence
        has_moved_on = yield from self._read_top()
        # Our ticket, or the claim that we filled, is named for the thread as it was.
        return not (has_moved_on and self.ctx.leases.linger_seconds) and fence == self.top.fence
