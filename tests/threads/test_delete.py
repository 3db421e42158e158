"""Deleting a thread while a graph runs on it."""

import random
import time

import pytest
from langgraph.graph import END

from langgraph_tigris import ConflictError, DamagedObjectError, UnavailableError
from tests.support.backends import set_clock
from tests.support.graphs import (
    Log,
    counter,
    delta_state,
    line,
    on,
    prose,
    talk,
)


@pytest.mark.parametrize("node_seconds", [0, 3600])
def test_a_thread_deleted_while_a_node_runs_stays_deleted(judged, node_seconds):
    skew = [0]
    saver = set_clock(judged.saver(), lambda: time.time() + skew[0])

    def node(state):
        if state["log"][-1] == "delete":
            judged.saver().delete_thread("t")
            skew[0] += node_seconds
        return {"log": [prose(len(state["log"]))]}

    graph = line(Log, ("node", node)).compile(saver)
    for text in ("one", "two"):
        graph.invoke({"log": [text]}, on("t", user_id="ann"), durability="sync")
    with pytest.raises(ConflictError, match="was deleted while"):
        graph.invoke({"log": ["delete"]}, on("t", user_id="ann"), durability="sync")
    assert (judged.saver().get_tuple(on("t")), judged.remains()) == (None, [])


def test_a_thread_deleted_under_a_delta_channel_makes_the_put_raise(judged):
    counter(judged.saver()).invoke({"log": []}, on("t"))
    graph = counter(judged.saver(), during=lambda: judged.saver().delete_thread("t"))
    with pytest.raises(ConflictError, match="was deleted while"):
        graph.invoke({"log": []}, on("t"), durability="sync")
    assert judged.saver().get_tuple(on("t")) is None


@pytest.mark.parametrize("state", [Log, delta_state()], ids=["plain", "delta"])
@pytest.mark.parametrize("seed", range(6))
def test_a_delete_that_dies_halfway_under_a_looping_graph_leaves_the_thread_absent(memory, state, seed):
    def die_halfway():
        def remove(keys):
            type(bucket).remove(bucket, random.Random(seed).sample(keys, len(keys) // 2))
            raise UnavailableError("died")

        bucket.remove = remove
        with pytest.raises(UnavailableError):
            memory.saver().delete_thread("t")
        del bucket.remove

    def step(state):
        if len(state["log"]) == 8:
            die_halfway()
        return {"log": [prose(len(state["log"]))]}

    bucket, builder = memory.connection.driver.bucket, line(state, ("step", step))
    builder.add_conditional_edges("step", lambda state: "step" if len(state["log"]) < 12 else END)
    with pytest.raises(ConflictError, match="was deleted while"):
        builder.compile(memory.saver()).invoke({"log": []}, on("t"), durability="sync")
    assert (list(memory.saver().list(None)), memory.remains()) == ([], [])
    assert memory.saver().verify().ok


@pytest.mark.parametrize("again", ["talk", "copy"])
def test_a_lost_object_is_still_an_error_in_a_thread_that_was_deleted_before(memory, again):
    saver = memory.saver()
    talk(saver, on("t"), 2)
    saver.copy_thread("t", "backup")
    saver.delete_thread("t")
    talk(saver, on("t"), 2) if again == "talk" else saver.copy_thread("backup", "t")
    memory.delete(*[key for key in memory.keys("threads/t/") if "manifest" in key][1:])
    with pytest.raises(DamagedObjectError, match="is missing"):
        memory.saver().get_tuple(on("t"))
