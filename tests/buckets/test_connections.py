"""The pool of connections to a server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from langgraph_tigris import TigrisSaver
from langgraph_tigris._buckets import s3_http
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import unchecked
from tests.support.graphs import (
    Log,
    line,
    on,
    values,
)
from tests.support.relay import Relay


@pytest.mark.parametrize("cls", [TigrisSaver, AsyncTigrisSaver])
def test_idle_connections_closed_during_a_node(minio, cls):
    async def main(relay):
        builder = line(Log, ("slow", lambda _: relay.close_connections() or {"log": ["done"]}))
        saver = minio.open(cls, endpoint_url=relay.url)
        if cls is TigrisSaver:
            return builder.compile(saver).invoke({"log": []}, on("t"), durability="sync")
        async with saver:
            return await builder.compile(saver).ainvoke({"log": []}, on("t"), durability="sync")

    with Relay(minio.options["endpoint_url"]) as relay:
        assert asyncio.run(main(relay)) == values(minio.saver(), on("t"))
    assert [key.split("/")[1] for key in minio.bodies()] == ["locks"] + ["threads"] * 5


@pytest.mark.parametrize("cls", [TigrisSaver, AsyncTigrisSaver])
@pytest.mark.parametrize("count", [40, pytest.param(200, marks=pytest.mark.long)])
def test_many_threads_share_ten_connections(minio, cls, count, monkeypatch):
    # MinIO hangs up after the 412 that a PUT's second copy gets, and a new connection takes that one's place.
    monkeypatch.setattr("langgraph_tigris._io.hedging.Hedger.spend", lambda self: False)
    builder = line(Log, ("echo", lambda state: {"log": state["log"]}))

    async def main(saver):
        async with saver:
            graph = builder.compile(saver)
            return await asyncio.gather(*(graph.ainvoke({"log": [n]}, on(n)) for n in range(count)))

    with Relay(minio.options["endpoint_url"]) as relay, ThreadPoolExecutor(count) as pool:
        # The first-use check goes through boto3, which has connections of its own.
        saver = unchecked(minio.open(cls, endpoint_url=relay.url, max_connections=10))
        # So does it after the second copy of a process's first claims.
        saver._ctx.leases.can_claim = True
        # And so do the deletes of spent tickets.
        monkeypatch.setattr("langgraph_tigris._locks.holder._take_due", lambda *_: [])
        graph = builder.compile(saver)
        if cls is TigrisSaver:
            results = list(pool.map(lambda n: graph.invoke({"log": [n]}, on(n)), range(count)))
        else:
            results = asyncio.run(main(saver))
    assert results == [{"log": [n, n]} for n in range(count)]
    # What an async caller leaves to the background must outlast its loop, and so goes through the threads' pool.
    assert len(relay.sockets) == 10 if cls is TigrisSaver else 10 <= len(relay.sockets) <= 2 * 10


def test_a_pool_that_was_left_open_closes_quietly_as_the_interpreter_exits():
    pool, connection = s3_http.Pool(), mock.Mock()
    pool._idle["origin"].append((connection, None))
    with mock.patch.dict(vars(s3_http), dict.fromkeys(vars(s3_http))):
        del pool
    connection.close.assert_called_once()
