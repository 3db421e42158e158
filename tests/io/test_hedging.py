"""A late request is sent again. The first copy is held until the test lets it go, so no test depends on a time."""

import asyncio
import threading
from collections import Counter
from dataclasses import replace

import pytest

from langgraph_tigris import TigrisSaver, UnavailableError
from langgraph_tigris._buckets.memory import MemoryBucket
from langgraph_tigris._io import hedging
from langgraph_tigris._io.driver import Driver, Workers
from langgraph_tigris._io.requests import Copy, Delete, Get, Head, List, Put, Settle
from tests.support.backends import set_clock, still_clock
from tests.support.graphs import chat, on, put, said, script, talk
from tests.support.relay import Relay


class Holding(MemoryBucket):
    """Holds the next request that `wanted` picks."""

    is_remote = True

    def __init__(self):
        super().__init__()
        self.wanted, self.held, self.sent, self.fails = lambda request: False, None, Counter(), False
        self.release = threading.Event()

    def perform(self, request):
        with self.lock:
            self.sent[type(request).__name__] += 1
            # A ticket is not sent twice, since a late copy would take the thread again.
            is_a_ticket = getattr(request, "key", "").startswith("locks/")
            if holds := self.held is None and not is_a_ticket and self.wanted(request):
                self.held = request
        if holds:
            assert self.release.wait(60)
        elif request is self.held and self.fails:
            self.release.set()
            raise UnavailableError("The second copy failed.")
        return super().perform(request)


def warm_up(saver, turns):
    """On a busy machine, other slow requests would use up the second copies before the held one needs its own."""
    hedger = saver._driver.workers.hedger
    hedger.spend = lambda: False
    talk(saver, on("warm"), turns)
    hedger.spend = lambda: True


@pytest.fixture
def bucket():
    yield (bucket := Holding())
    bucket.release.set()


@pytest.fixture
def saver(bucket):
    """One that has learned how long requests take."""
    saver = set_clock(TigrisSaver("memory://unused", cache_bytes=0), still_clock())
    saver._connection = replace(saver._connection, driver=Driver(bucket, Workers(8)))
    warm_up(saver, 6)
    return saver


@pytest.fixture(params=["sync", "async"])
def turn(request, saver):
    """Takes a turn, and calls `then` while the event loop, if there is one, still runs."""

    def turn(thread_id, then=lambda: None):
        async def main():
            await chat(saver).ainvoke({"messages": [("user", "hi")]}, on(thread_id))
            await asyncio.to_thread(then)

        if request.param == "async":
            return asyncio.run(main())
        chat(saver).invoke({"messages": [("user", "hi")]}, on(thread_id))
        return then()

    return turn


@pytest.mark.parametrize("kind", [Get, Head, List, Put])
def test_a_turn_ends_while_one_of_its_requests_is_held(bucket, saver, turn, kind):
    bucket.wanted = lambda request: isinstance(request, kind)
    turn("warm")
    assert isinstance(bucket.held, kind)
    bucket.release.set()
    assert said(saver, on("warm"))[:13] == [*script(6), "hi"]
    assert len(list(saver.list(on("warm")))) == 21


def test_the_first_copy_counts_when_the_second_fails(bucket, saver, turn):
    bucket.wanted, bucket.fails = lambda request: isinstance(request, Put), True
    turn("t")
    assert (bucket.release.is_set(), len(said(saver, on("t")))) == (True, 2)


def test_a_late_copy_does_not_bring_back_a_thread_that_another_process_deleted(bucket, saver, turn):
    def delete_and_release():
        other = TigrisSaver("memory://unused")
        other._connection = replace(other._connection, driver=Driver(bucket, Workers(8)))
        other.delete_thread("t")
        bucket.release.set()
        # A delete waits for its own process's late copies.
        saver.delete_thread("another")

    bucket.wanted = lambda request: isinstance(request, Put) and "manifest" in request.key
    turn("t", delete_and_release)
    assert ["!fence" in meta.key for meta in bucket.scan("threads/t/", "")] == [True]


def test_a_delete_waits_for_the_late_copies_of_its_own_process(bucket, saver):
    bucket.wanted = lambda request: isinstance(request, Put)
    put(saver, on("t"), {"x": 1})
    deleting = threading.Thread(target=saver.delete_thread, args=("t",))
    deleting.start()
    deleting.join(0.1)
    assert deleting.is_alive()
    bucket.release.set()
    deleting.join()
    assert ["!fence" in meta.key for meta in bucket.scan("threads/t/", "")] == [True]


def test_what_is_never_sent_twice():
    large = bytes(hedging.SMALL_BYTES + 1)
    requests = [Put("marker"), Put("k", b"mutable"), Put("k", b"claim", if_absent=True, immutable=True)]
    requests += [Put("k", large, immutable=True), Get("k", size=len(large)), Copy("a", "b"), Delete(["k"])]
    assert [hedging.kind_of(request) for request in requests] == [None] * 7


def test_a_server_that_is_slow_for_everyone_gets_few_extra_requests():
    hedger, repeated = hedging.Hedger(), 0
    for _ in range(1000):
        with hedger.timing(hedging.Flight(Head("k"), "head")):
            repeated += hedger.spend()
    assert 50 <= repeated <= 55


def test_a_held_put_on_a_real_server(minio):
    release, held = threading.Event(), []

    def hold(request):
        if "/threads/t/" in request.path and request.command == "PUT" and not held:
            held.append(request.path)
            assert release.wait(60)

    with Relay(minio.options["endpoint_url"], hold) as relay:
        saver = minio.saver(endpoint_url=relay.url)
        warm_up(saver, 2)
        talk(saver, on("t"), 1)
        before = minio.objects("threads/t/")
        release.set()
        saver.delete_thread("another")
    assert [headers["If-None-Match"] for method, path, headers in relay.seen if (method, path) == ("PUT", held[0])] == [
        "*"
    ] * 2
    assert (minio.objects("threads/t/"), said(minio.saver(), on("t"))) == (before, script(1))


@pytest.mark.parametrize("is_async", [False, True])
def test_the_loser_is_not_retried(minio, is_async):
    release, copies = threading.Event(), []

    def fail_the_first_late(request):
        if request.path.endswith("/late"):
            copies.append(request.path)
            if len(copies) == 1:
                assert release.wait(60)
                return "503"
        return None

    def race():
        for number in range(6):
            yield [Put(f"warm-{number}", b"x", immutable=True)]
        (etag,) = yield [Put("late", b"x", immutable=True)]
        release.set()
        yield [Settle()]
        return etag

    async def main(saver):
        async with saver:
            return await saver._driver.arun(race())

    with Relay(minio.options["endpoint_url"], fail_the_first_late) as relay:
        saver = minio.saver(endpoint_url=relay.url)
        assert asyncio.run(main(saver)) if is_async else saver._driver.run(race())
    assert len(copies) == 2
