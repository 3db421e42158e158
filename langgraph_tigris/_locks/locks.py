"""A lock on a thread, from PUT and LIST alone.

Each contender stores a *ticket* under a key of its own, and then lists the thread's tickets. Of two who do so at once,
at least one sees the other, so whoever sees no other holds the lock. The holder renews its ticket by storing it again.
"""

import random
import re
from typing import NamedTuple

from langgraph_tigris._errors import InvalidArgumentError, ThreadBusyError, UnavailableError
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.leases import Lease
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Later, ObjectMeta, Op, Put, Sleep
from langgraph_tigris._io.waves import delete

_LONGEST_LEASE = 86400
# S3 gives times in whole seconds.
_ROUNDING = 1.0
# How long the first of several contenders waits for the others to withdraw.
_PAUSES = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
_TICKET = re.compile(rf".*/{keys.SEQ}\.([0-9a-f]{{1,8}})")


class Ticket(NamedTuple):
    """They sort by who came first."""

    renewed: float
    key: str
    seconds: float

    def has_lapsed(self, now: float) -> bool:
        """Both times are the server's, so no two pods' clocks are ever compared."""
        return now - self.renewed > self.seconds + _ROUNDING


def _tickets(objects: list[ObjectMeta]) -> list[Ticket]:
    matches = ((meta, _TICKET.fullmatch(meta.key)) for meta in objects)
    return [Ticket(meta.modified, meta.key, int(match[1], 16) / 1000) for meta, match in matches if match]


def check_times(wait_seconds: float, lease_seconds: float) -> None:
    if not (isinstance(wait_seconds, int | float) and wait_seconds >= 0):
        raise InvalidArgumentError("wait_seconds must be a number, 0 or more.")
    if not (isinstance(lease_seconds, int | float) and 0.1 <= lease_seconds <= _LONGEST_LEASE):
        raise InvalidArgumentError(f"lease_seconds must be a number from 0.1 to {_LONGEST_LEASE:,}.")


class Contender:
    def __init__(self, ctx: Context, thread_id: str, lease_seconds: float, folder: str = "") -> None:
        self.ctx, self.thread_id, self.seconds = ctx, thread_id, lease_seconds
        self.folder = folder or ctx.keys.tickets(thread_id)
        # The ticket that may be in the bucket. Whoever abandons `acquire` must delete it.
        self.ticket = ""

    def acquire(self, wait_seconds: float) -> Op[Lease]:
        give_up, pause = self.ctx.clock() + wait_seconds, 0.02
        while (lease := (yield from self._try())) is None:
            yield from delete([self.ticket])
            self.ticket = ""
            # Waiting is done with no ticket, which would stand in the way of the others.
            while True:
                if (left := give_up - self.ctx.clock()) <= 0:
                    raise ThreadBusyError(
                        f"Thread {self.thread_id!r} is locked by another run. Try again, or pass a longer wait_seconds."
                    )
                yield [Sleep(min(left, (pause := min(pause * 1.5, 0.5)) * random.uniform(0.5, 1.5)))]
                tickets = _tickets((yield from (pager := Pager(self.folder)).rest()))
                if all(ticket.has_lapsed(pager.now + _ROUNDING) for ticket in tickets):
                    break
        return lease

    def _try(self) -> Op[Lease | None]:
        self.ticket = f"{self.folder}{self.ctx.sequencer.next()}.{int(self.seconds * 1000) + 1:x}"
        lease = Lease(self.thread_id, self.ticket, self.seconds, self.ctx.clock)
        yield [_put(self.ticket)]
        for pause in _PAUSES:
            tickets = _tickets((yield from Pager(self.folder, limit=100).rest()))
            ours = next((ticket for ticket in tickets if ticket.key == self.ticket), None)
            if ours is None or lease.lapsed:
                if pause != _PAUSES[0]:
                    break
                raise UnavailableError(
                    f"Taking a lock took longer than its lease of {self.seconds:g} seconds. Try again."
                )
            # Our ticket's time stands for now. The listing's own time could be later than what it shows.
            lapsed = [ticket for ticket in tickets if ticket.has_lapsed(ours.renewed)]
            if not (others := set(tickets).difference(lapsed, [ours])):
                if lapsed:
                    yield [Later(delete([ticket.key for ticket in lapsed]))]
                return lease
            if min(others) < ours:
                break
            yield [Sleep(pause)]
        return None


def renew(lease: Lease) -> Op[None]:
    """Say that the PUT stalls, and another pod takes the lock before it lands. So only a timely answer counts."""
    started = lease.now()
    if not lease.lapsed:
        yield [_put(lease.ticket)]
    if not lease.lapsed:
        lease.since = started


def _put(ticket: str) -> Put:
    # An empty object would be create-only, and so never get a later time.
    return Put(ticket, b"\n")


def locked_threads(ctx: Context) -> Op[set[str]]:
    tickets = _tickets((yield from (pager := Pager(ctx.keys.locks)).rest()))
    locked = (ctx.keys.thread_id(ticket.key) for ticket in tickets if not ticket.has_lapsed(pager.now))
    return {thread_id for thread_id in locked if thread_id is not None}


def abandoned(prefix: str) -> Op[list[str]]:
    """The tickets of holders that were killed."""
    tickets = _tickets((yield from (pager := Pager(prefix)).rest()))
    # With room for a slow listing.
    return [ticket.key for ticket in tickets if ticket.has_lapsed(pager.now - ticket.seconds)]
