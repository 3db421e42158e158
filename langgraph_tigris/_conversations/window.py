"""A thread's turns, one *window* of checkpoints at a time and from the newest back, at a cost that follows the window.

A window also reads the parents of its checkpoints, to learn what the thread had already, and the checkpoint that
follows it, to learn which writes belong there. It shows neither.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langgraph_tigris._checkpoints import delta_channel
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Cursor, Finder
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, needs
from langgraph_tigris._conversations.saved import Call, Saved
from langgraph_tigris._conversations.turns import TurnReader, without_its_childrens
from langgraph_tigris._format import keys, messages
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import WAVE, gather
from langgraph_tigris._reports import Step, Turn

# About twenty turns of a graph with one node.
SIZE = 60


class Position(NamedTuple):
    """A window ends just `before` that checkpoint. `line` is the newest of the current branch that is yet to come."""

    before: str
    line: str


@dataclass
class Window:
    """`turns` are oldest first. The first may have begun in the `older` window."""

    turns: list[Turn] = field(default_factory=list)
    older: Position | None = None
    begins_midway: bool = False
    # The parent of its first checkpoint, unless that has been pruned.
    parent_id: str | None = None
    # By the `id()` of each step that a task made.
    task_ids: dict[int, str] = field(default_factory=dict)

    @property
    def steps(self) -> list[Step]:
        return [step for turn in self.turns for step in turn.steps]


def newest(
    ctx: Context, thread_id: str, checkpoint_ns: str = "", position: Position | None = None, size: int = SIZE
) -> Op[Window]:
    """The last window of the root graph or of a subgraph, or the one at that position."""
    namespace = NamespaceRef.of(ctx, thread_id, checkpoint_ns)
    if position is None:
        reader, listed = _WindowReader(ctx, namespace), (yield from _list(ctx, namespace, None, size + 1))
        if (current := (yield from reader.from_the_latest(listed))) != listed:
            listed = yield from _list(ctx, namespace, current[0].checkpoint_id, size + 1)
        return (yield from reader.read(listed, size))
    listed = yield from _list(ctx, namespace, position.before, size + 2)
    following = listed.pop(0) if listed and listed[0].checkpoint_id == position.before else None
    reader = _WindowReader(ctx, namespace, following.manifest.seq if following else None)
    return (yield from reader.read(listed, size, following, position.line))


def ending_at(ctx: Context, thread_id: str, checkpoint_ns: str, checkpoint_id: str, size: int) -> Op[Window]:
    """Empty if the checkpoint is gone. It takes that checkpoint's branch for the current one."""
    namespace = NamespaceRef.of(ctx, thread_id, checkpoint_ns)
    listed = yield from _list(ctx, namespace, checkpoint_id, size + 1)
    if not listed or listed[0].checkpoint_id != checkpoint_id:
        return Window()
    return (yield from _WindowReader(ctx, namespace, listed[0].manifest.seq).read(listed, size))


def subgraphs(ctx: Context, thread_id: str, checkpoint_ns: str, window: Window) -> Op[dict[int, list[str]]]:
    """The namespaces of the subgraphs that each step called, by the step's `id()`."""
    thread = ctx.keys.thread(thread_id)
    if not (yield from exists(thread + keys.SUBGRAPHS)):
        return {}

    def calls_under(name: str) -> Op[list[str]]:
        """LangGraph numbers a node's second call and the later ones."""
        found = list[str]()
        while (yield from exists(keys.namespace(thread, called := f"{name}|{len(found)}" if found else name))):
            found.append(called)
        return found

    def names_for(step: Step) -> Iterator[str]:
        name = f"{checkpoint_ns}|{step.node}" if checkpoint_ns else str(step.node)
        yield f"{name}:{window.task_ids[id(step)]}"
        # A subgraph with checkpointer=True keeps one namespace for all its calls, with no task id in it.
        yield "|".join(part.partition(":")[0] for part in name.split("|"))

    steps = [step for step in window.steps if step.node]
    names = list(dict.fromkeys(name for step in steps for name in names_for(step)))
    called = dict(zip(names, (yield from gather(map(calls_under, names), WAVE)), strict=True))
    return {id(step): [each for name in names_for(step) for each in called[name]] for step in steps}


def _list(ctx: Context, namespace: NamespaceRef, start: str | None, count: int) -> Op[list[CheckpointObjects]]:
    """Newest first, from that checkpoint or from the latest."""
    after = "" if start is None else keys.checkpoint(namespace.folder, start)
    cursor, found = Cursor.open(namespace, 4 * count + 12, after, ctx=ctx), list[CheckpointObjects]()
    while len(found) < count and (checkpoint := (yield from cursor.pop())):
        if checkpoint.readable if found or start is not None else checkpoint.listed:
            found.append(checkpoint)
    return found


