"""A restore stops a run, and a promotion gives way to it."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import Context

import pytest
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError
from langgraph_tigris._threads import draft, fencing
from tests.runs.test_one_at_a_time import T, durabilities, echo, log_of
from tests.support.graphs import Log, line


@pytest.mark.parametrize("thread_ids", [None, ["t"]])
@pytest.mark.parametrize("is_new", [False, True])
def test_a_restore_stops_a_run_that_has_stored_nothing(judged, thread_ids, is_new):
    def ask(state):
        if not is_new:
            interrupt("ok?")
        judged.saver().restore("before", thread_ids=thread_ids)

    graph = line(Log, ("ask", ask)).compile(saver := judged.saver())
    given = {"log": []}
    if not is_new:
        given = Command(resume={graph.invoke(given, T)["__interrupt__"][0].id: "yes"})
    saver.snapshot("before")
    before = graph.get_state(T)
    with pytest.raises(ConflictError, match="was restored while"):
        graph.invoke(given, T, durability="exit")
    assert graph.get_state(T) == before


def forked(backend):
    echo(saver := backend.saver()).invoke({"log": [0]}, T)
    echo(saver.fork("exp", mode="copy")).invoke({"log": ["fork"]}, T)
    return saver


def test_a_promotion_refuses_a_busy_thread(judged):
    def promote():
        assert "holds it" in judged.saver().promote("exp", dry_run=True).refused["t"]
        with pytest.raises(ConflictError, match="busy"):
            judged.saver().promote("exp")

    echo(saver := forked(judged), promote).invoke({"log": [1]}, T, durability="exit")
    assert log_of(saver)[::2] == [0, 1]


def test_a_promotion_gives_way_to_a_holder_that_comes_while_it_copies(memory, monkeypatch):
    saver, lock, check = forked(memory), memory.saver().lock("t"), draft.Draft.check
    monkeypatch.setattr(draft.Draft, "check", lambda self: lock.__enter__() and check(self))
    with pytest.raises(ConflictError, match="busy"):
        saver.promote("exp")
    lock.__exit__()
    assert (log_of(saver)[::2], saver.verify().problems) == ([0], [])


def test_a_promotion_inside_the_callers_own_lock(judged):
    with (saver := forked(judged)).lock("t"):
        assert saver.promote("exp").threads.changed == ["t"]
    assert log_of(saver)[::2] == [0, "fork"]


@durabilities
@pytest.mark.parametrize("action", ["promote", "restore"])
def test_a_turn_in_the_last_round_trip_is_kept_or_raises(judged, monkeypatch, durability, action):
    def put_up_late(*args):
        turn = pool.submit(Context().run, echo(judged.saver()).invoke, {"log": ["late"]}, T, durability=durability)
        # Time enough for a turn that does not wait for the commit to end before it.
        wait([turn], 0.25)
        turns.append(turn)
        return put_up(*args)

    saver, turns, put_up = forked(judged), [], fencing.put_up
    if action == "restore":
        saver.snapshot("before")
        echo(saver).invoke({"log": [1]}, T)
    monkeypatch.setattr(fencing, "put_up", put_up_late)
    with ThreadPoolExecutor(1) as pool:
        saver.promote("exp") if action == "promote" else saver.restore("before")
    expected = [0, "fork"] if action == "promote" else [0]
    with suppress(ConflictError):
        turns[0].result()
        expected.append("late")
    assert log_of(judged.saver())[::2] == expected
