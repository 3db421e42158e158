"""Pruning. Each test shows both halves: the garbage goes, and the rest loads."""

import os

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import MessagesState
from langgraph.types import Command

from langgraph_tigris import InvalidArgumentError
from tests.conftest import in_the_long_form
from tests.support.backends import DAY, HOUR
from tests.support.graphs import counter, dump, line, nested, on, prose, put, said, script, talk, values


@pytest.mark.slow
@pytest.mark.parametrize("turns", [60, *in_the_long_form(200)])
def test_a_pruned_chat_is_small_once_the_grace_period_is_over(memory, turns):
    saver = memory.saver()
    talk(saver, on("t"), turns)
    before = memory.keys(), memory.size()
    assert saver.prune(["t"], dry_run=True).checkpoints == 3 * turns - 1
    assert memory.keys() == before[0]
    report = saver.prune(["t"])
    assert (report.checkpoints, report.objects, memory.size()) == (3 * turns - 1, 0, before[1])
    assert len(dump(memory.saver(), "t")) == 1
    memory.pass_time(HOUR)
    assert saver.sweep().bytes == before[1] - memory.size()
    assert memory.size() < 2500 * turns
    talk(memory.saver(), on("t"), 1, start=turns)
    assert said(memory.saver(), on("t")) == script(turns + 1)


def test_what_is_left_does_not_grow_with_subgraph_calls_or_runs(make_backend):
    left = []
    for turns in (5, 40):
        backend = make_backend("memory")
        saver = backend.saver()
        for turn in range(turns):
            nested(saver, pause=False).invoke({"text": "a"}, on("t", user_id="ann", run_id=str(turn)))
        saver.prune(["t"])
        backend.pass_time(HOUR)
        saver.prune(["t"])
        assert [thread.checkpoints for thread in saver.threads(user_id="ann")] == [1]
        left.append(len(backend.keys("threads/") + backend.keys("index/")))
        assert len(backend.keys("recent/")) == 2
    assert left[0] == left[1] < 10


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("lasting", [False, True])
def test_a_pending_interrupt_survives_a_prune(judged, lasting, durability):
    saver, drafts = judged.saver(), []
    graph = nested(saver, lasting=lasting)
    for each in ({"text": "a"}, Command(resume="no"), {"text": "b"}):
        graph.invoke(each, on("t"), durability=durability)
    saver.prune(["t"], grace_seconds=0)
    assert len(dump(saver, "t")) == 3
    for _, update in nested(judged.saver(), lasting=lasting).stream(Command(resume="yes"), on("t"), subgraphs=True):
        drafts += [update] * ("draft" in update)
    assert (drafts, values(saver, on("t"))["answer"]) == ([], "yes")
    saver.prune(["t"], grace_seconds=0)
    assert len(dump(saver, "t")) == (3 if lasting else 1)


def test_keeping_the_last_few(memory):
    saver = memory.saver()
    talk(saver, on("t"), 6)
    before = dump(saver, "t")
    saver.prune(["t"], keep_last=4, grace_seconds=0)
    assert dump(memory.saver(), "t") == before[-4:]
    assert saver.get_tuple(on("t", checkpoint_id=before[-5][1])) is None


@pytest.mark.parametrize("snapshot_frequency", [1000, 6])
def test_a_delta_channel_keeps_its_ancestors(judged, snapshot_frequency):
    saver = judged.saver()
    for _ in range(20):
        counter(saver, snapshot_frequency).invoke({"log": []}, on("t"))
    before = len(judged.keys("threads/"))
    saver.prune(["t"], grace_seconds=0)
    saver.prune(["t"], grace_seconds=0)
    cold = judged.saver()
    assert [s.values for s in counter(cold, snapshot_frequency).get_state_history(on("t"))] == [{"log": [*range(20)]}]
    # LangGraph's server walks by id.
    by_id = BaseCheckpointSaver.get_delta_channel_history(cold, config=on("t"), channels=["log"])
    assert by_id == cold.get_delta_channel_history(config=on("t"), channels=["log"])
    assert snapshot_frequency == 1000 or len(judged.keys("threads/")) < before / 4
    assert counter(cold, snapshot_frequency).invoke({"log": []}, on("t"))["log"] == list(range(21))


@pytest.mark.slow
@pytest.mark.parametrize("turns", [60, *in_the_long_form(200)])
def test_storage_follows_a_sliding_window(memory, turns):
    def reply(state):
        dropped = [RemoveMessage(message.id) for message in state["messages"][:-9]]
        return {"messages": [*dropped, ("ai", prose(state["messages"][-1].content))]}

    graph = line(MessagesState, ("reply", reply)).compile(memory.saver())
    for turn in range(turns):
        live = graph.invoke({"messages": [("user", prose(turn, 40))]}, on("t"))
    memory.saver().prune(["t"], grace_seconds=0)
    assert memory.size() < 30_000
    assert said(memory.saver(), on("t")) == [message.content for message in live["messages"]]


def test_a_put_in_flight_may_build_on_a_pruned_checkpoint(memory):
    saver, blob = memory.saver(), os.urandom(300_000)
    parent = put(saver, on("t"), {"text": prose(1), "blob": blob})
    put(memory.saver(), on("t"), {"text": "another branch"})
    memory.pass_time(DAY)
    memory.saver().prune(["t"])
    memory.saver().sweep()
    put(saver, parent, {"text": prose(1) + "!", "blob": blob})
    memory.pass_time(DAY)
    memory.saver().sweep()
    assert values(memory.saver(), on("t")) == {"text": prose(1) + "!", "blob": blob}


@pytest.mark.parametrize("strategy", ["delete", "delete_all"])
def test_the_deleting_strategies(memory, strategy):
    saver = memory.saver()
    nested(saver).invoke({"text": "a"}, on(7, user_id="ann"))
    assert saver.prune([7, "absent"], strategy=strategy).threads == ["7"]
    assert memory.remains() == []


def test_bad_arguments_remove_nothing(memory):
    saver = memory.saver()
    talk(saver, on("t", run_id="r"), 1)
    before = memory.keys()
    for call in (
        lambda: saver.prune("t"),
        lambda: saver.prune(["t"], strategy="latest"),
        lambda: saver.prune(["t"], keep_last=0),
        lambda: saver.prune(["t"], strategy="delete", keep_last=2),
        lambda: saver.prune(["t"], grace_seconds=-1),
        lambda: saver.delete_for_runs("r"),
        lambda: saver.sweep(-1),
        lambda: saver.sweep("7d"),
        lambda: list(saver.threads(team="blue")),
        lambda: saver.erase(None),
        lambda: memory.saver(ttl={"ttl": 5}),
        lambda: memory.saver(ttl={"default_ttl": 0}),
        lambda: memory.saver(ttl={"refresh_on_read": True}),
    ):
        with pytest.raises(InvalidArgumentError):
            call()
    assert memory.keys() == before