def _begins_a_turn(saved: Saved) -> bool:
    return saved.source in ("input", "update", "fork") or (saved.parent is not None and saved.follows_new_input)


class _WindowReader(TurnReader):
    def __init__(self, ctx: Context, namespace: NamespaceRef, above: Seq | None = None) -> None:
        super().__init__(ctx, namespace.thread_id)
        self._namespace, self._window = namespace, Window()
        # The seqs of the manifests on either side of the window.
        self._below: Seq | None = None
        self._above = above

    def read(
        self, listed: list[CheckpointObjects], size: int, following: CheckpointObjects | None = None, line: str = ""
    ) -> Op[Window]:
        """`listed` is newest first, and has more than `size` checkpoints if the thread goes further back."""
        if not listed:
            return self._window
        yield from self._plant([following, *listed] if following else listed)
        shown = self._cut([self._by_id[each.checkpoint_id] for each in listed], size)
        if len(listed) > len(shown):
            self._below = listed[len(shown)].manifest.seq

        self._window.parent_id = shown[0].parent_id if shown[0].parent else None
        line = line or shown[-1].id
        self._current = {saved.id for saved in self._by_id[line].ancestry()} if line in self._by_id else set()
        if self._below:
            line = next((saved.parent_id or saved.id for saved in shown if saved.id in self._current), line)
            self._window.older = Position(shown[0].id, line)

        for parent in dict.fromkeys(saved.parent for saved in shown):
            if parent and parent not in shown:
                yield from self._catch_up(parent)
        self._ahead.extend(shown)
        while turns := (yield from self.more()):
            self._window.turns += turns
        return self._window

    def _plant(self, listed: list[CheckpointObjects]) -> Op[None]:
        """Build the tree of these checkpoints, and of the parents from which an older one branches."""
        yield from self._manifests.fetch(each.manifest for each in listed)
        parent_ids = {self._manifests.manifest(each).parent_id for each in listed[:-1] or listed}
        lacking = sorted(filter(None, parent_ids - {each.checkpoint_id for each in listed}), reverse=True)
        parents = yield from gather(Finder(self.ctx, self._namespace).find(each) for each in lacking)
        yield from self._grow([*listed, *filter(None, parents)][::-1])

    def _cut(self, newest_first: list[Saved], size: int) -> list[Saved]:
        """Oldest first. It begins where a turn does, unless that would leave less than half."""
        shown = newest_first[:size][::-1]
        starts = (at for at, saved in enumerate(shown[: size // 2 + 1]) if _begins_a_turn(saved))
        return shown[next(starts, 0) :] if len(newest_first) > size else shown

    def _catch_up(self, parent: Saved) -> Op[None]:
        """Hear the messages that a checkpoint outside the window had, and give its children their writes."""
        reader, manifest, said = self._manifests.scratch(), parent.manifest, list[Any]()
        if messages.CHANNEL in manifest.values:
            yield from reader.fetch(needs(self._namespace, [manifest.values[messages.CHANNEL]]))
            said.append(parent.value(reader, messages.CHANNEL))
        elif messages.CHANNEL in manifest.anchors:
            histories = yield from delta_channel.get_history(self.ctx, parent.config, [messages.CHANNEL], None)
            history = histories[messages.CHANNEL]
            said += [history.get("seed"), *(value for _, _, value in history["writes"])]
        yield from reader.fetch(parent.objects.pending)
        calls = [call for call in self._calls_at(reader, parent) if not self._is_for_an_older_child(parent, call)]
        for call in without_its_childrens(parent, calls):
            writes = (write for write in call.stored.writes if write.channel == messages.CHANNEL)
            said += [self.ctx.codec.loads(write.type, write.data) for write in writes]
        self._heard.move_to(parent)
        for value in said:
            self._heard.news(value)

    def _is_for_an_older_child(self, parent: Saved, call: Call) -> bool:
        return call.is_of_no_node and parent.objects.manifest.seq < call.seq < (self._below or "")

    def _calls_at(self, reader: ObjectReader, saved: Saved) -> list[Call]:
        """An update of an old checkpoint leaves its writes there. They show in the window that has its result."""
        calls = super()._calls_at(reader, saved)
        return [call for call in calls if not (call.is_of_no_node and self._above and call.seq > self._above)]

    def _kind_begun_by(self, saved: Saved) -> Literal["input", "resume", "update"] | None:
        if self._turns or saved.parent is None or _begins_a_turn(saved):
            return super()._kind_begun_by(saved)
        self._window.begins_midway = True
        return "input"

    def _add_writes(self, step: Step, call: Call) -> None:
        self._window.task_ids[id(step)] = call.stored.task_id
        super()._add_writes(step, call)
