"""`with` blocks that nest or overlap, and copies of savers, stores and caches."""

import asyncio
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import ClientSession

from langgraph_tigris import TigrisCache, TigrisSaver, TigrisStore
from langgraph_tigris._io.requests import HeadBucket, List
from langgraph_tigris._io.waves import gather, one
from langgraph_tigris.aio import AsyncTigrisSaver, AsyncTigrisStore
from tests.support.graphs import chat, encrypted, on, said, script, talk
from tests.support.relay import Relay

TTL = {"default_ttl": 60, "sweep_interval_minutes": 60}


@pytest.mark.parametrize("cls", [TigrisSaver, TigrisStore])
def test_the_last_block_to_leave_stops_the_sweeper(memory, cls):
    holder = memory.open(cls, ttl=TTL)
    for _ in range(2):
        with holder:
            sweeping = holder.start_ttl_sweeper()
            with holder, copy.copy(holder):
                assert holder.start_ttl_sweeper() is sweeping
            with copy.deepcopy(holder):
                pass
            assert holder.start_ttl_sweeper() is sweeping
        assert sweeping.done()


@pytest.mark.parametrize("cls", [TigrisSaver, TigrisStore, TigrisCache])
def test_the_last_block_to_leave_closes_the_connections(minio, cls):
    with Relay(minio.options["endpoint_url"]) as relay:
        holder = minio.open(cls, endpoint_url=relay.url)

        def use():
            holder._run(gather([one(List("app/")), one(HeadBucket(minio.name))], width=1))

        with holder:
            with holder:
                use()
            use()
        # One for direct requests, and one of boto3's.
        assert len(relay.sockets) == 2
        use()
        assert len(relay.sockets) == 4


@pytest.mark.parametrize("cls", [AsyncTigrisSaver, AsyncTigrisStore, TigrisCache])
def test_overlapping_async_blocks_share_one_client_on_each_loop(cls, monkeypatch):
    closed, close = [], ClientSession.close
    monkeypatch.setattr(ClientSession, "close", lambda self: closed.append(self) or close(self))
    holder = cls("s3://bucket", endpoint_url="http://127.0.0.1:9")
    clients = holder._connection.driver.bucket.clients

    async def visit(steps, inside):
        async with holder:
            await inside.wait()
            for _ in range(steps):
                await asyncio.sleep(0.01)
            return clients.aio()

    async def main():
        inside = asyncio.Barrier(3)
        first, *others = await asyncio.gather(*(visit(steps, inside) for steps in (1, 5, 10)))
        assert first is not None
        assert others == [first, first]
        assert clients.aio() is None
        assert closed.count(first._session) == 1
        return first

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(asyncio.run, [main(), main()]))) == 2


def test_a_call_that_outlives_the_last_block_finishes(minio):
    talk(minio.saver(), on("t"), 1)

    async def main():
        loop, asked, left = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        def busy_until_closed(request):
            loop.call_soon_threadsafe(asked.set)
            return None if left.is_set() else "503"

        with Relay(minio.options["endpoint_url"], busy_until_closed) as relay:
            async with minio.open(AsyncTigrisSaver, endpoint_url=relay.url) as saver:
                reading = asyncio.create_task(saver.aget_tuple(on("t")))
                await asked.wait()
                pool = saver._driver.bucket.clients.aio()
            left.set()
            read = await reading
            assert pool._session.closed
            return read

    assert asyncio.run(main()) == minio.saver().get_tuple(on("t"))


def test_deep_copies_work_on_the_same_data(judged):
    saver = judged.saver(serde=encrypted())
    store, cache, entry = saver.store(), saver.cache(), (("node",), "key")
    talk(saver, on("t"), 1)
    store.put(("n",), "k", {"v": 1})
    cache.set({entry: (1, None)})
    graph = copy.deepcopy(chat(saver).copy({"store": store, "cache": cache}))
    assert graph.checkpointer is not saver
    talk(graph.checkpointer, on("t"), 1, start=1)
    assert said(saver, on("t")) == [each.content for each in graph.get_state(on("t")).values["messages"]] == script(2)
    assert (graph.store.get(("n",), "k").value, graph.cache.get([entry])) == ({"v": 1}, {entry: 1})


@pytest.mark.parametrize("cls", [TigrisSaver, TigrisStore, TigrisCache])
def test_pickling_says_what_to_do_instead(memory, cls):
    with pytest.raises(TypeError, match="Pass its `url`"):
        pickle.dumps(memory.open(cls))
