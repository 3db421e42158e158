"""What must not wait behind other work. That work is held until the test lets it go."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from langgraph_tigris._buckets.memory import MemoryBucket
from langgraph_tigris._io.driver import Driver, Workers
from langgraph_tigris._io.requests import Head, Later, Put, Settle, Sleep
from langgraph_tigris._io.waves import each, gather, one
from langgraph_tigris._locks import locks
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.graphs import Log, line, on, put


class Refusing(ThreadPoolExecutor):
    """Stands for a default executor that sync nodes have filled."""

    def submit(self, function, *args):
        raise AssertionError(f"{function} was sent to the default executor")


@contextmanager
def filled(pool, size):
    release = threading.Event()
    for _ in range(size):
        pool.submit(release.wait, 60)
    try:
        yield
    finally:
        release.set()


@pytest.mark.parametrize("kind", ["memory", "minio"])
def test_async_calls_do_without_the_default_executor(request, kind):
    backend = request.getfixturevalue(kind)
    options = {}
    if kind == "minio":
        # A name has to be looked up.
        options["endpoint_url"] = backend.options["endpoint_url"].replace("127.0.0.1", "localhost")

    async def echo(state):
        return {"log": state["log"]}

    async def main():
        asyncio.get_running_loop().set_default_executor(Refusing())
        async with backend.open(AsyncTigrisSaver, **options) as saver, saver.meter():
            graph = line(Log, ("echo", echo)).compile(saver, interrupt_before=["echo"])
            await graph.ainvoke({"log": [1]}, on("t"))
            async with saver.lock("t"):
                resumed = await graph.ainvoke(None, on("t"))
            await saver.adelete_thread("t")
            return resumed, await saver.aget_tuple(on("t"))

    assert asyncio.run(main()) == ({"log": [1, 1]}, None)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_lease_is_taken_renewed_and_given_back_while_all_else_is_busy(minio, is_async):
    saver = minio.saver(max_connections=1)
    put(saver, on("t"), {"x": 1})
    driver = saver._driver
    driver.settle()

    def hold():
        lease = yield from locks.Contender(saver._ctx, "t", 30, saver._ctx.keys.tickets("t")).acquire(0)
        yield from gather([locks.renew(lease), locks.renew(lease)])
        yield from locks.give_back(lease.ticket)

    def run():
        return asyncio.run(saver._arun(hold())) if is_async else saver._run(hold())

    with ThreadPoolExecutor(1) as caller, filled(driver.workers.requests, 1), driver.bucket.clients.slots.ordinary:
        caller.submit(run).result(30)
    assert minio.keys("locks/") == []


def test_waiting_takes_no_thread_from_the_work_that_it_waits_for():
    bucket = MemoryBucket()
    bucket.is_remote = True
    driver = Driver(bucket, Workers(2))
    waits = [one(request) for request in [Settle(), Sleep(0.01)] * 8]
    with ThreadPoolExecutor(1) as caller, filled(driver.workers.requests, 2):
        assert caller.submit(driver.run, gather(waits)).result(30) == [False, None] * 8
    driver.run(one(Later(each([Sleep(0.05), Put("late")]))))
    asyncio.run(driver.arun(one(Settle())))
    assert bucket.exists("late")


def test_a_crowd_waits_before_it_starts():
    driver, under_way, most = Driver(MemoryBucket(), Workers(3)), set(), []

    def save(number):
        under_way.add(number)
        most.append(len(under_way))
        yield [Put(str(number))]
        under_way.remove(number)
        if number % 2:
            raise ValueError(number)

    async def main():
        tasks = [asyncio.create_task(driver.arun_in_turn(save(number))) for number in range(40)]
        await asyncio.sleep(0)
        tasks[10].cancel()
        await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)

    # On a second loop too.
    asyncio.run(main())
    asyncio.run(main())
    assert (len(most), max(most) <= 3) == (78, True)


@pytest.mark.parametrize("pause", [Sleep(0.001), Head("other")], ids=["sleeping", "long"])
def test_one_that_waits_for_another_does_not_keep_it_out(pause):
    bucket = MemoryBucket()
    driver = Driver(bucket, Workers(1))

    def wait():
        while not bucket.exists("done"):
            yield [pause]

    async def main():
        both = asyncio.gather(driver.arun_in_turn(wait()), driver.arun_in_turn(one(Put("done"))))
        await asyncio.wait_for(both, 30)

    asyncio.run(main())
    assert bucket.exists("done")
