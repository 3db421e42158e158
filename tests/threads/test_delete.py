"""Deleting a thread while a graph runs on it."""

import time

import pytest

from langgraph_tigris import ConflictError
from tests.support.backends import set_clock
from tests.support.graphs import (
    Log,
    counter,
    line,
    on,
    prose,
    values,
)


@pytest.mark.parametrize("node_seconds", [0, 3600])
def test_a_thread_deleted_while_a_node_runs_reads_whole_afterwards(judged, node_seconds):
    skew = [0]
    saver = set_clock(judged.saver(), lambda: time.time() + skew[0])

    def node(state):
        if state["log"][-1] == "delete":
            judged.saver().delete_thread("t")
            skew[0] += node_seconds
        return {"log": [prose(len(state["log"]))]}

    graph = line(Log, ("node", node)).compile(saver)
    for text in ("one", "two", "delete"):
        live = graph.invoke({"log": [text]}, on("t", user_id="ann"), durability="sync")
    assert values(judged.saver(), on("t"))["log"] == live["log"]
    assert judged.keys("index/")
    saver.delete_thread("t")
    assert judged.keys() == []


def test_a_thread_deleted_under_a_delta_channel_makes_the_put_raise(judged):
    counter(judged.saver()).invoke({"log": []}, on("t"))
    graph = counter(judged.saver(), during=lambda: judged.saver().delete_thread("t"))
    with pytest.raises(ConflictError, match="DeltaChannel 'log'"):
        graph.invoke({"log": []}, on("t"), durability="sync")
    assert judged.saver().get_tuple(on("t")) is None
