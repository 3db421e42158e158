"""What happens between two requests of one call: another run, a sweep, or more time than a lease."""

import asyncio
import random
import time
from contextvars import Context

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError, UnavailableError
from langgraph_tigris._api import keeper
from langgraph_tigris._format import seqs
from langgraph_tigris._index import spent
from langgraph_tigris._io.requests import Delete, Get, List, Put
from langgraph_tigris._locks.tickets import CLAIM, Ticket, Tickets, mark_of
from langgraph_tigris._runs import ending
from tests.runs.test_endings import frozen, is_free
from tests.runs.test_one_at_a_time import T, durabilities, echo, log_of, pausing, refunding
from tests.support.backends import set_clock
from tests.support.graphs import Log, line, on, put


def stalling(backend, is_the_moment, meanwhile, seconds=40):
    """A saver that stands still after the first wave that has such a request."""
    skew = []
    saver = set_clock(backend.saver(), lambda: time.time() + sum(skew))
    send = saver._driver._wave

    def wave(requests):
        answers = send(requests)
        if not skew and any(map(is_the_moment, requests)):
            skew.append(seconds)
            backend.pass_time(seconds)
            Context().run(meanwhile)
        return answers

    saver._driver._wave = wave
    return saver


def test_a_run_that_stands_still_past_its_wait_still_takes_a_free_thread(memory):
    holder = memory.saver().lock("t")
    Context().run(holder.__enter__)
    saver = stalling(memory, lambda request: isinstance(request, Delete), lambda: holder.__exit__(None, None, None), 90)
    assert line(Log, ("say", lambda state: {"log": ["said"]})).compile(saver).invoke({"log": []}, T) == {
        "log": ["said"]
    }


def test_a_run_on_an_expired_thread_outlives_an_expiry_that_takes_itself_back(memory):
    def take_it_back(state):
        memory.delete(*(key for key in memory.keys() if "!hidden" in key))
        return {"log": ["kept"]}

    echo(memory.saver()).invoke({"log": ["old"]}, T)
    memory.saver().sweep(0)
    graph = line(Log, ("node", take_it_back)).compile(memory.saver())
    graph.invoke({"log": ["new"]}, T, durability="exit")
    assert graph.get_state(T).values == {"log": ["new", "kept"]}


def test_an_update_does_not_build_on_a_checkpoint_that_was_hidden_after_it_read(memory):
    for text in ("first", "second"):
        echo(memory.saver()).invoke({"log": [text]}, on("t", run_id=text))
    latest = (saver := memory.saver()).get_tuple(T)
    memory.saver().delete_for_runs(["second"])
    with pytest.raises(ConflictError, match="Another writer"):
        put(saver, latest.config, latest.checkpoint["channel_values"])
    assert "second" not in log_of(memory.saver())


def test_a_claim_that_has_lapsed_is_left_to_the_sweeps(memory):
    def claims(request):
        return isinstance(request, Put) and request.key.endswith(".next")

    echo(memory.saver()).invoke({"log": ["first"]}, T)
    saver = stalling(memory, claims, lambda: None)
    saver._ctx.leases.linger_seconds = 1.0
    with pytest.raises(UnavailableError, match="longer than its lease"):
        echo(saver).invoke({"log": ["second"]}, T)
    assert [key.rpartition(".")[2] for key in memory.keys("locks/")] == ["next"]


def reads_a_manifest(request):
    return isinstance(request, Get) and "manifest" in request.key


@pytest.mark.parametrize("named", [False, True])
def test_update_state_does_not_drop_a_run_that_added_only_writes(judged, named):
    def ask(name):
        return lambda state: {"log": [interrupt(name)]}

    def answer_one():
        builder.compile(judged.saver()).invoke(Command(resume={asked[0].id: "yes"}), T)

    builder = StateGraph(Log).add_node("a", ask("a")).add_node("b", ask("b")).add_edge(START, "a").add_edge(START, "b")
    asked = builder.compile(judged.saver()).invoke({"log": []}, T)["__interrupt__"]
    config = judged.saver().get_tuple(T).config if named else T
    with pytest.raises(ConflictError, match="Another writer"):
        builder.compile(stalling(judged, reads_a_manifest, answer_one, 0)).update_state(config, {"log": ["edit"]}, "b")
    graph = builder.compile(judged.saver())
    assert graph.get_state(T).values["log"] == ["yes"]
    graph.update_state(config, {"log": ["edit"]}, "b")
    assert "edit" in graph.get_state(T).values["log"]


def test_update_state_that_outlasts_its_lease_is_not_dropped_in_silence(judged):
    def stores_an_index_entry(request):
        return isinstance(request, Put) and "user_id" in request.key

    echo(judged.saver()).invoke({"log": [0]}, T)
    saver = stalling(judged, stores_an_index_entry, lambda: echo(judged.saver()).invoke({"log": [1]}, T))
    with pytest.raises(ConflictError, match="Another writer"):
        echo(saver).update_state(on("t", user_id="ann"), {"log": ["edit"]})
    assert log_of(judged.saver()) == [0, "got 0", 1, "got 1"]


