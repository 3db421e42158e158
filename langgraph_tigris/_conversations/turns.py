"""A thread's *turns*: its runs as a person thinks of them, worked out from the checkpoints and their writes.

The manifests are read first, since only the whole tree tells which branch is current. The writes then come in batches,
oldest first. Each object is read once, and a whole state is decoded only where no writes were stored.
"""

from collections import deque
from collections.abc import Sequence
from datetime import datetime
from itertools import dropwhile
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Cursor
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, needs
from langgraph_tigris._conversations.additions import Heard, since_the_parent
from langgraph_tigris._conversations.saved import START, Call, Saved, node_of
from langgraph_tigris._format import messages
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import stragglers
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Emit, Op, Stream
from langgraph_tigris._reports import Step, Turn

_BATCH, _BATCH_BYTES = 256, 16 << 20


def turns(ctx: Context, thread_id: str) -> Stream[Turn]:
    yield from ctx.moving(thread_id, for_good=False)
    reader = yield from open_turns(ctx, thread_id)
    while batch := (yield from reader.more()):
        yield from (Emit(turn) for turn in batch)


def all_turns(ctx: Context, thread_id: str) -> Op[list[Turn]]:
    reader, found = (yield from open_turns(ctx, thread_id)), list[Turn]()
    while batch := (yield from reader.more()):
        found += batch
    return found


def open_turns(ctx: Context, thread_id: str) -> Op["TurnReader"]:
    reader = TurnReader(ctx, thread_id)
    yield from reader.start((yield from list_root(ctx, thread_id)))
    return reader


def list_root(ctx: Context, thread_id: str) -> Op[list[CheckpointObjects]]:
    cursor, found = Cursor.open(NamespaceRef.of(ctx, thread_id, ""), ctx=ctx), []
    while checkpoint := (yield from cursor.pop()):
        found.append(checkpoint)
    return found


