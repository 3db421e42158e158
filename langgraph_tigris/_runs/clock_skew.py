"""Keeping a run's checkpoint ids above the one that it resumes, when this host's clock is behind.

Say that pod A, 3 seconds ahead, pauses for approval, and pod B resumes at once. LangGraph takes ids from the clock,
so B's would sort before A's and never be read as the latest. B's put would find that out only after the nodes ran.
"""

from typing import Any

from langgraph.checkpoint.base import id as ids

from langgraph_tigris._checkpoints.internals import runtime_of
from langgraph_tigris._errors import ConflictError

# Every later id of this process is raised too, so one host with a wild clock must not be followed.
ABSORBED_SECONDS = 300
_TICKS = 10**7


def catch_up(config: Any, checkpoint_id: str) -> None:
    try:
        loaded = ids.UUID(checkpoint_id)
    except ValueError:
        return
    if loaded.version != 6 or (ahead := loaded.time - ids.uuid6().time) < 0:
        return
    if ahead <= ABSORBED_SECONDS * _TICKS:
        # LangGraph never gives an id at or below this time.
        ids._last_v6_timestamp = max(loaded.time, ids._last_v6_timestamp or 0)  # type: ignore[assignment]
    # Only a run has a runtime. Looking at the state is harmless.
    if runtime_of(config) is not None and ids.uuid6().time <= loaded.time:
        raise ConflictError(
            f"Checkpoint {checkpoint_id!r} was saved by a host whose clock is {ahead / _TICKS:,.0f} seconds ahead of "
            "this one's, so a run from it could not be saved. No node has run. Synchronize the clocks."
        )
