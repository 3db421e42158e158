"""The text of an item's value, which is what a search by meaning or by keywords sees of it."""

from collections.abc import Iterator, Mapping, Set
from datetime import date, time
from enum import Enum
from typing import Any

from langgraph_tigris._format import opaque
from langgraph_tigris._format.limits import SEQUENCES, fields_in


def as_json(value: Any) -> Any:
    """The value in JSON's own types. The serializer stores many more, and LangGraph's field paths know only these."""
    if isinstance(value, Enum):
        return as_json(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return None
    if isinstance(value, opaque.Extension):
        # The command loads no stored type. LangGraph stores an object as its module, its class and its content.
        _, kind, content, *_ = opaque.unpack(value.data)
        return None if kind == "SecretStr" else as_json(content)
    if isinstance(value, Set):
        # A set's order differs from one process to the next, and its text must not.
        return sorted(map(as_json, value), key=str)
    if isinstance(value, SEQUENCES):
        return [as_json(part) for part in value]
    if (fields := fields_in(value)) is not None:
        return {str(as_json(name)): as_json(part) for name, part in fields.items()}
    return str(value)


def whole_text(value: Mapping[str, Any]) -> str:
    """The names and values of all of its fields, at any depth."""
    return "\n".join(_texts(as_json(value)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield name
            yield from _texts(part)
    elif isinstance(value, list):
        for part in value:
            yield from _texts(part)
    elif value is not None:
        yield str(value)
