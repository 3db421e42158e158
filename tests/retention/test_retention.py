"""Pruning, deleting runs and sweeping. Each test shows both halves: the garbage goes, and the rest loads."""

import os
import threading
from datetime import timedelta

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import MessagesState
from langgraph.types import Command

from langgraph_tigris import InvalidArgumentError, TigrisSaver
from langgraph_tigris._format.keys import Tag
from tests.support.backends import counting
from tests.support.graphs import counter, dump, line, nested, on, prose, put, said, script, talk, values

HOUR, DAY = 3700, 86400


def test_a_pruned_chat_is_small_once_the_grace_period_is_over(judged):
    saver = judged.saver()
    talk(saver, on("t"), 200)
    before = judged.keys(), judged.size()
    assert saver.prune(["t"], dry_run=True).checkpoints == 599
    assert judged.keys() == before[0]
    report = saver.prune(["t"])
    assert (report.checkpoints, report.objects, judged.size()) == (599, 0, before[1])
    assert len(dump(judged.saver(), "t")) == 1
    judged.pass_time(HOUR)
    assert saver.sweep().bytes == before[1] - judged.size()
    assert judged.size() < 500_000
    talk(judged.saver(), on("t"), 1, start=200)
    assert said(judged.saver(), on("t")) == script(201)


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
        left.append(len(backend.keys()))
    assert left[0] == left[1] < 10


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("lasting", [False, True])
def test_a_pending_interrupt_survives_a_prune(backend, lasting, durability):
    saver, drafts = backend.saver(), []
    graph = nested(saver, lasting=lasting)
    for each in ({"text": "a"}, Command(resume="no"), {"text": "b"}):
        graph.invoke(each, on("t"), durability=durability)
    saver.prune(["t"], grace_seconds=0)
    assert len(dump(saver, "t")) == 3
    for _, update in nested(backend.saver(), lasting=lasting).stream(Command(resume="yes"), on("t"), subgraphs=True):
        drafts += [update] * ("draft" in update)
    assert (drafts, values(saver, on("t"))["answer"]) == ([], "yes")
    saver.prune(["t"], grace_seconds=0)
    assert len(dump(saver, "t")) == (3 if lasting else 1)


def test_keeping_the_last_few(backend):
    saver = backend.saver()
    talk(saver, on("t"), 6)
    before = dump(saver, "t")
    saver.prune(["t"], keep_last=4, grace_seconds=0)
    assert dump(backend.saver(), "t") == before[-4:]
    assert saver.get_tuple(on("t", checkpoint_id=before[-5][1])) is None


@pytest.mark.parametrize("snapshot_frequency", [1000, 6])
def test_a_delta_channel_keeps_its_ancestors(backend, snapshot_frequency):
    saver = backend.saver()
    for _ in range(20):
        counter(saver, snapshot_frequency).invoke({"log": []}, on("t"))
    before = len(backend.keys())
    saver.prune(["t"], grace_seconds=0)
    saver.prune(["t"], grace_seconds=0)
    cold = backend.saver()
    assert [s.values for s in counter(cold, snapshot_frequency).get_state_history(on("t"))] == [{"log": [*range(20)]}]
    # LangGraph's server walks by id.
    by_id = BaseCheckpointSaver.get_delta_channel_history(cold, config=on("t"), channels=["log"])
    assert by_id == cold.get_delta_channel_history(config=on("t"), channels=["log"])
    assert snapshot_frequency == 1000 or len(backend.keys()) < before / 4
    assert counter(cold, snapshot_frequency).invoke({"log": []}, on("t"))["log"] == list(range(21))


def test_storage_follows_a_sliding_window(judged):
    def reply(state):
        dropped = [RemoveMessage(message.id) for message in state["messages"][:-9]]
        return {"messages": [*dropped, ("ai", prose(state["messages"][-1].content))]}

    graph = line(MessagesState, ("reply", reply)).compile(judged.saver())
    for turn in range(200):
        live = graph.invoke({"messages": [("user", prose(turn, 40))]}, on("t"))
    judged.saver().prune(["t"], grace_seconds=0)
    assert judged.size() < 30_000
    assert said(judged.saver(), on("t")) == [message.content for message in live["messages"]]


def test_a_put_in_flight_may_build_on_a_pruned_checkpoint(backend):
    saver, blob = backend.saver(), os.urandom(300_000)
    parent = put(saver, on("t"), {"text": prose(1), "blob": blob})
    put(backend.saver(), on("t"), {"text": "another branch"})
    backend.pass_time(DAY)
    backend.saver().prune(["t"])
    backend.saver().sweep()
    put(saver, parent, {"text": prose(1) + "!", "blob": blob})
    backend.pass_time(DAY)
    backend.saver().sweep()
    assert values(backend.saver(), on("t")) == {"text": prose(1) + "!", "blob": blob}


@pytest.mark.parametrize("strategy", ["delete", "delete_all"])
def test_the_deleting_strategies(backend, strategy):
    saver = backend.saver()
    nested(saver).invoke({"text": "a"}, on(7, user_id="ann"))
    assert saver.prune([7, "absent"], strategy=strategy).threads == ["7"]
    assert backend.keys() == []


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


