"""Request counts of the hot paths. They decide both the latency and the bill."""

import os
from itertools import takewhile

import pytest

from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._io.requests import List
from tests.conftest import LIVE, in_the_long_form
from tests.support.backends import A_TURN, checked, counting, set_clock, still_clock
from tests.support.graphs import Log, chat, line, on, put, said, script, talk, values


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["memory", *in_the_long_form("minio"), *LIVE])
def test_a_long_chat(make_backend, kind):
    judged = make_backend(kind)
    saver = judged.saver()
    talk(saver, on("t"), 1)
    turns = []
    for turn in range(1, 200):
        with counting(saver) as tally:
            talk(saver, on("t"), 1, start=turn)
        turns.append(tally.kinds)
    if kind == "memory":
        assert turns == [A_TURN] * 199
    else:
        # Its release goes in the background. A few turns delete old claims there too, or list once more.
        assert turns.count({"List": 3, "Put": 6, "Head": 1, "Later": 1}) > 150
        assert max(kinds.total() for kinds in turns) <= 13
    assert judged.size() < 1_500_000

    cold = judged.saver()
    with counting(cold) as tally:
        assert said(cold, on("t")) == script(200)
    assert len(tally.waves) == 3
    assert len(tally.requests) <= 12
    with counting(cold) as tally:
        said(cold, on("t"))
    assert tally.kinds == {"List": 1}

    cold = judged.saver()
    with counting(cold) as tally:
        assert len(list(cold.list(on("t", checkpoint_ns=""), limit=20))) == 20
    assert len(tally.waves) == 3


def test_a_turn_costs_the_same_when_the_chat_rests_on_a_large_value(memory, monkeypatch):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 5000)
    saver = memory.saver()
    talk(memory.saver(), on("seed"), 30)
    chat(saver).invoke({"messages": values(saver, on("seed"))["messages"]}, on("t"))
    assert memory.keys("threads/t/values/")
    talk(saver, on("t"), 1, start=30)
    with counting(saver) as tally:
        talk(saver, on("t"), 1, start=31)
    assert tally.kinds == A_TURN


@pytest.mark.parametrize("config", [on("t"), on("t", checkpoint_ns="")])
def test_a_limited_list_does_not_depend_on_the_length(make_backend, config):
    counts = []
    for length in (50, 500, 1500):
        backend = make_backend("memory")
        saver, parent = backend.saver(), on("t")
        for step in range(length):
            parent = put(saver, parent, {"step": step})
        cold = backend.saver()
        with counting(cold) as tally:
            assert len(list(cold.list(config, limit=5))) == 5
        counts.append(tally.kinds)
    assert counts[0] == counts[1] == counts[2]
    assert counts[0]["Get"] == 5


def test_list_is_lazy(memory):
    saver = memory.saver()
    for thread in range(50):
        put(saver, on(thread))
    cold = memory.saver()
    with counting(cold) as tally:
        listing = cold.list(None)
        assert tally.waves == []
        next(listing)
    # One LIST is the process's look for tombstones.
    assert tally.kinds == {"List": 2, "Get": 1}


def test_index_entries_are_written_only_when_a_value_changes(memory):
    saver = memory.saver()
    talk(saver, on("t", user_id="ann", run_id="1"), 1)
    with counting(saver) as tally:
        talk(saver, on("t", user_id="ann", run_id="2"), 1)
    assert tally.kinds == A_TURN | {"Put": A_TURN["Put"] + 2}
    with counting(saver) as same:
        talk(saver, on("t", user_id="ann"), 1)
    # A new entry lands before the manifest that it leads to.
    assert (same.kinds, len(same.waves)) == (A_TURN, len(tally.waves) - 1)
    assert (len(memory.keys("index/user_id/")), len(memory.keys("index/run_id/"))) == (1, 2)


def test_a_put_looks_first_only_at_a_parent_not_seen_lately(memory):
    skew, clock = [0], still_clock()
    saver = set_clock(memory.saver(), lambda: clock() + skew[0])

    def listings_before_the_last_put(seconds):
        def work(state):
            skew[0] += seconds
            tally.waves.clear()
            return {"log": ["done"]}

        with counting(saver) as tally:
            line(Log, ("work", work)).compile(saver).invoke({"log": []}, on("t"), durability="sync")
        before_it = takewhile(lambda request: "manifest" not in getattr(request, "key", ""), tally.requests)
        return sum(isinstance(request, List) and request.prefix.startswith("threads/") for request in before_it)

    assert listings_before_the_last_put(1) == 0
    assert listings_before_the_last_put(61) > 0


def test_a_large_value_is_stored_once_and_copied_once(judged):
    saver, blob, config = judged.saver(), os.urandom(2_000_000), on("t")
    for step in range(6):
        config = put(saver, config, {"same": blob, "step": step})
    assert judged.size() < 2_020_000
    cold = checked(judged.saver())
    with counting(cold) as tally:
        cold.copy_thread("t", "copy")
    assert [type(request).__name__ for request in tally.requests if "/values/" in str(request)] == ["Get", "Put"]
    assert values(cold, on("copy"))["same"] == blob
