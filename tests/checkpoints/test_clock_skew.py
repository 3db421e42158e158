"""A run that is resumed on a host whose clock is behind."""

import time
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import id as ids
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError
from tests.support.graphs import Log, line, on, said, script, talk


@pytest.fixture
def become(monkeypatch):
    """Makes LangGraph give ids as a new process would, on a host whose clock is that many seconds ahead."""

    def become(seconds):
        monkeypatch.setattr(ids, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + seconds * 10**9))
        monkeypatch.setattr(ids, "_last_v6_timestamp", None)

    return become


def refunds(saver, paid, lasting=None):
    builder = line(Log, ("ask", lambda _: {"log": [interrupt("ok?")]}), ("pay", lambda _: paid.append(1)))
    return (builder if lasting is None else line(Log, ("inner", builder.compile(lasting or None)))).compile(saver)


@pytest.mark.parametrize("lasting", [None, False, True])
@pytest.mark.parametrize("seconds", [3, 200])
def test_seconds_of_skew_are_absorbed(judged, become, seconds, lasting):
    paid = []
    become(seconds)
    refunds(judged.saver(), paid, lasting).invoke({"log": []}, on("t"))
    become(0)
    refunds(judged.saver(), paid, lasting).invoke(Command(resume="yes"), on("t"))
    state = refunds(judged.saver(), paid, lasting).get_state(on("t"))
    assert (state.values, state.next, paid) == ({"log": ["yes"]}, (), [1])


def test_a_larger_skew_is_refused_before_any_node_runs(memory, become):
    paid = []
    become(3600)
    refunds(memory.saver(), paid).invoke({"log": []}, on("t"))
    become(0)
    graph, before = refunds(memory.saver(), paid), memory.keys()
    with pytest.raises(ConflictError, match=r"clock is 3,[56]\d\d seconds ahead"):
        graph.invoke(Command(resume="yes"), on("t"))
    assert (graph.get_state(on("t")).next, paid, memory.keys()) == (("ask",), [], before)
    with pytest.raises(ConflictError, match="clock"):
        graph.update_state(on("t"), {"log": ["edit"]})


def test_turns_alternate_between_hosts(memory, become):
    for turn in range(4):
        become(60 * (turn % 2))
        talk(memory.saver(), on("t"), 1, start=turn)
    assert said(memory.saver(), on("t")) == script(4)
