"""The cookbook's recipe for finishing cut-off runs, as it is written there."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from langgraph_tigris import ThreadBusyError
from langgraph_tigris._format import seqs
from langgraph_tigris._locks.tickets import mark_of
from tests.manual.test_docs import ROOT, blocks
from tests.runs.test_endings import two_steps
from tests.support.graphs import Log, line, on
from tests.threads.test_status import T, hang_up, kill, ready, status


@pytest.fixture
def finish_cut_off_runs():
    (code,) = (each for each in blocks(ROOT / "docs/cookbook.md", "python") if "def finish_cut_off_runs" in each)
    exec(code, names := {"ThreadBusyError": ThreadBusyError})
    return names["finish_cut_off_runs"]


def test_every_pod_tries_and_each_run_is_finished_once(judged, finish_cut_off_runs):
    def second(state, config):
        ran.append(thread_id := config["configurable"]["thread_id"])
        assert thread_id != "fails"

    saver, ran = ready(judged), []
    kill(judged, on("killed"))
    judged.pass_time(40)
    for name in ("fails", "hung up"):
        hang_up(two_steps(saver), on(name))
    two_steps(saver, interrupt_before=["b"]).invoke({"log": []}, on("paused"))
    with ThreadPoolExecutor(4) as pods:
        list(pods.map(finish_cut_off_runs, [two_steps(judged.saver(), second) for _ in range(4)]))
    assert sorted(ran) == ["fails", "hung up", "killed"]
    statuses = [status(saver, name) for name in ("killed", "hung up", "fails", "paused")]
    assert statuses == ["idle", "idle", "error", "interrupted"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("in_a_subgraph", [False, True])
@pytest.mark.parametrize("pause", [("before", ["b"]), ("after", ["a"]), ("before", "*"), ("after", "*")])
def test_it_never_passes_a_pause(memory, finish_cut_off_runs, durability, in_a_subgraph, pause):
    saver, ran = ready(memory), []
    graph = two_steps(None if in_a_subgraph else saver, ran.append, **{f"interrupt_{pause[0]}": pause[1]})
    if in_a_subgraph:
        graph = line(Log, ("outer", graph)).compile(saver)
    graph.invoke({"log": []}, T, durability=durability)
    if pause == ("before", "*"):
        graph.invoke(None, T, durability=durability)
    # What a pod leaves if it is killed after its last checkpoint, and before it has entered the pause.
    memory.delete(*(key for key in memory.keys() if "interrupted" in key))
    # A run keeps its ticket's mark out of its manifests, where it would say that the run has ended.
    marks = {seqs.mark(seqs.of_key(key)) for key in memory.keys() if "manifest" in key}
    tickets = (f"locks/t/{seqs.make(0, number)}.run" for number in count())
    memory.write(next(ticket for ticket in tickets if mark_of(ticket) not in marks), b"\n")
    memory.pass_time(40)
    assert status(saver) == "unfinished"
    finish_cut_off_runs(graph)
    assert (ran, status(saver)) == ([], "unfinished")


def test_it_runs_up_to_a_later_pause(memory, finish_cut_off_runs):
    saver, ran = ready(memory), []
    nodes = [(name, lambda state, name=name: ran.append(name)) for name in "abc"]
    kill(memory)
    memory.pass_time(40)
    finish_cut_off_runs(line(Log, *nodes).compile(saver, interrupt_after=["b"]))
    assert (ran, status(saver)) == (["b"], "interrupted")