class TurnReader:
    def __init__(self, ctx: Context, thread_id: str, with_the_pruned: bool = True) -> None:
        """After a prune, the first turn has all that the pruned turns left in the state, if `with_the_pruned`."""
        self.ctx, self.thread_id, self._with_the_pruned = ctx, thread_id, with_the_pruned
        self._manifests = ObjectReader(ctx, ctx.keys.thread(thread_id))
        self._ahead: deque[Saved] = deque()
        self._by_id: dict[str | None, Saved] = {}
        self._current: set[str] = set()
        self._heard = Heard()
        # The last one is still open.
        self._turns: list[Turn] = []
        # The tasks that the open turn has left at an interrupt or an error.
        self._stopped: set[str] = set()

    def start(self, newest_first: Sequence[CheckpointObjects]) -> Op[None]:
        """With the root graph's checkpoints. Those that a prune has kept for a DeltaChannel hold its messages."""
        checkpoints = yield from self.from_the_latest([each for each in newest_first if each.readable])
        yield from self._grow(checkpoints[::-1])
        self._ahead.extend(self._by_id.values())
        self._current = {saved.id for saved in self._ahead[-1].ancestry()} if checkpoints else set()

    def from_the_latest(self, newest_first: list[CheckpointObjects]) -> Op[list[CheckpointObjects]]:
        yield from self._manifests.fetch(each.manifest for each in dropwhile(lambda c: not c.listed, newest_first))
        late = yield from stragglers.on_top(self._manifests, newest_first)
        return list(dropwhile(lambda each: each in late or not each.listed, newest_first))

    def _grow(self, oldest_first: Sequence[CheckpointObjects]) -> Op[None]:
        yield from self._manifests.fetch(checkpoint.manifest for checkpoint in oldest_first)
        for checkpoint in oldest_first:
            saved = Saved(self._manifests, checkpoint)
            saved.parent = self._by_id.get(saved.parent_id)
            if saved.parent:
                saved.parent.children.append(saved)
            self._by_id[saved.id] = saved

    def more(self) -> Op[list[Turn]]:
        """The next few turns, and none at the end."""
        while self._ahead and len(self._turns) < 2:
            reader, batch = self._manifests.scratch(), self._next_batch()
            yield from reader.fetch(part for saved in batch for part in saved.objects.pending)
            for saved in batch:
                yield from self._read(reader, saved)
        count = len(self._turns) - 1 if self._ahead else len(self._turns)
        done, self._turns = self._turns[:count], self._turns[count:]
        return done

    def tags_of(self, turn: Turn) -> list[Tag]:
        """The indexed values that its run gave, by `context=` too."""
        manifest = self._by_id[turn.after["configurable"]["checkpoint_id"]].manifest
        return [tag for tag in map(Tag.parse, manifest.tags) if tag]

    def _next_batch(self) -> list[Saved]:
        batch, size = list[Saved](), 0
        while self._ahead and len(batch) < _BATCH and size < _BATCH_BYTES:
            batch.append(self._ahead.popleft())
            size += sum(part.meta.size for part in batch[-1].objects.pending)
        return batch

    def _read(self, reader: ObjectReader, saved: Saved) -> Op[None]:
        # With no writes to go by, we compare the values with the parent's.
        is_told = saved.has_its_steps or (saved.source == "input" and saved.parent)
        compared = [] if is_told else saved.changed_channels()
        values = [saved.manifest.values.get(channel) for channel in (START, TASKS, *compared)]
        values += [saved.parent.manifest.values.get(channel) for channel in compared] if saved.parent else []
        yield from reader.fetch(needs(saved.objects.namespace, filter(None, values)))
        self._heard.move_to(saved)
        self._enter(reader, saved, compared)
        calls = without_its_childrens(saved, self._calls_at(reader, saved))
        is_marked = any(call.is_a_command or call.stops_the_run for call in calls)
        if calls and not is_marked and saved.children and saved.children[0].follows_a_resume:
            # A static pause leaves no write. Only the next checkpoint shows that the run was resumed.
            self._resume_at(saved, saved.time_of(calls[0]))
        sent_to = internals.sent_to(saved.value(reader, TASKS))
        for call in calls:
            self._add_call(saved, call, node_of(call, sent_to))

    def _calls_at(self, reader: ObjectReader, saved: Saved) -> list[Call]:
        return [Call(part.seq, reader.writes(part)) for part in saved.objects.pending]

    def _enter(self, reader: ObjectReader, saved: Saved, compared: list[str]) -> None:
        """Add the checkpoint to the open turn, or begin a turn with it."""
        before = saved.config_of(saved.parent_id) if saved.parent_id else None
        if kind := self._kind_begun_by(saved):
            self._begin(kind, saved, saved.time, before)
        turn = self._turns[-1]
        if saved.source == "input":
            turn.input = saved.value(reader, START)
        if turn.after == turn.before:
            # Until now, a resumed turn had the metadata of the run that it took over.
            turn.metadata = saved.metadata
        step = Step(None, saved.config, turn.ended_at, saved.time)
        # They are sent all at once, so their seqs say nothing of their order.
        for call in sorted(saved.handed, key=lambda call: (call.stored.task_path, call.stored.task_id)):
            self._add_writes(step, call)
        for channel in compared:
            if not any(call.has(channel) for call in saved.handed):
                self._add_update(step, channel, since_the_parent(reader, saved, channel))
        is_of_the_pruned = saved.parent_id is not None and saved.parent is None
        if (step.messages or step.updates) and (self._with_the_pruned or not is_of_the_pruned):
            turn.steps.append(step)
        turn.after, turn.current = saved.config, saved.id in self._current
        turn.ended_at = max(turn.ended_at, saved.time)

    def _kind_begun_by(self, saved: Saved) -> Literal["input", "resume", "update"] | None:
        if saved.source == "update":
            return "update"
        if saved.source == "fork":
            return "resume"
        if saved.source == "input" or saved.follows_new_input:
            return "input"
        turn, parent = self._turns[-1], saved.parent
        if parent is None or turn.after != parent.config or turn.kind == "update" or self._stopped:
            return "resume"
        return "resume" if saved.follows_a_resume and not self._has_resumed_at(parent) else None

    def _begin(
        self, kind: Literal["input", "resume", "update"], at: Saved, time: datetime, before: RunnableConfig | None
    ) -> None:
        current = at.id in self._current
        self._turns.append(Turn(self.thread_id, kind, time, time, at.metadata, current, before, at.config))
        self._stopped = set()

    def _has_resumed_at(self, saved: Saved) -> bool:
        turn = self._turns[-1]
        began_here = turn.before == saved.config or saved.source == "fork"
        return turn.kind == "resume" and began_here and not self._stopped

    def _resume_at(self, saved: Saved, time: datetime) -> None:
        if not self._has_resumed_at(saved):
            self._begin("resume", saved, time, saved.config)

    def _add_call(self, saved: Saved, call: Call, node: str | None) -> None:
        time = saved.time_of(call)
        if call.is_a_command or call.stored.task_id in self._stopped or self._turns[-1].kind == "update":
            self._resume_at(saved, time)
        turn = self._turns[-1]
        step = Step(None if node == START else node, saved.config, max(saved.time, turn.started_at), time)
        self._add_writes(step, call)
        for write in call.stored.writes:
            if write.channel == RESUME and turn.input is None:
                # A task keeps all its answers, and the newest is the last.
                answer = self.ctx.codec.loads(write.type, write.data)
                turn.input = answer if call.is_a_command else answer[-1] if isinstance(answer, list) else None
        if step.node or step.messages or step.updates or step.error:
            turn.steps.append(step)
        if call.stops_the_run:
            self._stopped.add(call.stored.task_id)
            turn.interrupts = internals.interrupts_in([*turn.interrupts, *step.interrupts])
            # LangGraph cancels the other tasks when one fails.
            if step.error and (turn.error is None or internals.is_a_cancellation(turn.error)):
                turn.error = step.error
        turn.ended_at = max(turn.ended_at, time)

    def _add_writes(self, step: Step, call: Call) -> None:
        for write in call.stored.writes:
            if write.channel == INTERRUPT:
                step.interrupts += internals.interrupts_in([self.ctx.codec.loads(write.type, write.data)])
            elif write.channel == ERROR:
                error = self.ctx.codec.loads(write.type, write.data)
                step.error = error if isinstance(error, str) else repr(error)
            elif internals.is_state(write.channel):
                self._add_update(step, write.channel, self.ctx.codec.loads(write.type, write.data))

    def _add_update(self, step: Step, channel: str, value: Any) -> None:
        if channel == messages.CHANNEL:
            step.messages += self._heard.news(value)
        else:
            step.updates.append((channel, value))


def without_its_childrens(saved: Saved, calls: list[Call]) -> list[Call]:
    """Hand each call that no node made to the child that was saved next, and give the others."""
    own, takers = [], [child for child in saved.children if child.source != "input"]
    stopped = {call.stored.task_id for call in calls if call.stops_the_run}
    for call in calls:
        later = [child for child in takers if child.objects.manifest.seq > call.seq] or takers[-1:]
        # An update in the name of a node that is due takes that task's id.
        may_stand_in = call.is_ordinary and (call.stored.task_id in stopped or not stopped)
        is_an_update = may_stand_in and all(child.source == "update" for child in takers)
        # A deleted run leaves these behind. The next one then stores the whole channel, and no such writes of its own.
        if call.is_of_an_exit and (not later or call.has(*later[0].manifest.values)):
            continue
        if later and (call.is_of_no_node or is_an_update):
            later[0].handed.append(call)
        else:
            own.append(call)
    last_of_each = {call.stored.task_id: call for call in own if not call.is_a_command}.values()
    # A run that saves only at its exit leaves a task's question, and never its answer.
    if last_of_each and not any(call.stops_the_run for call in last_of_each):
        for child in takers:
            child.has_its_steps = child.source == "loop" and child.step == saved.step + 1
    return own
