"""The store under many callers at once, all in one namespace."""

import asyncio
import multiprocessing

from langgraph.store.postgres import AsyncPostgresStore

from benchmarks.harness import BUCKET, OURS, POSTGRES, backend, median, metered, postgres_url, prose
from langgraph_tigris import TigrisStore
from langgraph_tigris.aio import AsyncTigrisStore

CALLS, PUTS_A_WRITER = 500, 20


def item(number):
    return {"text": prose(number, 30)}


def _open(port):
    """Not through `benchmarks.items`, since LanceDB does not survive a fork."""
    return TigrisStore.from_conn_string(BUCKET, endpoint_url=f"http://127.0.0.1:{port}")


def _open_async(name, port):
    if name == POSTGRES:
        return AsyncPostgresStore.from_conn_string(postgres_url(port))
    return AsyncTigrisStore.from_conn_string(BUCKET, endpoint_url=f"http://127.0.0.1:{port}")


def _burst(name, samples):
    values = [item(number) for number in range(CALLS)]

    async def put(store, namespace):
        await asyncio.gather(*(store.aput(namespace, str(at), value) for at, value in enumerate(values)))

    async def get(store, namespace):
        items = await asyncio.gather(*(store.aget(namespace, str(at)) for at in range(CALLS)))
        assert [each.value for each in items] == values

    with backend(name) as (wire, _), asyncio.Runner() as loop:
        opening = _open_async(name, wire.port)
        store = loop.run(opening.__aenter__())
        try:
            loop.run(store.setup())
            loop.run(store.aput(("warm",), "0", values[0]))
            return {
                f"{CALLS} a{work.__name__}s at once": median(
                    metered(wire, loop.run, work(store, (str(sample),))) for sample in range(samples)
                )
                for work in (put, get)
            }
        finally:
            loop.run(opening.__aexit__(None, None, None))


def store_burst(samples=5):
    """Calls that one event loop makes at the same moment."""
    return {name: _burst(name, samples) for name in (OURS, POSTGRES)}


def _write(port, namespace, writer, barrier):
    with _open(port) as store:
        store.put(("warm", str(writer)), "0", item(0))
        barrier.wait()
        barrier.wait()
        for number in range(PUTS_A_WRITER):
            store.put(namespace, f"{writer}.{number}", item(number))
        barrier.wait()


def _writers(wire, count):
    namespace, puts = (f"writers-{count}",), count * PUTS_A_WRITER
    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(count + 1, timeout=120)
    writers = [fork.Process(target=_write, args=(wire.port, namespace, at, barrier)) for at in range(count)]
    for writer in writers:
        writer.start()
    barrier.wait()
    run = metered(wire, lambda: (barrier.wait(), barrier.wait()))
    for writer in writers:
        writer.join()
    with _open(wire.port) as store:
        cold = metered(wire, store.get, namespace, "0.0")
        assert len(store.search(namespace, limit=puts + 1)) == puts
    return {
        "requests a put": run["requests"] / puts,
        "puts a second": 1000 * puts / run["ms"],
        "requests of a cold get": cold["requests"],
    }


def store_writers(counts=(1, 2, 16)):
    """Processes that each put one item after another."""
    with backend(OURS) as (wire, _):
        return {OURS: {f"{count} writer(s) on one namespace": _writers(wire, count) for count in counts}}
