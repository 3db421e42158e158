"""LangGraph's beta channels store values of private types, which a release may rename.

So we know them by their MessagePack extension codes, which cannot change without breaking stored data.
"""

import functools
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

DELTA_SNAPSHOT, TRANSCRIPT_POINTER = 7, 8


@functools.cache
def _snapshot_type() -> Any:
    stored = ormsgpack.packb(ormsgpack.Ext(DELTA_SNAPSHOT, ormsgpack.packb(None)))
    return type(JsonPlusSerializer().loads_typed(("msgpack", stored)))


def delta_snapshot(value: object) -> object:
    return _snapshot_type()(value)


def is_delta_snapshot(value: object) -> bool:
    """Whether it is the whole value of a DeltaChannel, in LangGraph's wrapper."""
    return isinstance(value, tuple) and type(value) is _snapshot_type()


def is_transcript(value: object) -> bool:
    """Whether it is what a TranscriptChannel puts in a checkpoint."""
    return type(value).__module__.startswith("langgraph.") and "Transcript" in type(value).__name__
