"""The stated limits. The lengths keep the longest key under S3's 1,024 bytes."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping, Set
from typing import Any

from pydantic import BaseModel

from langgraph_tigris._errors import InvalidArgumentError

THREAD_ID_BYTES = 320
CHECKPOINT_ID_BYTES = 80
PREFIX_BYTES = 200
NAME_BYTES = 100
# About 950 years.
TTL_MINUTES = 500_000_000
THREAD_METADATA_BYTES = 16 << 10
VALUE_BYTES = 256 << 20
# Room for the fields around a value, and then for what zstd adds to incompressible bytes.
RECORD_BYTES = VALUE_BYTES + (1 << 20)
OBJECT_BYTES = VALUE_BYTES + (4 << 20)
CHECKPOINT_BYTES = 1 << 30
# A sweep merges a whole namespace in memory.
NAMESPACE_BYTES = 1 << 30
# Levels of nesting. LangGraph's serializer stops a little above the second.
FILTER_DEPTH, ITEM_DEPTH = 100, 250
# A put that ends later than this after it looked at the bucket looks again.
DEADLINE_SECONDS = 300
# How far apart the clocks of a service's gateways may be. Nothing that they stamp so near a cut can be placed.
SKEW_SECONDS = 1.0
# A new overlay waits this long for the writes that are under way. A slower write leaves a mark.
SLOW_WRITE_SECONDS = 1.0
# How long hidden objects wait to be freed. It must be well above the deadline.
GRACE_SECONDS = 3600.0
# A write is not sent later than this after the look that it rests on. Its signature lasts 15 minutes more, so it lands
# within the grace period or never.
SEND_SECONDS = GRACE_SECONDS / 2
# How long the metadata of a thread with no checkpoint waits for its first run.
FIRST_RUN_SECONDS = 7 * 86400

SEQUENCES = (list, tuple, deque, Set)
_SCALARS = {str, int, float, bool, bytes, type(None)}


def check(what: str, size: int, limit: int, advice: str = "Use a shorter one.") -> None:
    if size > limit:
        raise InvalidArgumentError(f"{what} is {size:,} bytes, over the limit of {limit:,}. {advice}")


def check_value(what: str, size: int, limit: int = VALUE_BYTES) -> None:
    check(what, size, limit, "Keep the data in an object of its own and store its key.")


def check_minutes(name: str, minutes: object) -> None:
    if minutes is not None and not (isinstance(minutes, int | float) and 0 < minutes <= TTL_MINUTES):
        raise InvalidArgumentError(f"{name} must be None, or a number of minutes above 0 and up to {TTL_MINUTES:,}.")


def check_depth(what: str, value: object, limit: int) -> None:
    """It goes a level at a time, and looks at a shared part once in each, so that a cycle is refused quickly."""
    level: Iterable[object] = [value]
    for _ in range(limit + 1):
        nested = [parts for parts in map(_parts_of, level) if parts is not None]
        if not nested:
            return
        level = {id(part): part for parts in nested for part in parts if type(part) not in _SCALARS}.values()
    raise InvalidArgumentError(f"{what} contains itself, or is nested deeper than the limit of {limit} levels.")


def _parts_of(value: object) -> Iterable[object] | None:
    if isinstance(value, SEQUENCES):
        return value
    fields = fields_in(value)
    return None if fields is None else fields.values()


def fields_in(value: object) -> Mapping[Any, Any] | None:
    """The fields of a dict, a dataclass or a Pydantic model. None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(iter(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None
