"""A search's filter, compiled once into a predicate on an item's value.

Compiling refuses a malformed filter, whether or not any item would reach that part. The predicate never raises: a
value that cannot be compared does not match. A field that an item lacks counts as None.
"""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import limits
from langgraph_tigris._format.equality import equal, other_spelling

Predicate = Callable[[Any], bool]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_COMPARISONS = ("$eq", "$ne", *_ORDERS, "$in", "$nin")
_LOGICAL = ("$and", "$or")
# Fields that JSON documents often have. Any other name with a $ is taken for an operator.
_DOLLAR_FIELDS = ("$schema", "$id", "$ref", "$type")
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def predicate(wanted: Mapping[str, Any] | None) -> Predicate:
    """Whether an item's value passes the filter."""
    limits.check_depth("The filter", wanted, limits.FILTER_DEPTH)
    return _whole_item(wanted or {})


def _whole_item(wanted: Any) -> Predicate:
    if not isinstance(wanted, Mapping):
        raise InvalidArgumentError(f"A filter must be a dict, not {type(wanted).__name__}.")
    tests = []
    for name, part in wanted.items():
        if name in _LOGICAL:
            tests.append(_logical(name, map(_whole_item, _listed(name, part))))
        elif name in _COMPARISONS:
            raise InvalidArgumentError(f"{name} needs a field, as in {{'age': {{'{name}': ...}}}}.")
        elif _is_operator(name) and not _names_a_field(name, part):
            raise _unsupported(name)
        else:
            tests.append(_field(name, part))
    return _all(tests)


def _names_a_field(name: str, part: Any) -> bool:
    return name in _DOLLAR_FIELDS or (name != "$not" and isinstance(part, Mapping) and part.keys() == {"$eq"})


def _field(name: Any, wanted: Any) -> Predicate:
    test, other = _value(wanted), other_spelling(name)
    if other == name:
        return lambda value: test(value.get(name))
    return lambda value: test(value.get(name if name in value else other))


def _value(wanted: Any) -> Predicate:
    if isinstance(wanted, list | tuple):
        places = [_value(part) for part in wanted]
        return lambda value: (
            isinstance(value, list | tuple) and len(value) == len(places) and all(map(operator.call, places, value))
        )
    if not isinstance(wanted, Mapping):
        return _one_of([wanted])
    tests = [_operator(name, part) for name, part in wanted.items() if _is_operator(name)]
    fields = [_field(name, part) for name, part in wanted.items() if not _is_operator(name)]
    if fields and wanted.keys() & _COMPARISONS:
        raise _unsupported(next(name for name in wanted if not _is_operator(name)))
    if fields or not wanted:
        tests += [lambda value: isinstance(value, dict), *fields]
    return _all(tests)


def _operator(name: str, operand: Any) -> Predicate:
    if name in _LOGICAL:
        return _logical(name, map(_value, _listed(name, operand)))
    if name in _ORDERS:
        return _ordered(_ORDERS[name], operand)
    if name not in _COMPARISONS:
        raise _unsupported(name)
    test = _one_of([operand] if name in ("$eq", "$ne") else _listed(name, operand))
    return test if name in ("$eq", "$in") else lambda value: not test(value)


def _one_of(options: list[Any]) -> Predicate:
    # The common types are looked up in a set, so a long $in costs no more than a short one.
    plain = {option for option in options if type(option) in (str, int)}
    others = [option for option in options if type(option) not in (str, int)]

    def test(value: Any) -> bool:
        if type(value) in (str, int, float):
            return value in plain or (bool(others) and any(equal(value, option) for option in others))
        if value is None or type(value) is bool:
            return value in constants
        return any(equal(value, option) for option in options)

    constants = [each for each in (None, True, False) if any(equal(each, option) for option in others)]
    return test


def _ordered(holds: Callable[[Any, Any], Any], operand: Any) -> Predicate:
    number, moment = _number(operand), _moment(operand)

    def test(value: Any) -> bool:
        if number is not None and (stored := _number(value)) is not None:
            return bool(holds(stored, number))
        # Two strings are compared as text, even when both spell a date.
        if moment is not None and (isinstance(value, date) or isinstance(operand, date)):
            return (at := _moment(value)) is not None and holds(at, moment)
        try:
            return type(value) is type(operand) and bool(holds(value, operand))
        except (TypeError, ValueError, ArithmeticError):
            return False

    return test


def _number(value: Any) -> Any:
    """The number that the value is or spells, or None. An integer stays one, since a float would round a long id."""
    if type(value) in (int, float):
        return value
    if isinstance(value, str | Decimal) and _NUMBER.fullmatch(text := str(value)):
        with suppress(ValueError):
            return int(text)
        return float(text)
    return value if isinstance(value, Real) and not isinstance(value, bool) else None


def _moment(value: Any) -> datetime | None:
    """The time that the value is or spells, or None. A day starts at midnight, and a time with no zone is in UTC."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if not isinstance(value, date):
        return None
    at = value if isinstance(value, datetime) else datetime.combine(value, time())
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def _logical(name: str, parts: Iterable[Predicate]) -> Predicate:
    tests = list(parts)
    return _all(tests) if name == "$and" else lambda value: any(test(value) for test in tests)


def _all(tests: list[Predicate]) -> Predicate:
    def every(value: Any) -> bool:
        # A loop is twice as quick as all() with a generator, and this runs for every item.
        for test in tests:  # noqa: SIM110
            if not test(value):
                return False
        return True

    return tests[0] if len(tests) == 1 else every


def _listed(name: str, operand: Any) -> list[Any]:
    if not isinstance(operand, list | tuple | Set):
        raise InvalidArgumentError(f"{name} takes a list, not {type(operand).__name__}.")
    return list(operand)


def _is_operator(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("$")


def _unsupported(name: Any) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"Unsupported filter operator {name!r}. Use one of: {' '.join([*_COMPARISONS, *_LOGICAL])}. "
        "To match data that has such a name, give the value with $eq."
    )
