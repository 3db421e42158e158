"""What a listing of tickets says. A *ticket* is an object under locks/ that stands for one holder's lease.

Its key ends in `{seq}.{kind}`, and its size tells whether it has been released.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._format import names, seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, ObjectMeta, Op

RUN_SECONDS = 30.0
# The kinds of a run's ticket. That of `lock()` is its lease, in hex milliseconds.
CLAIM, RUN = "next", "run"
# An empty object would be create-only, and so never get a later time.
HELD, RELEASED, ABANDONED = b"\n", b"released", b"abandoned"
# S3 gives times in whole seconds.
ROUNDING = 1.0
_TICKET = re.compile(rf".*/({seqs.PATTERN})\.({CLAIM}|{RUN}|[0-9a-f]{{1,8}})")


class Top(NamedTuple):
    """A thread as one listing of its root showed it."""

    listing: NamespaceListing
    latest: CheckpointObjects | None
    # When the listing was asked for.
    at: float

    @property
    def fence(self) -> Seq:
        return self.listing.fences.fence

    @property
    def base(self) -> Seq:
        """What a run that starts now starts from."""
        return self.latest.manifest.seq if self.latest else self.fence or seqs.make(0)


def read_top(ctx: Context, root: NamespaceRef) -> Op[Top]:
    at, finder = ctx.clock(), Finder(ctx, root)
    latest = yield from finder.find(None)
    return Top(finder.listing, latest, at)


def top_of(listing: ThreadListing) -> Top:
    """For judging tickets. A lease cannot rest on it, since it does not say when it was asked for."""
    return Top(listing.top, listing.latest, 0)


def mark_of(ticket: str) -> str:
    """A run's last manifest has these digits in its seq. That releases its ticket, with no request of its own."""
    return names.digest(ticket.rpartition("/")[2])[: seqs.MARK_DIGITS]


class Ticket(NamedTuple):
    """They sort by who came first."""

    renewed: float
    key: str
    seq: Seq
    kind: str
    size: int

    @property
    def is_of_a_run(self) -> bool:
        return self.kind in (CLAIM, RUN)

    @property
    def seconds(self) -> float:
        return RUN_SECONDS if self.is_of_a_run else int(self.kind, 16) / 1000

    @property
    def is_released(self) -> bool:
        return self.size == len(RELEASED)

    @property
    def is_given_up(self) -> bool:
        return self.size in (len(RELEASED), len(ABANDONED))

    def is_held(self, now: float) -> bool:
        """Both times are the server's, so no two pods' clocks are ever compared."""
        return not self.is_given_up and now - self.renewed <= self.seconds + ROUNDING

    def is_long_lapsed(self, now: float) -> bool:
        """With room for a slow listing."""
        return not self.is_held(now - self.seconds)


@dataclass
class Tickets:
    """Those of one thread. `now` is the server's time."""

    all: list[Ticket]
    now: float

    def get(self, key: str) -> Ticket | None:
        return next((ticket for ticket in self.all if ticket.key == key), None)

    def is_ended(self, ticket: Ticket, top: Top | None) -> bool:
        """Whether the thread shows that the ticket's run is over: by a fence, or by the run's last manifest."""
        if top is None or not ticket.is_of_a_run:
            return False
        if ticket.seq < top.fence and not seqs.is_stamped(ticket.seq, top.fence):
            return True
        # If later runs have followed, the next one's claim is named after that manifest.
        later = [other.seq for other in self.all if other.kind == CLAIM] + ([top.base] if top.latest else [])
        return any(seq > ticket.seq and seqs.mark(seq) == mark_of(ticket.key) for seq in later)

    def held(self, top: Top | None, now: float | None = None) -> list[Ticket]:
        return [each for each in self.all if each.is_held(now or self.now) and not self.is_ended(each, top)]

    def is_busy(self, top: Top | None, ours: Collection[str] = ()) -> bool:
        """`ours` has the tickets of the `lock()` blocks that our caller is inside. Without `top`, it means "maybe"."""
        return any(each.key not in ours for each in self.held(top))

    @property
    def may_be_cut_off(self) -> bool:
        return any(not (each.is_released or each.is_held(self.now)) for each in self.all)

    def cut_off(self, top: Top) -> list[Ticket]:
        """Those whose holders saved a checkpoint, and were then killed or cancelled."""
        return [
            each
            for each in self.all
            if not (each.is_released or each.is_held(self.now) or self.is_ended(each, top))
            and top.latest
            and each.seq < top.base
        ]


def _parse(objects: list[ObjectMeta]) -> list[Ticket]:
    matches = ((meta, _TICKET.fullmatch(meta.key)) for meta in objects)
    return [Ticket(meta.modified, meta.key, Seq(match[1]), match[2], meta.size) for meta, match in matches if match]


def list_tickets(folder: str, limit: int = 100) -> Op[Tickets]:
    # Whole pages are for those who list every thread's tickets, and no lease waits for that.
    pager = Pager(folder, limit=limit, urgent=limit < PAGE)
    return Tickets(_parse((yield from pager.rest())), pager.now)


def of_thread(ctx: Context, thread_id: str) -> Op[Tickets]:
    return list_tickets(ctx.keys.tickets(thread_id))


def by_thread(ctx: Context) -> Op[dict[str, Tickets]]:
    everything = yield from list_tickets(ctx.keys.locks, PAGE)
    threads: dict[str, Tickets] = defaultdict(lambda: Tickets([], everything.now))
    for ticket in everything.all:
        if (thread_id := ctx.keys.thread_id(ticket.key)) is not None:
            threads[thread_id].all.append(ticket)
    return dict(threads)
