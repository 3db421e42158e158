"""A dead pod's checkpoint lands after the next run has paused, with a higher id. No one takes it for the latest."""

import time
from itertools import count
from unittest import mock

import pytest
from langgraph.types import Command, interrupt

from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._conversations import window
from langgraph_tigris._format import seqs
from langgraph_tigris._locks.tickets import mark_of
from tests.fixtures.make_frozen_v2 import landing_late
from tests.support.graphs import Log, line, on, put, values
from tests.threads.test_status import status

# Above any id that LangGraph makes today.
LATE = "2" + 35 * "0"


def graph(saver):
    return line(Log, ("ask", lambda state: {"log": [interrupt("Refund?")]})).compile(saver)


@pytest.fixture
def saver(memory):
    dead = memory.saver()
    bucket = dead._connection.driver.bucket
    with mock.patch.object(bucket, "clock", return_value=time.time() - 120):
        line(Log, ("ask", lambda state: {})).compile(dead).invoke({"log": ["first"]}, on("t"))
        put(dead, dead.get_tuple(on("t")).config, {"log": ["late"]}, LATE)
    with landing_late(bucket, "threads/", "manifest"):
        graph(memory.saver()).invoke({"log": ["second"]}, on("t"))
    assert highest_listed(dead) == LATE
    return memory.saver()


def highest_listed(saver):
    return saver._run(list_thread(saver._ctx, "t")).latest.checkpoint_id


def latest_id(saver):
    return saver.get_tuple(on("t")).checkpoint["id"]


def test_the_state(saver):
    assert values(saver, on("t"))["log"] == ["first", "second"]


@pytest.mark.parametrize("limit", [None, 1, 2])
@pytest.mark.parametrize("config", [on("t"), on("t", checkpoint_ns=""), None])
def test_a_history(saver, config, limit):
    listed = [each.checkpoint["id"] for each in saver.list(config, limit=limit)]
    assert (listed[0], len(listed)) == (latest_id(saver), limit or 5)


def test_a_summary_and_the_inbox_even_after_a_sweep(saver):
    for _ in range(2):
        for summary in (saver.get_thread("t"), *saver.search_threads(), saver.search_threads(status="interrupted")[0]):
            assert (summary.status, [each.value for each in summary.interrupts]) == ("interrupted", ["Refund?"])
            assert summary.config["configurable"]["checkpoint_id"] == latest_id(saver)
        assert saver.search_threads(status="idle") == []
        assert saver.verify().problems == []
        saver.sweep(grace_seconds=0)


def test_a_ticket_that_the_true_latest_has_released(saver, memory):
    manifest = saver._run(list_thread(saver._ctx, "t")).top.checkpoints[1].manifest
    tickets = (f"locks/t/{seqs.make(0, number)}.run" for number in count())
    memory.write(next(each for each in tickets if mark_of(each) == seqs.mark(manifest.seq)), b"\n")
    assert status(saver) == "interrupted"


def test_the_turns_and_the_viewers_window(saver):
    for turns in (list(saver.turns("t")), saver._run(window.newest(saver._ctx, "t")).turns):
        assert [turn.after["configurable"]["checkpoint_id"] for turn in turns][1:] == [latest_id(saver)]


def test_an_expiry_spares_the_question(saver):
    assert saver.sweep(older_than=0, spare_interrupted=True).spared == 1
    assert latest_id(saver) != LATE


@pytest.mark.parametrize("names_the_checkpoint", [False, True])
def test_the_answer_is_kept(saver, names_the_checkpoint):
    config = saver.get_tuple(on("t")).config if names_the_checkpoint else on("t")
    graph(saver).invoke(Command(resume="yes"), config)
    assert values(saver, on("t"))["log"] == ["first", "second", "yes"]
    assert highest_listed(saver) != LATE
