"""Reading a replay's rows back from the threads that it left in its fork."""

from collections import defaultdict
from collections.abc import Iterable

from langgraph_tigris._checkpoints.thread_listing import ThreadScan
from langgraph_tigris._conversations import window
from langgraph_tigris._conversations.replay import NAME, OF_CHECKPOINT, OF_THREAD, answer_of, has_changed
from langgraph_tigris._conversations.turns import all_turns
from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import names
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._reports import Replayed, Turn

_FIRST_WINDOW = 8


def replays(ctx: Context, start: str = "replay-") -> Op[dict[str, list[str]]]:
    """For each call of `replay` whose name starts so, its threads in the order of its rows."""
    scan, numbers = ThreadScan(ctx, names.label(start)), defaultdict(list)
    while listing := (yield from scan.next()):
        if listing.latest and NAME.fullmatch(listing.thread_id):
            name, _, number = listing.thread_id.rpartition("-")
            numbers[name].append(number)
    return {name: [f"{name}-{number}" for number in sorted(its, key=int)] for name, its in numbers.items()}


def rows_of(ctx: Context, thread_ids: Iterable[str]) -> Op[list[Replayed]]:
    """A turn that the replay skipped has left nothing. Nor is it stored which items were `overwritten`."""
    return gather(_row(ctx, each) for each in thread_ids)


def _row(ctx: Context, name: str) -> Op[Replayed]:
    row = Replayed(name, None, config={"configurable": {"thread_id": name}})
    try:
        again = next((turn for turn in (yield from all_turns(ctx, name)) if OF_THREAD in turn.metadata), None)
        if again is None:
            row.skipped = "The new run stored nothing."
            return row
        row.thread_id, row.input = str(again.metadata[OF_THREAD]), again.input
        row.answer, row.error = answer_of(again), again.error
        row.turn = yield from _recorded(ctx, row.thread_id, str(again.metadata.get(OF_CHECKPOINT)))
    except UNREADABLE as error:
        row.skipped = str(error)
        return row
    if row.turn is None:
        row.skipped = "The recorded turn has been removed."
    else:
        row.input, row.recorded = row.turn.input, answer_of(row.turn)
        row.changed = has_changed(row)
    return row


def _recorded(ctx: Context, thread_id: str, checkpoint_id: str) -> Op[Turn | None]:
    """The run that ended at this checkpoint. A later one may have resumed it there."""
    size = _FIRST_WINDOW
    while True:
        found = yield from window.ending_at(ctx, thread_id, "", checkpoint_id, size)
        ended_here = (turn for turn in found.turns if turn.after["configurable"]["checkpoint_id"] == checkpoint_id)
        turn = next(ended_here, None)
        if not (found.begins_midway and found.older and turn is found.turns[0]):
            return turn
        size *= 4
