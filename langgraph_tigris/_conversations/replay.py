"""What a replay reads and stores: which turns to run again, where each starts, and how its outcome compares."""

import re
import secrets
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._conversations.turns import all_turns
from langgraph_tigris._errors import UNREADABLE, InvalidArgumentError
from langgraph_tigris._format import keys, messages
from langgraph_tigris._format.plain import payload, plain
from langgraph_tigris._index.search import Before, ThreadSearch
from langgraph_tigris._io.context import RUN_ID, USER_ID, Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import each, gather
from langgraph_tigris._reports import Replayed, ThreadSummary, Turn
from langgraph_tigris._threads.branch import branch

# In the metadata of a replayed run: the thread, and the last checkpoint, of the turn that it repeats.
OF_THREAD, OF_CHECKPOINT = "replay_of_thread", "replay_of_checkpoint"
# Each replayed turn has such a name, for its thread and for the last label of what it puts in the store.
NAME = re.compile(r"replay-[0-9a-f]{12}-[0-9]+")
# The first label of what it puts there. The graph's own labels follow, so that an erasure of those can find it.
ITEMS = "__replays__"
_PAGE = 16
_NOT_REPEATED = (RUN_ID, "thread_id", "checkpoint_id", "checkpoint_ns")


def plan(ctx: Context, metadata: Mapping[str, object] | None, since: datetime | None, limit: int) -> Op[list[Replayed]]:
    """A row for each of the last turns of the newest threads. Those that can run have the name to run under."""
    if not (isinstance(limit, int) and limit >= 0):
        raise InvalidArgumentError("limit is the number of turns to replay, and must be a whole number.")
    rows = list[Replayed]()
    before: Before = None
    while len(rows) < limit and (
        page := (yield from ThreadSearch(ctx, metadata, None, _PAGE, before, None, since=since).run())
    ):
        originals = [summary for summary in page if not NAME.fullmatch(summary.thread_id)]
        for found in (yield from gather(_rows_of(ctx, summary, since) for summary in originals)):
            rows += found[max(0, len(found) + len(rows) - limit) :]
        before = page[-1]
    token = secrets.token_hex(6)
    for number, row in enumerate(rows):
        if not row.skipped:
            row.config = {"configurable": {"thread_id": f"replay-{token}-{number}"}}
    return rows


def _rows_of(ctx: Context, summary: ThreadSummary, since: datetime | None) -> Op[list[Replayed]]:
    try:
        turns = yield from all_turns(ctx, summary.thread_id)
    except UNREADABLE as error:
        return [Replayed(summary.thread_id, None, skipped=str(error))]
    for turn in turns:
        # Earlier releases kept a user_id that came by `context=` in no checkpoint, and a `context` function needs it.
        if USER_ID in summary.metadata:
            turn.metadata = {USER_ID: summary.metadata[USER_ID]} | turn.metadata
    wanted = [turn for turn in turns if since is None or turn.started_at >= since]
    return [Replayed(turn.thread_id, turn, turn.input, answer_of(turn), skipped=_why_not(turn)) for turn in wanted]


def _why_not(turn: Turn) -> str | None:
    if turn.kind == "resume":
        return "It resumes a run, and a replay never answers an interrupt."
    if turn.kind == "update":
        return "It is an update of the state, and no run."
    return "Its input was not recorded." if turn.input is None else None


def prepare(ctx: Context, turn: Turn, name: str) -> Op[bool]:
    """Give the turn's own thread the state that production started it from. False if that is gone."""
    if turn.before is None:
        return (yield from _tag_like_its_original(ctx, turn, name))
    finder = Finder(ctx, NamespaceRef.of(ctx, turn.thread_id, ""))
    if not (yield from finder.find(turn.before["configurable"]["checkpoint_id"])):
        return False
    yield from branch(ctx, turn.before, name)
    return True


def _tag_like_its_original(ctx: Context, turn: Turn, name: str) -> Op[bool]:
    """As a branch is tagged. Whatever erases the original must find the replay, even a value from `update_thread`."""
    original, after = (yield from list_thread(ctx, turn.thread_id)), turn.after["configurable"]["checkpoint_id"]
    if not any(found.readable and found.checkpoint_id == after for found in original.top.checkpoints):
        return False
    seq = ctx.sequencer.next()
    tags = sorted({tag._replace(seq=seq) for tag in original.tags if tag.field != RUN_ID})
    thread = ctx.keys.thread(name)
    yield from each(Put(key) for tag in tags for key in (keys.tag(thread, tag), ctx.keys.entry(name, tag)))
    return True


def config_for(turn: Turn) -> Any:
    """LangGraph has copied the strings and numbers of the run's `configurable` into its metadata."""
    given = {key: value for key, value in turn.metadata.items() if key not in _NOT_REPEATED}
    link = {OF_THREAD: turn.thread_id, OF_CHECKPOINT: turn.after["configurable"]["checkpoint_id"]}
    # The last of these reaches the subgraphs, which may have been compiled with a node cache of their own.
    return {"configurable": given | {"thread_id": turn.thread_id, "__pregel_cache": None}, "metadata": given | link}


def finish(ctx: Context, row: Replayed, name: str) -> Op[None]:
    again = [turn for turn in (yield from all_turns(ctx, name)) if OF_THREAD in turn.metadata]
    row.answer = answer_of(again[-1]) if again else None
    row.changed = has_changed(row)


def has_changed(row: Replayed) -> bool:
    assert row.turn is not None
    return (plain(row.answer), row.error) != (plain(row.recorded), row.turn.error)


def answer_of(turn: Turn) -> Any:
    """What the turn ended with: its questions, the words of its last message, or else what its nodes wrote."""
    if turn.interrupts:
        return [payload(asked) for asked in turn.interrupts]
    steps = [step for step in turn.steps if step.node]
    if said := [message for step in steps for message in step.messages]:
        return messages.said(said[-1]).words
    # Parallel nodes finish in any order.
    in_order = sorted(steps, key=lambda step: (step.config["configurable"]["checkpoint_id"], step.node))
    return {channel: value for step in in_order for channel, value in step.updates} or None
