"""Search filters, with InMemoryStore's meaning. Where that raises on a stored value, the item does not match."""

import operator
from collections.abc import Mapping
from typing import Any

from langgraph_tigris._errors import InvalidArgumentError

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def check(wanted: Any) -> None:
    """Refuse an unknown operator, whether or not any item would reach it."""
    if _has_operators(wanted):
        if unknown := wanted.keys() - _EQUALITIES.keys() - _ORDERS.keys():
            known = " ".join([*_EQUALITIES, *_ORDERS])
            raise InvalidArgumentError(f"Unsupported filter operator {min(map(str, unknown))!r}. Use one of: {known}")
    elif isinstance(wanted, dict | list | tuple):
        for part in wanted.values() if isinstance(wanted, dict) else wanted:
            check(part)


def matches(value: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(_fits(value.get(field), part) for field, part in wanted.items())


def _has_operators(wanted: Any) -> bool:
    return isinstance(wanted, dict) and any(str(field).startswith("$") for field in wanted)


def _fits(value: Any, wanted: Any) -> bool:
    if _has_operators(wanted):
        return all(_holds(value, *pair) for pair in wanted.items())
    if isinstance(wanted, dict):
        return isinstance(value, dict) and matches(value, wanted)
    if isinstance(wanted, list | tuple):
        return isinstance(value, list | tuple) and len(value) == len(wanted) and all(map(_fits, value, wanted))
    return bool(value == wanted)


def _holds(value: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    try:
        value, operand = float(value), float(operand)
    except (TypeError, ValueError):
        # Dates and ISO timestamps still have an order among their own kind.
        if type(value) is not type(operand):
            return False
    try:
        return bool(_ORDERS[name](value, operand))
    except TypeError:
        return False
