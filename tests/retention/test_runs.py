"""Deleting the checkpoints of some runs."""

import pytest
from langgraph.types import Command

from tests.support.backends import HOUR, counting
from tests.support.graphs import counter, dump, line, nested, on, put, said, script, talk


def test_deleting_runs_in_the_middle_and_at_the_end(judged):
    saver = judged.saver()
    for turn in range(4):
        talk(saver, on("t", run_id=f"run-{turn}"), 1, start=turn)
    saver.delete_for_runs(["run-1", "run-3"], grace_seconds=0)
    cold = judged.saver()
    assert {found.metadata["run_id"] for found in cold.list(on("t"))} == {"run-0", "run-2"}
    assert len(judged.keys("index/")) == 2
    talk(cold, on("t"), 1, start=3)
    assert said(judged.saver(), on("t")) == script(4)
    saver.delete_for_runs(["run-0", "run-2"], grace_seconds=0)
    assert said(judged.saver(), on("t")) == script(4)


def test_deleting_a_run_keeps_what_a_delta_channel_needs(judged):
    saver = judged.saver()
    for turn in range(3):
        counter(saver).invoke({"log": []}, on("t", run_id=f"run-{turn}"))
    saver.delete_for_runs(["run-1"], grace_seconds=0)
    assert counter(judged.saver()).get_state(on("t")).values == {"log": [0, 1, 2]}


def test_deleting_a_run_keeps_what_a_pending_interrupt_needs(judged):
    saver = judged.saver()
    twice = line(dict, ("a", nested(None, depth=0)), ("b", nested(None, depth=0))).compile()
    graph = line(dict, ("outer", twice)).compile(saver)
    graph.invoke({"text": "a"}, on("t", run_id="first"))
    graph.invoke(Command(resume="one"), on("t", run_id="second"))
    saver.delete_for_runs(["first"], grace_seconds=0)
    assert graph.invoke(Command(resume="two"), on("t"))["answer"] == "two"


def test_removal_by_index_does_not_grow_with_other_threads(make_backend):
    costs = []
    for others in (3, 1200):
        filler = (backend := make_backend("memory")).saver()
        for thread in range(others):
            put(filler, on(thread, user_id=f"user-{thread}", run_id=f"run-{thread}"))
        talk(backend.saver(), on("t", user_id="ann", run_id="mine"), 1)
        saver = backend.saver()
        with counting(saver) as tally:
            assert saver.delete_for_runs(["mine"]).checkpoints == 3
            assert saver.erase("ann").threads == ["t"]
        costs.append(tally.kinds)
    assert costs[0] == costs[1]


def test_deleting_a_run_reads_nothing_of_the_turns_before_it(make_backend):
    costs = []
    for turns in (3, 20):
        backend = make_backend("memory")
        graph = nested(backend.saver(), pause=False, depth=1)
        for turn in reversed(range(turns)):
            graph.invoke({"text": "a"}, on("t", user_id="ann", run_id=f"run-{turn}"))
        with counting(saver := backend.saver()) as hiding:
            assert saver.delete_for_runs(["run-1"]).checkpoints == 7
        backend.pass_time(HOUR)
        with counting(saver := backend.saver()) as freeing:
            assert saver.delete_for_runs(["run-0"]).objects > 7
        assert len(dump(saver, "t")) == 7 * (turns - 2)
        assert saver.verify().ok
        costs.append((hiding.kinds["Get"], freeing.kinds["Get"]))
    assert costs[0] == costs[1]


@pytest.mark.parametrize("lost", [0, 1])
def test_deleting_a_run_finds_the_checkpoints_whose_entry_a_crash_lost(memory, lost):
    graph = nested(memory.saver(), pause=False, depth=1)
    graph.invoke({"text": "a"}, on("t", run_id="kept"))
    kept, earlier = dump(memory.saver(), "t"), set(memory.keys())
    graph.invoke({"text": "b"}, on("t", run_id="crashed"))
    entries = [key for key in memory.keys("index/") if key not in earlier]
    seq = entries[lost][-22:]
    memory.delete(entries[lost], *(key for key in memory.keys("threads/t/tags/") if key.endswith(seq)))
    memory.saver().delete_for_runs(["crashed"], grace_seconds=0)
    assert dump(memory.saver(), "t") == kept


def test_deleting_a_run_that_took_turns_with_another(memory):
    saver, configs = memory.saver(), {"a": on("t"), "b": on("t")}
    for run in "abbbab":
        configs[run] = put(saver, configs[run], run_id=run)
    memory.saver().delete_for_runs(["a"])
    assert [each.metadata["run_id"] for each in saver.list(on("t"))] == ["b"] * 4
