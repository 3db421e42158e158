"""What one checkpoint and its writes say of the run that saved them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import metadata_of
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._format import seqs
from langgraph_tigris._format.records import Writes
from langgraph_tigris._format.seqs import Seq

START = "__start__"
# The task that LangGraph names for what a Command brings.
_NO_TASK = "00000000-0000-0000-0000-000000000000"
_PULL, _PUSH = "~__pregel_pull, ", "~__pregel_push, "
_HANDLED = "__error_source_node__"
# With durability="exit", a DeltaChannel's updates get task ids that start with their step.
_OF_AN_EXIT = re.compile(r"(0000[0-9]{4}|ffffffff)-")
_BOOKKEEPING = ("source", "step", "parents", "counters_since_delta_snapshot")


class Call(NamedTuple):
    """One call of `put_writes`."""

    seq: Seq
    stored: Writes

    def has(self, *channels: str) -> bool:
        return any(write.channel in channels for write in self.stored.writes)

    @property
    def is_a_command(self) -> bool:
        return self.stored.task_id == _NO_TASK

    @property
    def is_of_a_function(self) -> bool:
        """Of a `@task`, whose caller may catch its error."""
        return self.stored.task_path.startswith(_PUSH + "~")

    @property
    def stops_the_run(self) -> bool:
        return self.has(INTERRUPT) or (self.has(ERROR) and not (self.has(_HANDLED) or self.is_of_a_function))

    @property
    def is_ordinary(self) -> bool:
        return not (self.is_a_command or self.has(INTERRUPT, ERROR, RESUME))

    @property
    def is_of_an_exit(self) -> bool:
        return self.is_ordinary and bool(_OF_AN_EXIT.match(self.stored.task_id))

    @property
    def is_of_no_node(self) -> bool:
        """`update_state` and a run that saves only at its exit leave their writes on the checkpoint before."""
        return self.is_of_an_exit or (self.is_ordinary and not self.stored.task_path.startswith((_PULL, _PUSH)))


class Saved:
    """A checkpoint. Its values stay as they are stored until they are asked for."""

    def __init__(self, reader: ObjectReader, objects: CheckpointObjects) -> None:
        self.objects, self.manifest = objects, reader.manifest(objects)
        self.id, self.parent_id = self.manifest.checkpoint_id, self.manifest.parent_id
        self.config = self.config_of(self.id)
        metadata = metadata_of(reader.ctx, objects.namespace, self.manifest)
        self.source, self.step = metadata.get("source"), metadata.get("step") or 0
        self.metadata = {key: value for key, value in metadata.items() if key not in _BOOKKEEPING}
        body = reader.ctx.codec.loads(*self.manifest.checkpoint)
        self.time = datetime.fromtimestamp(seqs.seconds(objects.manifest.seq), UTC)
        with suppress(TypeError, KeyError, ValueError):
            self.time = datetime.fromisoformat(body["ts"]).astimezone(UTC)
        # LangGraph changes the first with each input, and the second whenever it resumes.
        self.input_version = body.get("channel_versions", {}).get(START)
        self.resumed_at = hash(repr(sorted(body.get("versions_seen", {}).get(INTERRUPT, {}).items())))
        self.parent: Saved | None = None
        self.children: list[Saved] = []
        # The parent's writes that belong to this checkpoint. See `Call.is_of_no_node`.
        self.handed: list[Call] = []
        # Whether the parent has the writes of the nodes that led here.
        self.has_its_steps = False

    def config_of(self, checkpoint_id: str) -> RunnableConfig:
        return config_of(self.objects.namespace.thread_id, self.manifest.checkpoint_ns, checkpoint_id)

    def time_of(self, call: Call) -> datetime:
        """When the task ended. A migration stores the writes first, and keeps only the checkpoints' own times."""
        written = max(self.time, datetime.fromtimestamp(seqs.seconds(call.seq), UTC))
        if call.seq > self.objects.manifest.seq:
            return written
        # A quick node's writes come first too. Either way, the node ended before the checkpoint that it led to.
        led_to = (child.time for child in self.children if child.has_its_steps and not child.follows_a_resume)
        return max(self.time, min(written, next(led_to, self.time)))

    def ancestry(self) -> Iterator["Saved"]:
        """Itself, its parent, and so on."""
        saved: Saved | None = self
        while saved:
            yield saved
            saved = saved.parent

    @property
    def follows_new_input(self) -> bool:
        """For a run that saves only at its exit, and so has no checkpoint of its input."""
        parent = self.parent
        if parent is None:
            return True
        is_at_the_start = START in parent.manifest.values or parent.source is None
        return self.input_version != parent.input_version and not is_at_the_start

    @property
    def follows_a_resume(self) -> bool:
        return self.source == "loop" and self.parent is not None and self.resumed_at != self.parent.resumed_at

    def value(self, reader: ObjectReader, channel: str) -> Any:
        """The pieces are fetched already."""
        stored = self.manifest.values.get(channel)
        return stored and reader.ctx.codec.loads(stored.type, reader.decode(self.objects.namespace, channel, stored))

    def changed_channels(self) -> list[str]:
        before = self.parent.manifest.values if self.parent else {}
        had = {(channel, value.digest or value.data) for channel, value in before.items()}
        return [
            channel
            for channel, value in self.manifest.values.items()
            if internals.is_state(channel) and (channel, value.digest or value.data) not in had
        ]


def node_of(call: Call, sent_to: list[str]) -> str | None:
    """From the task's path. LangGraph stores no name for a `@task`."""
    path = call.stored.task_path
    if path.startswith(_PULL):
        return path.removeprefix(_PULL)
    number = path.removeprefix(_PUSH).partition(",")[0]
    return sent_to[int(number)] if number.isdecimal() and int(number) < len(sent_to) else None
