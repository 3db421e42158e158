"""A pod of release 0.2 runs beside this code for a few minutes of a deploy, and no turn may be lost.

The functions that take `place` run in either pod, each time on that pod's release.
"""

import functools
import random
from contextlib import ExitStack
from unittest import mock

import pytest
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError, ThreadBusyError, TigrisSaver
from tests.support.graphs import chat, counter, line, on, said, script, talk
from tests.upgrade.releases import pod_of

pytestmark = pytest.mark.slow
ANN = on("t", user_id="ann")
HELD = ExitStack()
# Too large for a manifest.
FILE = random.Random(1).randbytes(300_000).hex()


@pytest.fixture(scope="module")
def old_pod():
    with pod_of("0.2") as pod:
        yield pod


@pytest.fixture
def place(minio):
    return minio.url, minio.options["endpoint_url"]


@functools.cache
def saver_at(place):
    return TigrisSaver(place[0], endpoint_url=place[1])


def turn(place, number):
    talk(saver_at(place), ANN, 1, start=number)
    return said(saver_at(place), ANN)


def locked_turn(place, number, wait_seconds=0, lease_seconds=30):
    with saver_at(place).lock("t", wait_seconds, lease_seconds=lease_seconds):
        return turn(place, number)


def take_the_lock(place):
    HELD.enter_context(saver_at(place).lock("t"))


def let_go():
    HELD.close()


def refund(place, given):
    def ask(state):
        return {"messages": [("ai", interrupt("Refund?"))]}

    state = line(MessagesState, ("ask", ask)).compile(saver_at(place)).invoke(given, ANN)
    return [message.content for message in state["messages"]]


def count(place):
    return counter(saver_at(place)).invoke({"log": []}, ANN)["log"]


def test_the_two_take_turns_on_a_thread(old_pod, place, minio):
    saver = saver_at(place)
    for number in (0, 2, 4):
        assert old_pod(turn, place, number) == script(number + 1)
        # The preview that the turn before left in its metadata is not taken for this turn's.
        assert script(number + 1)[-1].startswith(saver.get_thread("t").last_message[:-1])
        saver.update_thread("t", {"title": "Refund", f"seen-{number}": True})
        assert turn(place, number + 1) == script(number + 2)

    (row,) = minio.saver().search_threads({"user_id": "ann"})
    assert (row.thread_id, row.status) == ("t", "idle")
    assert row.metadata.items() >= {"title": "Refund", "seen-0": True, "seen-2": True, "seen-4": True}.items()
    history = list(saver.list(on("t")))
    assert row.created_at.isoformat() == history[-1].checkpoint["ts"]
    assert [each for each in history if "__thread" in each.metadata] == []
    assert [each.current for each in saver.turns("t")] == [True] * 6
    assert minio.saver().verify().problems == []


def test_each_waits_for_the_others_lock(old_pod, place, minio):
    old_pod(take_the_lock, place)
    with pytest.raises(ThreadBusyError):
        talk(minio.saver(wait_seconds=0), ANN, 1)
    old_pod(let_go)
    with saver_at(place).lock("t"), pytest.raises(ThreadBusyError):
        old_pod(locked_turn, place, 0)

    assert old_pod(locked_turn, place, 0) == script(1)
    # A pause must not cost us so short a lease.
    with mock.patch("langgraph_tigris._io.leases.Lease.now", return_value=(0, 0)):
        assert locked_turn(place, 1, lease_seconds=1) == script(2)
    # Our released ticket lingers, and release 0.2 takes it for held until its lease is over.
    assert old_pod(locked_turn, place, 2, 10) == script(3)


def test_a_run_fails_aloud_if_the_old_pod_ignores_its_lease(old_pod, place):
    def overtaken(state):
        old_pod(turn, place, 1)
        return {"messages": [("ai", "too late")]}

    turn(place, 0)
    graph = line(MessagesState, ("reply", overtaken)).compile(saver_at(place))
    with pytest.raises(ConflictError):
        graph.invoke({"messages": [("user", "first")]}, ANN, durability="sync")
    for messages in (said(saver_at(place), ANN), old_pod(turn, place, 2)[:-2]):
        assert messages[:-1] == [*script(1), "first", script(2)[2]]


def deleted(saver):
    talk(saver, ANN, 1)
    saver.delete_thread("t")


def copied(saver):
    chat(saver).update_state(on("source"), {"messages": []}, as_node="reply")
    saver.copy_thread("source", "t")


@pytest.mark.parametrize("fence", [deleted, copied])
def test_what_the_old_pod_writes_behind_a_new_fence_counts(old_pod, place, minio, fence):
    fence(saver := saver_at(place))
    assert old_pod(refund, place, {"messages": [("user", FILE)]}) == [FILE]
    saver.sweep(grace_seconds=0)
    (row,) = minio.saver().search_threads({"user_id": "ann"}, status="interrupted")
    assert refund(place, Command(resume={row.interrupts[0].id: "Yes"})) == [FILE, "Yes"]
    assert said(minio.saver(), ANN) == [FILE, "Yes"]
    assert saver.erase("ann").threads == ["t"]


def test_a_delta_channel_behind_a_new_fence_keeps_the_old_pods_writes(old_pod, place):
    deleted(saver_at(place))
    assert [old_pod(count, place), count(place), old_pod(count, place), count(place)][-1] == [0, 1, 2, 3]
