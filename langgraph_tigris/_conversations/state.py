"""A checkpoint's state as plain data. A DeltaChannel's reducer is the application's, so its updates stand in a row."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._format.plain import plain


def replayed_channels(saved: CheckpointTuple) -> list[str]:
    """Those whose histories `plain_state` needs."""
    counted = saved.metadata.get("counters_since_delta_snapshot") or ()
    versions, values = saved.checkpoint["channel_versions"], saved.checkpoint["channel_values"]
    return [name for name in counted if name in versions and name not in values]


def plain_state(saved: CheckpointTuple, histories: Mapping[str, DeltaChannelHistory]) -> dict[str, Any]:
    values = {name: plain(value) for name, value in saved.checkpoint["channel_values"].items()}
    for name, history in histories.items():
        updates = [*([history["seed"]] if "seed" in history else []), *(value for _, _, value in history["writes"])]
        flat = [each for update in map(plain, updates) for each in (update if isinstance(update, list) else [update])]
        values[f"{name} (snapshot and updates, before the reducer)"] = flat
    return {name: values[name] for name in sorted(values) if internals.is_state(name) or name == "__start__"}
