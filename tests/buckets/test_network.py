"""Both clients behind a relay that spoils requests, and what else can happen to a process."""

import asyncio
import gc
import itertools
import multiprocessing
import random
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest
from botocore.config import Config

from langgraph_tigris import UnavailableError
from langgraph_tigris._io.requests import Get, List, Put
from langgraph_tigris._io.waves import each, one
from langgraph_tigris._locks import tickets
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import is_only_a_fence
from tests.support.graphs import chat, on, prose, said, script, talk
from tests.support.relay import FAULTS, Relay
from tests.support.simulation import LONG

both_clients = pytest.mark.parametrize("client", ["threads", "aiohttp"])


@asynccontextmanager
async def behind(backend, client, fault, timeout_seconds=1):
    with Relay(backend.options["endpoint_url"], fault) as relay:
        saver = backend.open(
            AsyncTigrisSaver, endpoint_url=relay.url, timeout_seconds=timeout_seconds, cache_bytes=100_000
        )
        # Only `async with` opens aiohttp.
        if client == "threads":
            with saver:
                yield saver, relay
        else:
            async with saver:
                yield saver, relay


async def atalk(saver, config, turns):
    for turn in range(turns):
        await chat(saver).ainvoke({"messages": [("user", prose(-turn - 1000, 40))]}, config)


@both_clients
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_on_each_kind_of_request(minio, client, fault):
    tries = Counter()

    def spoil(request):
        kind = (request.command, "x-amz-copy-source" in request.headers, "list-type" in request.path)
        tries[kind] += 1
        return fault if tries[kind] == 1 or (fault != "stall" and tries[kind] % 4 == 0) else None

    async def main():
        async with behind(minio, client, spoil, 0.3 if fault == "stall" else 1) as (saver, _):
            await atalk(saver, on("t", user_id="ann"), 3)
            assert len(minio.bodies("threads/t/root/")) == 3 * 5
            await saver.acopy_thread("t", "u")
            assert len([found async for found in saver.alist(None)]) == 18
            assert (await saver.aprune(["u"], grace_seconds=0)).checkpoints == 8
            await saver.adelete_thread("t")
            await saver.store().aput(("n",), "k", {"v": 1})
            assert [item.value for item in await saver.store().asearch(("n",))] == [{"v": 1}]
            # A thread is copied by GET and PUT, and a fork's store items by COPY.
            await saver.fork("copied", mode="copy")

    asyncio.run(main())
    assert len(tries) == 6
    assert said(minio.saver(), on("u")) == script(3)
    assert [thread.thread_id for thread in minio.saver().threads(user_id="ann")] == ["u"]
    assert is_only_a_fence(minio.keys("threads/t/"))
    fork = minio.saver().open_fork("copied")
    assert (said(fork, on("u")), fork.store().get(("n",), "k").value) == (script(3), {"v": 1})


@pytest.mark.parametrize("fault", ["503", "reset", "cut body", "error in 200"])
@pytest.mark.parametrize("library", ["boto3", "aioboto3"])
def test_faults_through_the_callers_client(minio, library, fault):
    config, tries = Config(retries={"total_max_attempts": 1}), Counter()

    def spoil(request):
        tries[request.command, request.path] += 1
        return fault if tries[request.command, request.path] == 1 else None

    async def main(url):
        async with AsyncExitStack() as stack:
            client = pytest.importorskip(library).Session().client("s3", endpoint_url=url, config=config)
            if library == "aioboto3":
                client = await stack.enter_async_context(client)
            saver = AsyncTigrisSaver(minio.url, client=client)
            await saver._arun(one(Put("app/digits", b"0123456789")))
            return await saver._arun(each([Get("app/digits", (2, 6)), List("app/digits")]))

    with Relay(minio.options["endpoint_url"], spoil) as relay:
        body, page = asyncio.run(main(relay.url))
    assert (body.data, [meta.key for meta in page.objects], len(relay.spoiled)) == (b"2345", ["app/digits"], 3)


@both_clients
def test_one_request_in_twenty_fails(minio, client):
    generator, turns = random.Random(1), 100 if LONG else 8

    def spoil(request):
        return generator.choice(FAULTS) if generator.random() < 0.05 else None

    async def main():
        async with behind(minio, client, spoil, 0.5) as (saver, relay):
            await asyncio.gather(*(atalk(saver, on(thread), turns) for thread in range(10)))
        print(f"{10 * turns} turns, {len(relay.spoiled)} of {len(relay.seen)} requests spoiled")
        assert len(relay.spoiled) > len(relay.seen) / 30

    asyncio.run(main())
    assert [said(minio.saver(), on(thread)) for thread in range(10)] == [script(turns)] * 10
    report = minio.saver().verify()
    assert (report.checkpoints, report.problems) == (10 * turns * 3, [])