def test_no_node_starts_after_a_first_read_that_outlasted_the_lease(minio):
    def approve(saver):
        return refunding(saver, refunds, lambda: runs.append(1)).invoke(Command(resume="yes"), T)

    def approve_elsewhere():
        approve(minio.saver())
        refunds.clear()

    refunds, runs = [], []
    # So large that it is read after the claim has been won.
    refunding(minio.saver(), refunds).invoke({"text": random.Random(0).randbytes(400_000).hex()}, T)
    saver = stalling(minio, lambda request: isinstance(request, Get) and "values/" in request.key, approve_elsewhere)
    with pytest.raises(ConflictError, match="No node has run"):
        approve(saver)
    assert runs == [1]


def test_a_run_whose_checkpoint_another_has_finished_starts_no_node(judged):
    def stores_the_second_checkpoint(request):
        manifests.extend([request] if isinstance(request, Put) and "manifest" in request.key else [])
        return len(manifests) == 2

    manifests, refunds = [], []
    builder = line(Log, ("refund", lambda state: refunds.append(1) or {"log": ["refunded"]}))
    saver = stalling(judged, stores_the_second_checkpoint, lambda: builder.compile(judged.saver()).invoke(None, T))
    with pytest.raises(ConflictError, match="Another writer"):
        builder.compile(saver).invoke({"log": [0]}, T, durability="sync")
    assert (refunds, log_of(judged.saver())) == ([1], [0, "refunded"])


@pytest.fixture
def impatient(monkeypatch):
    """A stream that no one reads lets its thread go at the keeper's next look, which comes soon."""
    monkeypatch.setattr(ending, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(keeper, "_LONGEST_TICK", 0.02)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("asks", ["once", "twice", "by pauses in a subgraph"])
def test_a_stream_that_is_read_again_does_not_repeat_what_another_run_has_done(judged, impatient, is_async, asks):
    def build():
        if asks.startswith("by pauses"):
            return pausing(judged.saver(), [], 1, lambda: ran.append(1))
        return refunding(judged.saver(), [], lambda: ran.append(1), questions=1 + (asks == "twice"))

    def click_again():
        assert Context().run(is_free, judged, 10)
        Context().run(build().invoke, answer, T)

    def read_slowly():
        for _ in build().stream(answer, T, stream_mode="values"):
            click_again()

    async def aread_slowly():
        async for _ in build().astream(answer, T, stream_mode="values"):
            await asyncio.to_thread(click_again)

    ran, answer = [], None if asks.startswith("by pauses") else Command(resume="yes")
    build().invoke({"text": "a"}, T)
    with pytest.raises(ConflictError, match="Another writer"):
        asyncio.run(aread_slowly()) if is_async else read_slowly()
    assert ran == [1]


@durabilities
def test_a_slow_reader_with_no_rival_gets_every_node_once(judged, impatient, durability):
    async def read_slowly():
        async for _ in graph.astream({"log": []}, T, stream_mode="values", durability=durability):
            assert await asyncio.to_thread(Context().run, is_free, judged, 10)

    builder = line(Log, ("a", lambda state: {"log": ["a"]}), ("c", lambda state: {"log": ["c"]}))
    graph = builder.add_node("b", lambda state: {"log": ["b"]}).add_edge(START, "b").compile(judged.saver())
    asyncio.run(read_slowly())
    assert log_of(judged.saver()) == ["a", "b", "c"]


def test_a_stream_does_not_repeat_what_its_reader_has_done(memory):
    graph = refunding(saver := memory.saver(), [], lambda: ran.append(1))
    graph.invoke({"text": "a"}, T)
    ran, stream = [], graph.stream(Command(resume="yes"), T, stream_mode="values")
    next(stream)
    refunding(saver, [], lambda: ran.append(1)).invoke(Command(resume="yes"), T)
    with pytest.raises(ConflictError, match="Another writer"):
        list(stream)
    assert ran == [1]


def test_a_sweep_leaves_what_shows_that_a_frozen_run_has_ended(minio):
    echo(frozen(minio.saver())).invoke({"log": [0]}, T)
    echo(saver := minio.saver()).invoke({"log": [1]}, T)
    saver._driver.settle()
    minio.pass_time(10)
    minio.saver().sweep()
    assert is_free(minio)


def test_a_sweep_lets_a_released_claim_linger(minio):
    def at_the_release(request):
        answer = type(bucket).perform(bucket, request)
        return answer._replace(now=released.modified) if isinstance(request, List) else answer

    echo(saver := minio.saver()).invoke({"log": [0]}, T)
    saver._driver.settle()
    (claim,) = minio.keys("locks/")
    minio.write(claim, b"released")
    (released,), bucket = minio.objects("locks/"), saver._driver.bucket
    bucket.perform = at_the_release
    saver.sweep()
    assert minio.keys("locks/") == [claim]
    minio.pass_time(10)
    saver.sweep()
    assert minio.keys("locks/") == []


def test_a_claim_that_stays_as_evidence_keeps_its_own_evidence():
    """Three runs in a row have frozen on return, and only the first one's ticket has yet to linger."""
    claims, seq = [], seqs.make(1)
    for number in range(2, 5):
        claims.append(Ticket(0, key := f"locks/t/{seq}.next", seq, CLAIM, 22))
        seq = seqs.marked(seqs.make(number), mark_of(key))
    found = Tickets(claims, 0)
    assert spent._without_evidence(found, claims[1:]) == []
    assert spent._without_evidence(found, claims) == [claim.key for claim in claims]
