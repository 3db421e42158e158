"""What a search's filter means: by example, and against PostgresStore and InMemoryStore."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from math import inf, nan
from random import Random

import numpy
import pytest
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore

from langgraph_tigris import InvalidArgumentError
from langgraph_tigris._store.filters import predicate
from tests.support import awkward
from tests.support.awkward import DAY, ID, NOON, as_json

ORDERS = ["$gt", "$gte", "$lt", "$lte"]
Color = Enum("Color", {"RED": "red"})


def fill(store, values):
    store.batch([PutOp(("n",), str(number), value) for number, value in enumerate(values)])
    return store


def matching(store, wanted):
    return sorted(int(item.key) for item in store.search(("n",), filter=wanted, limit=1000))


@pytest.fixture
def postgres(make_database):
    with PostgresStore.from_conn_string(make_database("postgres")) as store:
        store.setup()
        yield store


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"$or": [{"n": 1}, {"n": 3}]}, [0, 2]),
        ({"$and": [{"n": {"$gt": 1}}, {"n": {"$lt": 3}}]}, [1]),
        ({"$or": [{"n": 1}, {"$and": [{"n": 3}]}], "n": {"$gt": 1}}, [2]),
        ({"n": {"$or": [1, {"$gt": 2}]}}, [0, 2]),
        ({"n": {"$in": [1, 3.0]}}, [0, 2]),
        ({"n": {"$nin": {1, 3}}}, [1, 3]),
        ({"n": {"$ne": 1}}, [1, 2, 3]),
        ({"n": None}, [3]),
        ({"$or": []}, []),
        ({"$and": []}, [0, 1, 2, 3]),
        ({"n": {"$in": []}}, []),
        ({"$schema": "v1"}, [3]),
        ({"$price": {"$eq": 5}}, [3]),
    ],
)
def test_operators(memory, wanted, expected):
    store = fill(memory.store(), [{"n": 1}, {"n": 2}, {"n": 3}, {"$schema": "v1", "$price": 5}])
    assert matching(store, wanted) == expected


@pytest.mark.parametrize(
    "wanted",
    [
        {"$nor": [{"n": 1}]},
        {"$not": {"$eq": 1}},
        {"$gt": 1},
        {"$or": [{"$eq": 1}]},
        {"$or": [{"n": 1}, {"n": {"$regex": "a"}}]},
        {"a": [{"b": {"$exists": True}}]},
        {"a": {"$gt": 1, "b": 2}},
        {"$or": {"n": 1}},
        {"$or": [1]},
        {"a": {"$in": "abc"}},
        ["a"],
    ],
)
def test_a_malformed_filter_is_refused_with_no_item_to_reach_it(memory, wanted):
    with pytest.raises(InvalidArgumentError):
        memory.store().search(("n",), filter=wanted)


@pytest.mark.parametrize(
    ("wanted", "hits", "misses"),
    [
        (1, [1, 1.0, Decimal(1)], [True, "1", [1], numpy.ones(2)]),
        (True, [True], [1, 1.0, "true"]),
        (nan, [nan], [None, 0, "nan"]),
        ({"$ne": nan}, [None, 0], [nan]),
        ({"$gte": 0}, [0, inf, "5", Decimal("0.1")], [nan, True, None, "inf", "1_0", [1]]),
        ({"$gt": 2**53}, [2**53 + 1, str(2**53 + 1)], [2**53, float(2**53)]),
        ({"$lt": 10**400}, [1e308, 2**63], [inf]),
        ({"$gt": "9"}, [10, "10", "a"], [9, "08"]),
        ({"$gt": "Inf"}, ["Nan"], ["Ian"]),
        ({"$gt": NOON}, ["2026-03-01T13:00:00Z", datetime(2026, 3, 1, 13)], ["2026-03-01T11:00:00", DAY, "x", 5]),
        ({"$gte": "2026-03-01"}, [NOON, DAY, "2026-03-02"], [DAY - timedelta(1)]),
        (NOON, [NOON.astimezone(timezone(timedelta(hours=2))), NOON.isoformat()], [DAY]),
        (ID, [ID, str(ID)], [7]),
        ({"$in": [str(ID), None]}, [ID, str(ID), None], [False, ""]),
        (Color.RED, [Color.RED, "red"], ["RED"]),
        ({"$eq": (1, (2,))}, [[1, [2]]], [[True, [2]], [1]]),
        ({"$eq": {"$gt": 1}}, [{"$gt": 1}], [2, {"$gt": 1, "b": 1}]),
        ({}, [{}, {"b": 1}], [None, []]),
        ([], [[]], [None, {}, [1]]),
        ({1: "x"}, [{1: "x"}, {"1": "x", "b": 2}], [{"01": "x"}]),
    ],
)
def test_awkward_values(wanted, hits, misses):
    passes = predicate({"a": wanted})
    assert [passes({"a": value}) for value in hits + misses] == [True] * len(hits) + [False] * len(misses)


def test_equality_is_postgres_stores(memory, postgres):
    random = Random(1)
    values = [{"a": each} for each in (*awkward.SCALARS, *(awkward.value(random) for _ in range(60)))]
    ours, theirs = fill(memory.store(), values), fill(postgres, as_json(values))
    hits = 0
    for operand in [*awkward.SCALARS, *(value["a"] for value in values[len(awkward.SCALARS) :])]:
        same = matching(theirs, {"a": {"$eq": as_json(operand)}})
        other = matching(theirs, {"a": {"$ne": as_json(operand)}})
        assert (matching(ours, {"a": {"$eq": operand}}), matching(ours, {"a": {"$ne": operand}})) == (same, other)
        assert matching(ours, {"a": {"$in": [operand]}}) == same, operand
        if "{" not in repr(operand):
            assert matching(ours, {"a": operand}) == matching(theirs, {"a": operand}), operand
        hits += len(same)
    assert hits > 100


def test_the_order_of_words_is_postgres_stores(memory, postgres):
    words = ["a", "ab", "b", "nan", "inf", "", *awkward.TEXTS[1:]]
    ours, theirs = (fill(store, [{}, *({"a": word} for word in words)]) for store in (memory.store(), postgres))
    for wanted in ({"a": {order: word}} for order in ORDERS for word in words):
        assert matching(ours, wanted) == matching(theirs, wanted), wanted


def test_the_listed_differences_from_postgres_store(memory, postgres):
    values = [{}, {"a": None}, {"a": 9}, {"a": 10}, {"a": [{"b": 1, "c": 2}]}]
    ours, theirs = fill(memory.store(), values), fill(postgres, values)
    for wanted, here, there in [
        ({"a": {"$ne": 9}}, [0, 1, 3, 4], [1, 3, 4]),
        ({"a": None}, [0, 1], [1]),
        ({"a": {"$gt": 2, "$lt": 99}}, [2, 3], [2]),
        ({"a": {}}, [], [0, 1, 2, 3, 4]),
        ({"a": [{"b": 1}]}, [4], []),
    ]:
        assert (matching(ours, wanted), matching(theirs, wanted)) == (here, there)


def test_filters_are_in_memory_stores_wherever_it_has_an_answer():
    # It takes True for 1 and rounds long integers, so those are compared with PostgreSQL instead.
    random, scalars, fields = Random(2), [None, 0, 1, 1.0, 1.5, -1, inf, "1", "10", "9", "a", ""], ["a", "b"]

    def condition():
        operand = awkward.value(random, scalars, fields)
        name = random.choice([None, None, None, "$eq", "$ne", *ORDERS])
        wanted = {name: as_json(operand)} if name else operand
        return {"b": wanted} if random.random() < 0.2 else wanted

    outcomes = []
    for _ in range(5000):
        value = {field: as_json(awkward.value(random, scalars, fields)) for field in fields if random.random() < 0.9}
        wanted = {random.choice(fields): condition()}
        outcome = predicate(wanted)(value)
        try:
            expected = bool(matching(fill(InMemoryStore(), [value]), wanted))
        except (TypeError, ValueError):
            continue
        assert outcome == expected, (value, wanted)
        outcomes.append(outcome)
    assert min(outcomes.count(True), outcomes.count(False)) > 300
