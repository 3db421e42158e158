"""Which of a thread's tickets may be deleted."""

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import seqs
from langgraph_tigris._index import verdict
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._locks.tickets import CLAIM, ROUNDING, Ticket, Tickets, Top, mark_of, read_top


def spent_tickets(ctx: Context, thread_id: str, found: Tickets, at_once: bool = False) -> Op[list[str]]:
    """Those that hold nothing, have lingered, and are not the evidence that the thread is unfinished.

    With `at_once`, they need not have lingered. `thread_lease.py` says why they otherwise must.
    """
    top, needed = None, list[Ticket]()
    if not all(ticket.is_released for ticket in found.all):
        top = yield from read_top(ctx, NamespaceRef.of(ctx, thread_id, ""))
        needed = found.held(top)
        if needed:
            # A holder with an ordinary ticket has filled the claim's place, so that no run wins it.
            needed += [ticket for ticket in found.all if (ticket.seq, ticket.kind) == (top.base, CLAIM)]
        if found.cut_off(top) and (yield from _may_be_unfinished(ctx, top)):
            needed += found.cut_off(top)
    unneeded = (ticket for ticket in found.all if ticket not in needed)
    spent = [ticket for ticket in unneeded if at_once or _has_lingered(ctx, found, ticket, top)]
    return _without_evidence(found, spent)


def _without_evidence(found: Tickets, spent: list[Ticket]) -> list[str]:
    """1. A run's last manifest implies its release, and its process freezes. 2. The next run claims that manifest, and
    goes on. Its claim is now all that shows the release, so it stays for as long as the first run's ticket.
    """
    marks, going = set[str](), []
    # Oldest first, since a claim that stays can need the next one in turn.
    for ticket in sorted(found.all, key=lambda each: each.seq):
        if ticket in spent and not (ticket.kind == CLAIM and seqs.mark(ticket.seq) in marks):
            going.append(ticket.key)
        elif not ticket.is_given_up:
            marks.add(mark_of(ticket.key))
    return going


def _may_be_unfinished(ctx: Context, top: Top) -> Op[bool]:
    """Even if it is held now, since the run that finishes it may be killed before it has saved anything."""
    assert top.latest is not None
    reader = ObjectReader(ctx, top.latest.namespace.thread)
    try:
        return (yield from verdict.read_status(reader, top.latest, is_cut_off=True)) == "unfinished"
    except UNREADABLE:
        return True


def _has_lingered(ctx: Context, found: Tickets, ticket: Ticket, top: Top | None) -> bool:
    if ticket.is_given_up:
        ended = ticket.renewed
    elif top and found.is_ended(ticket, top):
        # The ticket's time is that of its last renewal. Its run ended with a manifest, which is no newer than this.
        ended = max(ticket.renewed, top.latest.manifest.meta.modified if top.latest else 0)
    else:
        return ticket.is_long_lapsed(found.now)
    return found.now - ended > ctx.leases.linger_seconds + 2 * ROUNDING
