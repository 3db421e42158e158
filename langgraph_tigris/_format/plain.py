"""Values as what JSON can hold. Those that `OpaqueSerializer` loaded are read without importing what they name."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from langgraph_tigris._format import beta
from langgraph_tigris._format.opaque import Extension, Foreign, unpack

TYPE = "__type__"
_DEPTH = 100


def plain(value: Any, depth: int = 0) -> Any:
    if depth > _DEPTH:
        return "<nested too deeply>"
    if beta.is_delta_snapshot(value):
        return plain(value.value, depth + 1)
    if isinstance(value, Foreign):
        return f"<{value.type}, {len(value.data):,} bytes>"
    if isinstance(value, Extension):
        return _extension(value, depth + 1)
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, depth + 1) for each in value]
    return _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return f"<{len(value):,} bytes>"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _extension(value: Extension, depth: int) -> Any:
    try:
        module, name, content, *_ = unpack(value.data)
        if (module, name) == ("uuid", "UUID"):
            return str(UUID(content))
    except (AttributeError, TypeError, ValueError):
        return f"<unreadable, {len(value.data):,} bytes>"
    if not isinstance(name, str):
        return f"<array, {len(value.data):,} bytes>"
    if isinstance(content, str):
        return content
    content = plain(content, depth)
    return {TYPE: name, **content} if isinstance(content, dict) else {TYPE: name, "args": content}


def payload(interrupt: Any) -> Any:
    """What was passed to `interrupt()`."""
    data = plain(interrupt)
    is_an_interrupt = isinstance(data, dict) and (TYPE in data or not isinstance(interrupt, Mapping))
    return data.get("value") if is_an_interrupt else data
