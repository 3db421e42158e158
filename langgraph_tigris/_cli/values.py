"""A checkpoint's state as text."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._conversations.state import plain_state, replayed_channels
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import messages
from langgraph_tigris._format.plain import payload, plain

_CELL = 60


def find(saver: BaseCheckpointSaver[Any], config: Any) -> CheckpointTuple:
    if (saved := saver.get_tuple(config)) is None:
        named = config["configurable"]
        what = f"checkpoint {named['checkpoint_id']!r}" if "checkpoint_id" in named else "checkpoints"
        raise InvalidArgumentError(f"Thread {named['thread_id']!r} has no {what}. See `threads` and `history`.")
    return saved


def state(saver: BaseCheckpointSaver[Any], saved: CheckpointTuple) -> dict[str, Any]:
    return plain_state(saved, saver.get_delta_channel_history(config=saved.config, channels=replayed_channels(saved)))


def updated(saved: CheckpointTuple) -> list[str]:
    return [name for name in saved.checkpoint.get("updated_channels") or () if internals.is_state(name)]


def interrupts(saved: CheckpointTuple) -> list[Any]:
    """The values of the interrupts whose tasks have not finished."""
    writes = saved.pending_writes or []
    finished = {task_id for task_id, channel, _ in writes if channel not in (INTERRUPT, RESUME, ERROR)}
    raised = [value for task_id, channel, value in writes if channel == INTERRUPT and task_id not in finished]
    return [payload(each) for each in internals.interrupts_in(raised)]


def errors(saved: CheckpointTuple) -> list[str]:
    """Of the tasks that failed at this checkpoint, even if they were run again."""
    return [str(plain(value)) for _, channel, value in saved.pending_writes or () if channel == ERROR]


def starts_of_messages(saved: CheckpointTuple) -> list[str]:
    """Of those that the tasks at this checkpoint added. A subgraph gives back the ones that it was given, too."""
    had = {
        messages.said(each).id for each in messages.members(saved.checkpoint["channel_values"].get(messages.CHANNEL))
    }
    written = (value for _, channel, value in saved.pending_writes or () if channel == messages.CHANNEL)
    added = (messages.said(each) for value in written for each in messages.members(value))
    return [
        f"{said.role}: {brief(' '.join(said.words.split()))}" for said in added if not said.id or said.id not in had
    ]


def nodes(saved: CheckpointTuple) -> list[str]:
    """Those that are due at this checkpoint."""
    return internals.nodes_due(saved.checkpoint["channel_values"])


def brief(value: Any) -> str:
    """For a cell of a table."""
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _CELL else text[: _CELL - 3] + "..."


def lines(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, list) and any(map(messages.is_message, value)):
            yield f"{name}:"
            for each in value:
                yield from (f"  {line}" for line in _message(each))
        else:
            yield from f"{name}: {json.dumps(value, indent=2, ensure_ascii=False)}".split("\n")


def difference(before: dict[str, Any], after: dict[str, Any], names: tuple[str, str]) -> list[str]:
    return list(difflib.unified_diff(list(lines(before)), list(lines(after)), *names, lineterm=""))


def _message(message: Any) -> Iterator[str]:
    if not messages.is_message(message):
        yield json.dumps(message, ensure_ascii=False)
        return
    said = messages.said(message)
    first, *rest = said.words.split("\n")
    yield f"{said.role}: {first}"
    yield from (f"  {line}" for line in rest)
