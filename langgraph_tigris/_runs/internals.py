"""All that we know of LangGraph's internals. If a release changes them, runs get slower, and stay safe."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from langgraph_tigris._checkpoints.config import members

# The channel that a run's input goes to.
_START = "__start__"


def runtime_of(config: Any) -> object:
    """LangGraph's Runtime, which the config holds while a graph runs."""
    return (config.get("configurable") or {}).get("__pregel_runtime")


def is_of_a_task(config: Any) -> bool:
    """Whether the config is a subgraph's, or one that a node has passed on."""
    return "__pregel_task_id" in config["configurable"]


def is_same_run(runtime: object, roots: object) -> bool:
    """Each task gets a Runtime of its own, and they all share the root's RunControl."""
    control = getattr(runtime, "control", None)
    return control is not None and control is getattr(roots, "control", None)


def is_input(inputs: object) -> bool:
    """Whether a graph that is called with this starts something new. If not, it resumes an earlier run."""
    is_resume = type(inputs).__name__ == "Command" and getattr(inputs, "resume", None) is not None
    return inputs is not None and not is_resume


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
