"""All that we know of LangGraph's internals. If a release changes them, runs get slower, and stay safe."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import TASKS

from langgraph_tigris._checkpoints.config import members
from langgraph_tigris._format.opaque import Extension, Foreign, unpack

# The channel that a run's input goes to.
_START = "__start__"
_BRANCH, _JOIN = "branch:to:", "join:"
# How the path of a task starts: that of a node that a channel has triggered, and that of a Send.
_PULL, _PUSH = "~__pregel_pull, ", "~__pregel_push, "
_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_CANCELLATIONS = ("CancelledError(", "GeneratorExit(", "KeyboardInterrupt(", "SystemExit(")


def runtime_of(config: Any) -> object:
    """LangGraph's Runtime, which the config holds while a graph runs."""
    return (config.get("configurable") or {}).get("__pregel_runtime")


def is_of_a_task(config: Any) -> bool:
    """Whether the config is a subgraph's, or one that a node has passed on."""
    return "__pregel_task_id" in config["configurable"]


def is_a_second_look(config: Any) -> bool:
    """An `update_state` that names a checkpoint goes on to read the latest, with None in place of the id."""
    return config["configurable"].get("checkpoint_id", "") is None


def is_same_run(runtime: object, roots: object) -> bool:
    """Each task gets a Runtime of its own, and they all share the root's RunControl."""
    control = getattr(runtime, "control", None)
    return control is not None and control is getattr(roots, "control", None)


def answers_in(inputs: object) -> frozenset[str] | None:
    """None if a graph that is called with this starts something new. Otherwise the ids of the interrupts it names."""
    if inputs is None:
        return frozenset()
    resume = getattr(inputs, "resume", None) if type(inputs).__name__ == "Command" else None
    if isinstance(resume, dict) and all(isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume):
        return frozenset(resume)
    return None if resume is None else frozenset()


def is_state(channel: str) -> bool:
    """Whether the channel is the application's. An entrypoint's result is in `__end__`."""
    return channel == "__end__" or not channel.startswith((_BRANCH, _JOIN, "__"))


def may_have_work(channel: str) -> bool:
    """Whether `has_work_left` needs this channel's value."""
    return channel in (_START, TASKS) or channel.startswith((_BRANCH, _JOIN))


def always_has_work(channel: str) -> bool:
    """Whether a node is due if this channel holds anything at all."""
    return channel == _START or channel.startswith(_BRANCH)


def has_work_left(channel_values: Mapping[str, Any]) -> bool:
    """Whether a node is due at a checkpoint with these values."""
    return any(_is_due(channel, value) for channel, value in channel_values.items() if may_have_work(channel))


def nodes_due(channel_values: Mapping[str, Any]) -> list[str]:
    """The nodes that run next at a checkpoint with these values."""
    due = [channel for channel, value in channel_values.items() if may_have_work(channel) and _is_due(channel, value)]
    named = [channel.rpartition(":")[2] for channel in due if channel not in (_START, TASKS)]
    return [*named, *sent_to(channel_values.get(TASKS))]


def sent_to(sends: object) -> list[str]:
    """The node of each `Send`. The command's serializer leaves one as its arguments."""
    listed = sends if isinstance(sends, list | tuple) else ()
    return [str(unpack(send.data)[2][0] if isinstance(send, Extension) else send.node) for send in listed]


def _is_due(channel: str, value: Any) -> bool:
    if channel.startswith(_JOIN):
        # Its name is join:a+b:c, and its value holds those that have finished. That of a deferred node adds a flag.
        finished = value[0] if isinstance(value, list | tuple) and value and not isinstance(value[0], str) else value
        if isinstance(finished, Extension):
            # The command's serializer leaves a set as its module, its name and its members.
            finished = unpack(finished.data)[2]
        return len(finished) > channel.count("+")
    return channel != TASKS or bool(value)


def next_nodes(channel_values: Mapping[str, Any], started: set[str], finished: set[str]) -> tuple[str, ...]:
    """As `get_state().next`. The sets have the paths of the tasks that have stored something, and their result."""
    pulled = []
    for channel, value in channel_values.items():
        # A deferred node's channel ends in a flag, which says that all the others have finished.
        is_deferred = isinstance(value, list | tuple) and bool(value) and value[-1] is False
        if channel == _START:
            # It is an entrypoint that takes the input in the functional API, and only its task has its name.
            named = [path.removeprefix(_PULL) for path in started if path.startswith(_PULL)]
            pulled += named or [_START]
        elif channel.startswith(_BRANCH) and not is_deferred:
            pulled.append(channel.removeprefix(_BRANCH))
        elif channel.startswith(_JOIN) and not (is_deferred or isinstance(value, Foreign)) and _is_due(channel, value):
            pulled.append(channel.rpartition(":")[2])
    sends = channel_values.get(TASKS)
    sent = [
        str(unpack(send.data)[2][0] if isinstance(send, Extension) else getattr(send, "node", send))
        for at, send in enumerate(sends if isinstance(sends, list | tuple) else ())
        if f"{_PUSH}{at:010}, {0:010}" not in finished
    ]
    return (*sent, *(node for node in dict.fromkeys(pulled) if _PULL + node not in finished))


def is_a_cancellation(error: object) -> bool:
    """For a task's stored error. LangGraph's serializer keeps only its repr."""
    return (error if isinstance(error, str) else repr(error)).startswith(_CANCELLATIONS)


def is_a_call(task_path: str) -> bool:
    """Whether the task is a `@task`. Its path holds its caller's, and ends in True, which is written as a number."""
    return task_path.startswith("~__pregel_push, ~") and task_path.endswith(", 0000000001")


def interrupts_in(written: Iterable[Any]) -> list[Any]:
    """From the values of interrupt writes. One inside a `@task` is written for the task, and again for its caller."""
    found: dict[str, Any] = {}
    for value in written:
        for each in value if isinstance(value, list | tuple) else [value]:
            interrupt_id = str(getattr(each, "id", ""))
            found.setdefault(interrupt_id if _INTERRUPT_ID.fullmatch(interrupt_id) else repr(each), each)
    return list(found.values())


def is_last_of_its_run(checkpoint: Checkpoint) -> bool:
    """Only for the graphs whose channels we know, which are StateGraph's and the functional API's."""
    return _START in checkpoint["channel_versions"] and not has_work_left(checkpoint["channel_values"])


def has_new_input(checkpoint: Checkpoint, parent: Checkpoint) -> bool:
    before = parent["channel_versions"].get(_START)
    return before is None or before != checkpoint["channel_versions"].get(_START)


def values_for(field: str, config: Any, metadata: Mapping[str, Any]) -> list[object]:
    """Every value that a run gives an indexed field, wherever it gives it. A list counts as its members.

    The stored metadata would not do: LangGraph keeps only strings and numbers there, and drops NUL characters.
    """
    sources = (
        metadata,
        config.get("metadata"),
        config.get("configurable"),
        getattr(runtime_of(config), "context", None),
    )
    given = (source.get(field) if isinstance(source, Mapping) else getattr(source, field, None) for source in sources)
    return [each for value in given for each in members(value)]
