"""The filter of a saver's `list`: by example, against PostgresSaver, and its use of the index."""

from math import nan
from random import Random

import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from langgraph_tigris import InvalidArgumentError
from tests.support import awkward
from tests.support.awkward import DAY, ID, as_json
from tests.support.backends import counting
from tests.support.graphs import encrypted, on, put


def threads(saver, wanted, config=None, **options):
    return [each.config["configurable"]["thread_id"] for each in saver.list(config, filter=wanted, **options)]


@pytest.mark.parametrize(
    ("wanted", "matches"),
    [
        ({"app": {"team": "a"}}, True),
        ({"tags": ["x"]}, True),
        ({"tags": ("y", "x", "x"), "app": {}}, True),
        ({"absent": None, "score": nan, "note": "a\0b"}, True),
        ({"tags": "x"}, False),
        ({"tags": ["x", "z"]}, False),
        ({"app": {"absent": None}}, False),
        ({"app": {"tier": {"$gt": 1}}}, False),
        ({"step": True}, False),
    ],
)
def test_metadata_contains_the_filter(memory, wanted, matches):
    saver = memory.saver()
    put(saver, on("t", note="a\0b"), app={"team": "a", "tier": 2}, tags=["x", "y"], step=1, score=nan)
    assert threads(saver, wanted) == threads(saver, wanted, on("t")) == ["t"] * matches


def test_a_filter_is_a_dict(memory):
    with pytest.raises(InvalidArgumentError, match="must be a dict"):
        threads(memory.saver(), "step=1")


@pytest.mark.slow
def test_containment_is_postgres_savers(memory, make_database):
    random, ours = Random(3), memory.saver()
    stored = [*awkward.SCALARS, *(awkward.value(random) for _ in range(100))]
    with PostgresSaver.from_conn_string(make_database("postgres")) as theirs:
        theirs.setup()
        for number, value in enumerate(stored):
            put(ours, on("t"), checkpoint_id=f"{number:03}", a=value)
            put(theirs, on("t"), checkpoint_id=f"{number:03}", a=as_json(value))
        hits = 0
        parts = [value[:1] for value in stored if isinstance(value, list | tuple)]
        for wanted in [*stored, *parts, *(awkward.value(random) for _ in range(60))]:
            expected = [each.checkpoint["id"] for each in theirs.list(on("t"), filter={"a": as_json(wanted)})]
            assert [each.checkpoint["id"] for each in ours.list(on("t"), filter={"a": wanted})] == expected, wanted
            hits += len(expected)
    assert hits > 500


def test_a_users_checkpoints_come_from_the_index_newest_first(memory):
    serde = encrypted()
    saver = memory.saver(serde=serde)
    for number in range(50):
        put(saver, on(f"other{number}", user_id="bob"))
    for thread_id in "abab":
        put(saver, on(thread_id, user_id="ann"), {"x": thread_id})
    put(saver, on("a", user_id="bob"))
    cold = memory.saver(serde=serde)
    with counting(cold) as tally:
        assert threads(cold, {"user_id": "ann"}, limit=1) == ["b"]
    # Her threads, those in which she was a guest, and each of her two.
    # One LIST is the process's look for tombstones.
    # The latest checkpoint of "b" does not build on the one before, so one LIST and one GET rule out a straggler.
    assert tally.kinds == {"List": 6, "Get": 3}
    assert threads(cold, {"user_id": "ann"}) == list("baba")
    assert threads(cold, {"user_id": "ann"}, before=next(saver.list(on("b"))).config) == list("aba")


def test_the_index_loses_no_match(memory):
    saver = memory.saver()
    users = {"int": 7, "float": 7.0, "text": "7", "id": ID, "id text": str(ID), "day": DAY, "list": ["x", "y"]}
    for thread_id, user_id in (users | {"one": 1, "true": True, "zero": -0.0}).items():
        put(saver, on(thread_id), user_id=user_id)
    put(saver, on("early", tenant="acme", run_id="r"))
    memory.delete(*memory.keys("index/run_id/"))
    later = memory.saver(index_fields=["tenant"])
    for wanted, expected in [
        (7, ["float", "int"]),
        (7.0, ["float", "int"]),
        ("7", ["text"]),
        (ID, ["id", "id text"]),
        (str(ID), ["id", "id text"]),
        (DAY.isoformat(), ["day"]),
        (["x"], ["list"]),
        (1, ["one"]),
        (True, ["true"]),
        (0, ["zero"]),
        (None, ["early"]),
    ]:
        assert sorted(threads(later, {"user_id": wanted})) == expected, wanted
    assert threads(later, {"tenant": "acme"}) == threads(later, {"run_id": "r"}) == ["early"]
