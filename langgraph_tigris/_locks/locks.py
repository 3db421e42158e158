"""A lease from PUT and LIST alone.

Each contender stores a ticket under a key of its own, and then lists the tickets. Of two who do so at once, at least
one sees the other, so whoever sees no other holds the lease. The holder renews its ticket by storing it again.
"""

import random

from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError, ThreadBusyError, UnavailableError
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.leases import Lease
from langgraph_tigris._io.requests import PAGE, Delete, Later, Op, Put, Sleep
from langgraph_tigris._io.waves import delete
from langgraph_tigris._locks.tickets import HELD, RELEASED, ROUNDING, Ticket, Tickets, list_tickets

_LONGEST_LEASE = 86400
# How long the first of several contenders waits for the others to withdraw.
_PAUSES = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
# How often one whose wait is over tries again for a thread that looks free.
_LATE_TRIES = 5


def check_wait(wait_seconds: object) -> None:
    if isinstance(wait_seconds, bool) or not (isinstance(wait_seconds, int | float) and wait_seconds >= 0):
        raise InvalidArgumentError("wait_seconds must be a number, 0 or more.")


def check_lease(lease_seconds: object) -> None:
    if not (isinstance(lease_seconds, int | float) and 0.1 <= lease_seconds <= _LONGEST_LEASE):
        raise InvalidArgumentError(f"lease_seconds must be a number from 0.1 to {_LONGEST_LEASE:,}.")


class Patience:
    """The pauses of one who waits for a thread."""

    def __init__(self, ctx: Context, thread_id: str, wait_seconds: float) -> None:
        self._clock, self._thread_id = ctx.clock, thread_id
        self._give_up, self._pause = ctx.clock() + wait_seconds, 0.02
        self._late_tries = _LATE_TRIES

    def after_a_try(self) -> Op[None]:
        """A try also fails when a fence goes up, or our process stands still. So we look before we give up."""
        if self._clock() >= self._give_up and self._late_tries:
            self._late_tries -= 1
        else:
            yield from self.pause()

    def pause(self) -> Op[None]:
        if (left := self._give_up - self._clock()) <= 0:
            raise ThreadBusyError(
                f"Thread {self._thread_id!r} is locked by another run. Try again, or pass a longer wait_seconds."
            )
        self._pause = min(self._pause * 1.5, 0.5)
        yield [Sleep(min(left, self._pause * random.uniform(0.5, 1.5)))]

    def end(self) -> None:
        self._give_up, self._late_tries = -float("inf"), 0


class Contender:
    def __init__(self, ctx: Context, thread_id: str, lease_seconds: float, folder: str) -> None:
        self.ctx, self.thread_id, self.seconds, self.folder = ctx, thread_id, lease_seconds, folder
        # The ticket that may be in the bucket. Whoever abandons `acquire` must `withdraw` it.
        self.ticket = ""

    def acquire(self, wait_seconds: float) -> Op[Lease]:
        return self.acquire_within(Patience(self.ctx, self.thread_id, wait_seconds))

    def acquire_within(self, patience: Patience) -> Op[Lease]:
        while (lease := (yield from self._try())) is None:
            # Waiting is done with no ticket, which would stand in the way of the others.
            yield from self.withdraw()
            yield from patience.after_a_try()
            while not (yield from self.looks_free()):
                yield from patience.pause()
        return lease

    def withdraw(self) -> Op[None]:
        ticket, self.ticket = self.ticket, ""
        if ticket:
            yield from give_back(ticket)

    def looks_free(self) -> Op[bool]:
        found = yield from list_tickets(self.folder)
        return not self._held(found, found.now + ROUNDING)

    def _held(self, found: Tickets, now: float) -> list[Ticket]:
        return found.held(None, now)

    def _try(self) -> Op[Lease | None]:
        lease = self._new_lease(f"{self.ctx.sequencer.next()}.{kind_for(self.seconds)}")
        yield [Put(lease.ticket, HELD, urgent=True)]
        if (found := (yield from self._outlast_rivals(lease))) is None:
            return None
        if lapsed := [ticket.key for ticket in found.all if ticket.key != lease.ticket]:
            yield [Later(delete(lapsed))]
        return lease

    def _new_lease(self, name: str) -> Lease:
        self.ticket = self.folder + name
        return Lease(self.ticket, self.seconds, self.ctx.clock)

    def _outlast_rivals(self, lease: Lease) -> Op[Tickets | None]:
        """Gives a listing that has our ticket and no rival's. Of several who see each other, the earliest stays."""
        for pause in _PAUSES:
            found = yield from list_tickets(self.folder)
            ours = found.get(lease.ticket)
            if lease.lapsed and pause == _PAUSES[0]:
                raise UnavailableError(
                    f"Taking a lock took longer than its lease of {self.seconds:g} seconds. Try again."
                )
            if ours is None or lease.lapsed:
                return None
            # Our ticket's time stands for now. The listing's own time could be later than what it shows.
            if not (rivals := [ticket for ticket in self._held(found, ours.renewed) if ticket != ours]):
                return found
            if min(rivals) < ours:
                return None
            yield [Sleep(pause)]
        return None


def kind_for(lease_seconds: float) -> str:
    return f"{int(lease_seconds * 1000) + 1:x}"


def give_back(ticket: str) -> Op[None]:
    try:
        yield [Delete([ticket], urgent=True)]
    except ConfigurationError:
        # This key may not delete.
        yield [Put(ticket, RELEASED, urgent=True)]


def renew(lease: Lease) -> Op[None]:
    """Say that the PUT stalls, and another pod takes the lease before it lands. So only a timely answer counts."""
    started = lease.now()
    if not lease.lapsed:
        yield [Put(lease.ticket, HELD, urgent=True)]
    if not lease.lapsed:
        lease.since = started


def abandoned(prefix: str) -> Op[list[str]]:
    """The tickets that no one holds, of leases that are not a thread's."""
    found = yield from list_tickets(prefix, PAGE)
    return [ticket.key for ticket in found.all if ticket.is_long_lapsed(found.now)]