@both_clients
def test_a_server_that_stays_down_is_an_error_and_not_an_empty_thread(minio, client):
    talk(minio.saver(), on("t"), 1)

    async def main():
        async with behind(minio, client, lambda request: "error in 200") as (saver, _):
            with pytest.raises(UnavailableError, match="try again"):
                await saver.aget_tuple(on("t"))

    asyncio.run(main())


@both_clients
def test_a_task_cancelled_at_each_request(minio, client):
    async def main():
        loop, cancel = asyncio.get_running_loop(), {}

        def at_a_request(request):
            if task := cancel.pop(next(numbers), None):
                loop.call_soon_threadsafe(task.cancel)

        async with behind(minio, client, at_a_request) as (saver, _):
            for at in range(7):
                numbers = itertools.count()
                task = cancel[at] = asyncio.create_task(atalk(saver, on(at), 2))
                with pytest.raises(asyncio.CancelledError):
                    await task
                kept = said(minio.saver(), on(at))
                assert kept == script(2)[: len(kept)]
                state = await chat(saver).ainvoke({"messages": [("user", "again")]}, on(at))
                assert said(minio.saver(), on(at)) == [message.content for message in state["messages"]]

    asyncio.run(main())
    assert minio.saver().verify().problems == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("opened", ["sync", "async", "own client"])
def test_a_saver_carried_across_os_fork(minio, opened):
    def both_ways(saver, name):
        talk(saver, on(f"{name}-sync"), 3)
        asyncio.run(atalk(saver, on(f"{name}-async"), 3))

    async def fork_beside_a_talk(saver):
        talk(saver, on("before"), 1)
        children = [multiprocessing.get_context("fork").Process(target=both_ways, args=(saver, n)) for n in range(2)]
        for child in children:
            child.start()
        await asyncio.to_thread(both_ways, saver, "parent")
        for child in children:
            child.join(60)
            with suppress(ProcessLookupError):
                child.kill()
        assert [child.exitcode for child in children] == [0, 0]

    async def main():
        async with minio.open(AsyncTigrisSaver) as saver:
            await atalk(saver, on("warm"), 1)
            await fork_beside_a_talk(saver)
            await atalk(saver, on("after"), 1)

    if opened == "async":
        asyncio.run(main())
    else:
        options = {"client": minio.client(), "endpoint_url": None} if opened == "own client" else {}
        asyncio.run(fork_beside_a_talk(minio.saver(**options)))
    for name in (0, 1, "parent"):
        assert said(minio.saver(), on(f"{name}-sync")) == said(minio.saver(), on(f"{name}-async")) == script(3)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_enters_and_leaves_its_parents_saver(minio, no_hedging):
    async def visit(saver):
        async with saver:
            await atalk(saver, on("child"), 1)
        gc.collect()

    async def main():
        async with behind(minio, "aiohttp", lambda request: None, 10) as (saver, relay):
            await atalk(saver, on("before"), 1)
            child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(visit(saver)))
            child.start()
            await asyncio.to_thread(child.join, 60)
            child.kill()
            assert child.exitcode == 0
            await asyncio.to_thread(saver._driver.settle)
            relay.seen.clear()
            await saver.aget_tuple(on("absent"))
            # A connection that the child had spoiled would time out, and the request would be sent again.
            assert ["aiohttp" in headers["User-Agent"] for _, _, headers in relay.seen] == [True]

    asyncio.run(main())
    assert said(minio.saver(), on("child")) == script(1)


def fill_the_disk(folder):
    from langgraph_tigris import TigrisSaver

    saver = TigrisSaver(folder)
    talk(saver, on("spare"), 5)
    turns = 0

    def talk_on():
        nonlocal turns
        while True:
            talk(saver, on("t"), 1, start=turns)
            turns += 1

    with pytest.raises(UnavailableError, match="No space left"):
        talk_on()
    assert turns > 0
    assert said(TigrisSaver(folder), on("t"))[: 2 * turns] == script(turns)
    assert saver.verify().problems == []
    saver.delete_thread("spare")
    (fence,) = (Path(folder) / "threads/spare/root").iterdir()
    assert fence.read_bytes() == b"deleted"
    # The run that failed may have had no room to release its ticket, and the next one would wait for half a minute.
    tickets.RUN_SECONDS = 3
    talk(saver, on("t"), 1)
    assert saver.verify().problems == []


@pytest.mark.slow
def test_a_full_disk_under_a_folder(tmp_path):
    """The small disk exists only in the child's own mount namespace."""
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=300k tmpfs "$0" && exec "$@"', tmp_path]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    code = f"import sys, {__name__} as tests; tests.fill_the_disk(sys.argv[1])"
    result = subprocess.run([*mounted, sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
