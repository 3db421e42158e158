"""Holds, which exempt a thread from expiry."""

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import delete_under, exists
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import both, delete


def hold(ctx: Context, thread_id: str) -> Op[None]:
    yield from ctx.moving(thread_id, for_good=False)
    finder = Finder(ctx, NamespaceRef.of(ctx, thread_id, ""))
    start = finder.namespace.thread + keys.HELD
    latest, is_held = yield from both(finder.find(None), exists(start))
    if latest and not is_held:
        yield [Put(key := start + seqs.stamped(ctx.sequencer.next(), finder.listing.fences.fence))]
        # An expiry hides the thread and then looks for a hold. We do the reverse, so one of us sees the other.
        if not (latest := (yield from finder.find(None))):
            yield from delete([key])
    if not latest:
        raise InvalidArgumentError(f"There is no thread {thread_id!r} to hold. It may have expired.")


def release(ctx: Context, thread_id: str) -> Op[None]:
    yield from ctx.moving(thread_id, for_good=False)
    yield from delete_under(ctx.keys.thread(thread_id) + keys.HELD)
