"""Calls that wait at the same moment share their requests, and nothing else."""

import asyncio
import functools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from langgraph_tigris import UnavailableError
from langgraph_tigris._api import sharing
from langgraph_tigris._io.requests import List, Put
from tests.support.backends import checked, set_clock, still_clock

N = ("n",)


class Watched:
    """Counts a backend's requests. While `gate` is clear, it holds back the answers to those of one type."""

    def __init__(self, backend, monkeypatch, holds=Put):
        self.kinds, self.gate, self.holding = Counter(), threading.Event(), threading.Semaphore(0)
        self.gate.set()
        bucket = backend.connection.driver.bucket
        perform = bucket.perform

        def watched(request):
            self.kinds[type(request).__name__] += 1
            answer = perform(request)
            if isinstance(request, holds) and not self.gate.is_set():
                self.holding.release()
                assert self.gate.wait(20)
            return answer

        monkeypatch.setattr(bucket, "perform", watched)


def on_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(asyncio.wait_for(test(**fixtures), 30)))


def held(backend):
    return {item.key: item.value["v"] for item in backend.store().search(N, limit=1000)}


def puts(store, values):
    return [asyncio.ensure_future(store.aput(N, str(at), {"v": value})) for at, value in enumerate(values)]


@on_a_loop
async def test_500_calls_at_once_take_a_few_requests(judged, no_hedging):
    store = checked(set_clock(judged.store(), still_clock()))
    async with store.meter() as usage:
        await asyncio.gather(*puts(store, range(500)))
    assert usage.requests == 2
    cold = checked(judged.store())
    async with cold.meter() as usage:
        items = await asyncio.gather(*(cold.aget(N, str(number)) for number in range(500)))
        found = await asyncio.gather(*(cold.asearch(N, filter={"v": number}, limit=1) for number in range(100)))
    assert [item.value["v"] for item in items] == list(range(500))
    assert [item.key for (item,) in found] == list(map(str, range(100)))
    assert usage.requests <= 20


def test_threads_share_too(memory, monkeypatch):
    monkeypatch.setattr(sharing, "_PATIENCE_SECONDS", 20)
    groups, new_group = [], sharing._Group
    monkeypatch.setattr(sharing, "_Group", lambda *args: groups.append(group := new_group(*args)) or group)
    store, watched = checked(memory.store()), Watched(memory, monkeypatch)
    watched.gate.clear()
    with ThreadPoolExecutor(50) as pool:
        calls = [pool.submit(store.put, N, str(number), {"v": number}) for number in range(2)]
        assert watched.holding.acquire(timeout=20)
        calls += [pool.submit(store.put, N, str(number), {"v": number}) for number in range(2, 50)]
        while sum(len(group.calls) for group in groups) < 50:
            pass
        watched.gate.set()
    assert [call.result() for call in calls] == [None] * 50
    assert watched.kinds["Put"] <= 6
    assert held(memory) == {str(number): number for number in range(50)}
    assert store._sharing._gathering == store._sharing._under_way == {}


@on_a_loop
async def test_a_read_does_not_join_one_that_began_before_a_write(memory, monkeypatch):
    store = checked(memory.store())
    watched = Watched(memory, monkeypatch, holds=List)
    watched.gate.clear()
    early = asyncio.ensure_future(store.aget(N, "k"))
    assert await asyncio.to_thread(watched.holding.acquire, timeout=20)
    stalled, watched.gate = watched.gate, threading.Event()
    watched.gate.set()
    await store.aput(N, "k", {"v": 1})
    assert (await store.aget(N, "k")).value == {"v": 1}
    stalled.set()
    assert await early is None


@on_a_loop
async def test_a_bad_call_fails_alone(memory, monkeypatch):
    store, watched = checked(memory.store()), Watched(memory, monkeypatch)
    values = [object() if number == 7 else number for number in range(64)]
    outcomes = await asyncio.gather(*puts(store, values), return_exceptions=True)
    assert [at for at, outcome in enumerate(outcomes) if outcome] == [7]
    assert watched.kinds["Put"] == 6
    assert held(memory) == {str(number): number for number in range(64) if number != 7}


@on_a_loop
async def test_an_outage_fails_each_call_at_once(memory, monkeypatch):
    store, sent = checked(memory.store()), []

    def refuse(request):
        sent.append(request)
        raise UnavailableError("Down.")

    monkeypatch.setattr(memory.connection.driver.bucket, "perform", refuse)
    outcomes = await asyncio.gather(*puts(store, range(20)), return_exceptions=True)
    assert ({type(outcome) for outcome in outcomes}, len(sent)) == ({UnavailableError}, 2)


@pytest.mark.parametrize("cancelled", [0, 3])
@pytest.mark.parametrize("has_left", [False, True])
@on_a_loop
async def test_a_cancelled_put_strands_no_other_and_does_not_undo_its_callers_next(memory, cancelled, has_left):
    embedding, go_on = asyncio.Event(), asyncio.Event()

    async def embed(texts):
        if texts != ["next"]:
            embedding.set()
            await go_on.wait()
        return [[1.0]] * len(texts)

    store = checked(memory.store({"dims": 1, "embed": embed, "fields": ["v"]}))
    calls = puts(store, "abcdef")
    await (embedding.wait() if has_left else asyncio.sleep(0))
    calls[cancelled].cancel()
    await asyncio.wait([calls.pop(cancelled)])
    if not has_left:
        await embedding.wait()
    await store.aput(N, str(cancelled), {"v": "next"})
    go_on.set()
    await asyncio.gather(*calls)
    assert held(memory) == dict(zip("012345", "abcdef", strict=True)) | {str(cancelled): "next"}
    assert store._sharing._gathering == store._sharing._under_way == {}


@on_a_loop
async def test_the_last_of_the_puts_to_a_key_wins_and_each_reader_has_its_own_value(memory):
    store = memory.store()
    await asyncio.gather(*(store.aput(N, "k", {"v": number}) for number in range(20)))
    first, second = await asyncio.gather(store.aget(N, "k"), store.aget(N, "k"))
    assert (first.value, second.value, first.value is second.value) == ({"v": 19}, {"v": 19}, False)


@on_a_loop
async def test_a_meter_counts_its_own_calls(memory):
    store = checked(memory.store())

    async def metered(key):
        async with store.meter() as usage:
            await store.aput(N, key, {})
        return usage.requests_by_kind["PUT"]

    assert await asyncio.gather(*map(metered, "abc")) == [1, 1, 1]
