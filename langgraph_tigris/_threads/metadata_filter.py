"""The `filter` of a saver's `list`. As in PostgresSaver, a checkpoint matches when its metadata contains the filter."""

import re
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import limits
from langgraph_tigris._format.equality import MISSING, equal, field_of

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def checked(wanted: Any) -> dict[str, Any]:
    """The filter, without the NULs that LangGraph also strips from the strings that it saves."""
    if not isinstance(wanted or {}, Mapping):
        raise InvalidArgumentError(f"filter must be a dict, not {type(wanted).__name__}.")
    limits.check_depth("The filter", wanted, limits.FILTER_DEPTH)
    return {field: part.replace("\0", "") if isinstance(part, str) else part for field, part in (wanted or {}).items()}


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    # LangGraph does not save a config's None, so None has to match a field that is not there.
    return all(
        part is None if (value := field_of(metadata, field)) is MISSING else _contains(value, part)
        for field, part in wanted.items()
    )


def _contains(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        return isinstance(value, Mapping) and all(
            _contains(field_of(value, field), part) for field, part in wanted.items()
        )
    if isinstance(wanted, list | tuple):
        return isinstance(value, list | tuple) and all(any(_contains(each, part) for each in value) for part in wanted)
    return equal(value, wanted)


def index_texts(wanted: Any) -> list[str]:
    """Each text under which the index may hold a value that matches. Empty when the index could miss one."""
    if type(wanted) is int and 0 < abs(wanted) < 2**53:
        return [str(wanted), str(float(wanted))]
    # A date matches its text, and dates are not indexed.
    if isinstance(wanted, str | UUID) and not _DATE.match(str(wanted)):
        return [str(wanted)]
    return []
