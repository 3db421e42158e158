"""When a stored value equals one in a filter.

PostgreSQL compares the two as JSON, and its users' filters rely on that: True is not 1, a tuple is a list, and a
UUID, a date or a number used as a key is the same as its text.
"""

import re
from collections.abc import Mapping
from datetime import date
from enum import Enum
from typing import Any
from uuid import UUID

MISSING: Any = object()
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


def equal(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        return (
            isinstance(value, Mapping)
            and len(value) == len(wanted)
            and all(equal(field_of(value, field), part) for field, part in wanted.items())
        )
    if isinstance(wanted, list | tuple):
        return isinstance(value, list | tuple) and len(value) == len(wanted) and all(map(equal, value, wanted))
    if isinstance(wanted, Enum) and not isinstance(value, Enum):
        return equal(value, wanted.value)
    if isinstance(value, str) or isinstance(wanted, str):
        value, wanted = _as_text(value), _as_text(wanted)
    if isinstance(value, bool) != isinstance(wanted, bool):
        return False
    try:
        # NaN is the one value that differs from itself, and whoever asks for it wants to find it.
        return bool(value == wanted or (wanted != wanted and value != value))
    except (ValueError, ArithmeticError):
        # A numpy array has no single answer.
        return False


def field_of(mapping: Mapping[Any, Any], field: Any) -> Any:
    """The field's value under either of its spellings, or MISSING."""
    return mapping[field] if field in mapping else mapping.get(other_spelling(field), MISSING)


def other_spelling(field: Any) -> Any:
    """JSON has only text for keys, so 7 and "7" name one field."""
    if isinstance(field, str):
        return int(field) if _INTEGER.fullmatch(field) else field
    return str(field) if type(field) is int else _as_text(field)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, UUID) else value.isoformat() if isinstance(value, date) else value