def test_deleting_runs_in_the_middle_and_at_the_end(backend):
    saver = backend.saver()
    for turn in range(4):
        talk(saver, on("t", run_id=f"run-{turn}"), 1, start=turn)
    saver.delete_for_runs(["run-1", "run-3"], grace_seconds=0)
    cold = backend.saver()
    assert {found.metadata["run_id"] for found in cold.list(on("t"))} == {"run-0", "run-2"}
    assert len(backend.keys("index/")) == 2
    talk(cold, on("t"), 1, start=3)
    assert said(backend.saver(), on("t")) == script(4)
    saver.delete_for_runs(["run-0", "run-2"], grace_seconds=0)
    assert said(backend.saver(), on("t")) == script(4)


def test_deleting_a_run_keeps_what_a_delta_channel_needs(backend):
    saver = backend.saver()
    for turn in range(3):
        counter(saver).invoke({"log": []}, on("t", run_id=f"run-{turn}"))
    saver.delete_for_runs(["run-1"], grace_seconds=0)
    assert counter(backend.saver()).get_state(on("t")).values == {"log": [0, 1, 2]}


def test_deleting_a_run_keeps_what_a_pending_interrupt_needs(backend):
    saver = backend.saver()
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


def test_threads_and_their_activity(backend):
    saver = backend.saver(index_fields=["team"])
    put(saver, on("old", user_id=7, team="blue"))
    put(saver, on("busy", user_id="7", team="red"))
    saver.put_writes(on("only writes", checkpoint_id="1"), [("x", 1)], "task")
    backend.pass_time(DAY)
    put(saver, on("busy", checkpoint_ns="sub:1"))
    busy, old = saver.threads()
    assert (busy.thread_id, busy.checkpoints, old.thread_id) == ("busy", 2, "old")
    assert busy.last_activity - old.last_activity >= timedelta(hours=23)
    assert list(saver.threads(user_id=7)) == [busy, old]
    assert list(saver.threads(user_id=7, team="blue")) == [old]


def test_a_sweep_takes_whole_idle_threads_and_nothing_from_live_ones(backend):
    saver = backend.saver()
    nested(saver).invoke({"text": "a"}, on("idle", user_id="ann"))
    config = put(saver, on("live"), {"a": prose(1), "b": 0})
    put(saver, on("sub"))
    backend.pass_time(8 * DAY)
    put(saver, config, {"a": prose(1), "b": 1})
    put(saver, on("sub", checkpoint_ns="call:1"))
    idle, before = saver.get_tuple(on("idle")).config, backend.keys()

    assert saver.sweep(timedelta(days=7), dry_run=True).threads == ["idle"]
    assert backend.keys() == before
    assert saver.sweep(timedelta(days=7)).threads == ["idle"]
    assert (saver.get_tuple(on("idle")), saver.get_tuple(idle), dump(saver, "idle")) == (None, None, [])
    backend.pass_time(HOUR)
    saver.sweep(timedelta(days=7))
    assert backend.keys() == [key for key in before if "idle" not in key]
    assert values(backend.saver(), on("live")) == {"a": prose(1), "b": 1}


def test_an_expired_thread_id_starts_afresh(memory):
    saver = memory.saver()
    talk(saver, on("t", user_id="ann"), 3)
    memory.pass_time(DAY)
    saver.sweep(HOUR)
    talk(saver, on("t", user_id="bob"), 1)
    memory.pass_time(HOUR)
    saver.sweep()
    assert (said(memory.saver(), on("t")), list(saver.threads(user_id="ann"))) == (script(1), [])
    assert len(memory.keys()) == 7


def test_a_sweep_frees_what_crashes_left_once_it_is_old(backend):
    saver = backend.saver()
    put(saver, on("t"), {"x": 1}, "1")
    before, layout = backend.keys(), saver._ctx.keys
    saver.put_writes(on("t", checkpoint_id="2"), [("x", 2)], "task")
    for key in (
        f"{layout.thread('t')}values/{'0' * 22}",
        f"{layout.thread('t')}root/.tmp-1",
        layout.entry("gone", Tag.of("user_id", "ann", "0" * 22)),
        f"{layout.prefix}forked/exp.0123abcd/!started",
    ):
        backend.write(key, b"")
    assert saver.sweep().objects == 0
    backend.pass_time(HOUR)
    assert [problem.kind for problem in saver.verify().problems] == ["orphaned"] * 3
    assert saver.sweep().objects == 5
    assert backend.keys() == before


def test_the_background_sweeper(memory, monkeypatch):
    put(memory.saver(), on("idle"))
    memory.pass_time(DAY)
    put(memory.saver(), on("live"))
    swept, real = threading.Event(), TigrisSaver._sweep_ttl

    def sweep_ttl(self):
        yield from real(self)
        swept.set()

    monkeypatch.setattr(TigrisSaver, "_sweep_ttl", sweep_ttl)
    with memory.saver(ttl={"default_ttl": 60, "sweep_interval_minutes": 1}) as saver:
        running = saver.start_ttl_sweeper()
        assert swept.wait(60)
        assert [thread.thread_id for thread in saver.threads()] == ["live"]
    assert running.done()
    assert saver.stop_ttl_sweeper()
