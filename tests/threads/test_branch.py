"""A new thread from one checkpoint of another."""

import pytest
from langgraph.types import Command

from langgraph_tigris import ConflictError, InvalidArgumentError
from langgraph_tigris._io.requests import Put
from tests.conftest import LIVE, in_the_long_form
from tests.support.backends import counting
from tests.support.graphs import (
    Review,
    counter,
    dump,
    line,
    nested,
    on,
    prose,
    put,
    said,
    script,
    talk,
)


@pytest.mark.parametrize("lasting", [False, True])
def test_a_branch_takes_its_interrupt_and_subgraphs_and_outlives_its_source(judged, lasting):
    saver = judged.saver()
    graph = nested(saver, lasting=lasting)
    for text in "ab":
        graph.invoke({"text": text}, on("source", user_id="ann"))
        graph.invoke(Command(resume=text), on("source"))
    graph.invoke({"text": "c"}, on("source"))
    paused = graph.get_state(on("source"), subgraphs=True)
    config = saver.branch(on("source"), "branch")
    saver.delete_thread("source")

    graph = nested(judged.saver(), lasting=lasting)
    state = graph.get_state(config, subgraphs=True)
    assert (state.values, state.interrupts) == (paused.values, paused.interrupts)
    assert state.tasks[0].state.tasks[0].state.values == paused.tasks[0].state.tasks[0].state.values
    assert len(dump(saver, "branch")) == 3
    assert graph.invoke(Command(resume="yes"), config)["answer"] == "yes"
    assert [thread.thread_id for thread in saver.threads(user_id="ann")] == ["branch"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(("depth", "lasting"), [(0, False), (2, False), (1, True), (2, True)])
@pytest.mark.parametrize("asks_again", [False, True])
@pytest.mark.parametrize("judged", ["memory", *in_the_long_form("minio"), *LIVE], indirect=True)
def test_a_branch_from_an_answered_interrupt_takes_another_answer(judged, depth, lasting, durability, asks_again):
    saver = judged.saver()
    graph, pauses = nested(saver, depth=depth, lasting=lasting), []
    for text in "abc":
        graph.invoke({"text": text}, on("source"), durability=durability)
        pauses.append(graph.get_state(on("source")))
        graph.invoke(Command(resume="yes"), on("source"), durability=durability)
    config = saver.branch(pauses[1].config, "branch")
    saver.delete_thread("source")

    graph = nested(judged.saver(), depth=depth, lasting=lasting)
    state = graph.get_state(config)
    assert (state.values, state.next, state.interrupts) == (pauses[1].values, pauses[1].next, pauses[1].interrupts)
    if asks_again:
        assert [asked.value for asked in graph.invoke(None, config)["__interrupt__"]] == ["ok?"]
    assert graph.invoke(Command(resume="no"), config) == {"text": "b", "draft": prose("b", 80), "answer": "no"}


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_branch_from_before_a_node_runs_that_node(judged, wrapped):
    def graph(answer):
        builder = line(Review, ("model", lambda state: {"answer": answer}))
        return (line(Review, ("inner", builder.compile())) if wrapped else builder).compile(judged.saver())

    graph("old").invoke({"text": "a"}, on("source"))
    before = list(graph("old").get_state_history(on("source")))[1]
    assert graph("new").invoke(None, judged.saver().branch(before.config, "branch"))["answer"] == "new"


def test_a_branch_from_an_interrupt_that_was_passed_over_keeps_its_subgraphs(judged):
    graph = nested(judged.saver())
    graph.invoke({"text": "a"}, on("source"))
    paused = graph.get_state(on("source"), subgraphs=True)
    graph.invoke({"text": "b"}, on("source"))
    state = graph.get_state(judged.saver().branch(paused.config, "branch"), subgraphs=True)
    assert state.tasks[0].state.tasks[0].state.values == paused.tasks[0].state.tasks[0].state.values


def test_a_branch_from_the_past_copies_only_what_it_needs(memory):
    saver = memory.saver()
    talk(saver, on("source"), 60)
    past = list(saver.list(on("source"), limit=31))[-1].config
    saver.branch(past, "branch")
    saver.delete_thread("source")
    assert len(memory.keys()) < 30
    talk(memory.saver(), on("branch"), 1, start=50)
    assert said(memory.saver(), on("branch")) == script(51)


def test_a_branch_of_a_delta_channel(judged):
    saver = judged.saver()
    for _ in range(7):
        counter(saver, 6).invoke({"log": []}, on("source"))
    saver.branch(on("source"), "branch")
    saver.delete_thread("source")
    assert counter(judged.saver(), 6).invoke({"log": []}, on("branch"))["log"] == list(range(8))


def test_bad_branches(memory):
    saver = memory.saver()
    put(saver, on("a"))
    put(saver, on("b"))
    before = memory.keys()
    for config, target in ((on("none"), "c"), (on("a", checkpoint_id="0"), "c"), (on("a", checkpoint_ns="x"), "c")):
        with pytest.raises(InvalidArgumentError):
            saver.branch(config, target)
    with pytest.raises(ConflictError, match="already exists"):
        saver.branch(on("a"), "b")
    assert memory.keys() == before


def test_a_branch_writes_one_index_entry_for_each_user(memory):
    graph = nested(memory.saver(), pause=False, depth=1)
    for user in ["ann"] * 5 + ["bob"] * 5:
        graph.invoke({"text": "a"}, on("source", user_id=user))
    with counting(saver := memory.saver()) as tally:
        saver.branch(on("source"), "branch")
    written = [request.key for request in tally.requests if isinstance(request, Put)]
    assert [sum(part in key for key in written) for part in ("/tags/", "index/user_id/")] == [2, 2]
    saver.delete_thread("source")
    assert saver.verify().ok
    graph.invoke({"text": "a"}, on("branch", user_id="cy"))
    saver.prune(["branch"], grace_seconds=0)
    for user in ("ann", "bob", "cy"):
        assert [thread.thread_id for thread in saver.threads(user_id=user)] == ["branch"]
