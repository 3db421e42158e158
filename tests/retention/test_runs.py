"""Deleting the checkpoints of some runs."""

from langgraph.types import Command

from tests.support.backends import counting
from tests.support.graphs import counter, line, nested, on, put, said, script, talk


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
        backend = make_backend("memory")
        for thread in range(others):
            put(backend.saver(), on(thread, user_id=f"user-{thread}", run_id=f"run-{thread}"))
        talk(backend.saver(), on("t", user_id="ann", run_id="mine"), 1)
        saver = backend.saver()
        with counting(saver) as tally:
            assert saver.delete_for_runs(["mine"]).checkpoints == 3
            assert saver.erase("ann").threads == ["t"]
        costs.append(tally.kinds)
    assert costs[0] == costs[1]
