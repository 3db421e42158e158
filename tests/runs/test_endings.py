"""However a run ends, its thread is free at once."""

import asyncio
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import Context

import anyio
import pytest
from langgraph.errors import GraphRecursionError
from langgraph.types import interrupt

from langgraph_tigris import ConflictError
from langgraph_tigris._io.requests import Later, Put
from langgraph_tigris._io.waves import one
from langgraph_tigris._locks import locks
from langgraph_tigris._runs import ending
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.runs.test_one_at_a_time import T, durabilities, echo, log_of
from tests.support.backends import counting, set_clock
from tests.support.graphs import Log, line, on, talk


def is_free(backend, wait_seconds=0):
    with backend.saver().lock("t", wait_seconds=wait_seconds):
        return True


def frozen(saver):
    """As on Lambda, nothing runs in the background once the call has returned."""
    driver, perform = saver._driver, saver._driver._perform
    driver._perform = lambda request: None if isinstance(request, Later) else perform(request)
    return saver


def two_steps(saver, second=lambda state: {"log": ["b"]}, **options):
    return line(Log, ("a", lambda state: {"log": ["a"]}), ("b", second)).compile(saver, **options)


@durabilities
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("how", ["normally", "interrupt", "static pause", "error", "recursion limit", "closed stream"])
def test_the_thread_is_free_when_the_call_returns(judged, durability, is_async, how):
    second = {"interrupt": lambda state: interrupt("ok?"), "error": lambda state: 1 / 0}.get(how, lambda state: {})
    graph = two_steps(frozen(judged.saver()), second, interrupt_before=["b"] if how == "static pause" else None)
    arguments = {"log": []}, T | {"recursion_limit": 1 if how == "recursion limit" else 25}

    async def run():
        if how != "closed stream":
            await graph.ainvoke(*arguments, durability=durability)
        else:
            await anext(stream := graph.astream(*arguments, durability=durability))
            await stream.aclose()

    for _ in range(2):
        with suppress(ZeroDivisionError, GraphRecursionError):
            if is_async:
                asyncio.run(run())
            elif how == "closed stream":
                next(stream := graph.stream(*arguments, durability=durability))
                stream.close()
            else:
                graph.invoke(*arguments, durability=durability)
        assert is_free(judged)


def test_pods_that_freeze_take_turns_without_waiting(minio):
    for number in range(4):
        echo(frozen(minio.saver(wait_seconds=0))).invoke({"log": [number]}, T)
    assert log_of(minio.saver())[::2] == [0, 1, 2, 3]


@pytest.mark.parametrize("what", ["a run", "a lock"])
@pytest.mark.parametrize("by", ["asyncio", "asyncio twice", "anyio"])
def test_a_cancellation_at_any_moment_frees_the_thread(judged, what, by):
    async def work(saver):
        if what == "a run":
            await two_steps(saver, forever).ainvoke({"log": []}, T)
        async with saver.lock("t"):
            await forever()

    async def forever(state=None):
        await asyncio.Event().wait()

    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            for seconds in (0, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.06):
                if by == "anyio":
                    with anyio.move_on_after(seconds):
                        await work(saver)
                else:
                    task = asyncio.create_task(work(saver))
                    for _ in range(1 + by.endswith("twice")):
                        await asyncio.sleep(seconds)
                        task.cancel()
                    await asyncio.wait([task])
                # Far less than a lease.
                async with saver.lock("t", wait_seconds=10):
                    pass

    asyncio.run(main())


@pytest.mark.parametrize("locked", [False, True])
@pytest.mark.parametrize("overtaken", [False, True])
def test_a_stream_that_no_one_reads_lets_the_thread_go(judged, monkeypatch, locked, overtaken):
    def endpoint():
        with saver.lock("t") if locked else nullcontext():
            yield from two_steps(saver).stream({"log": [0]}, T, durability="sync")

    monkeypatch.setattr(ending, "IDLE_SECONDS", 0.05)
    saver, stream = judged.saver(), endpoint()
    # Starlette reads each chunk in a new context, and leaves the generator open when its client hangs up.
    Context().run(next, stream)
    if overtaken:
        assert echo(judged.saver(wait_seconds=10)).invoke({"log": [1]}, T)["log"][-2:] == [1, "got 1"]
    assert is_free(judged, 10)
    with pytest.raises(ConflictError) if overtaken else nullcontext():
        Context().run(list, stream)
    assert log_of(judged.saver())[-2:] == ([1, "got 1"] if overtaken else ["a", "b"])
    assert is_free(judged)


def test_a_slow_node_keeps_its_thread(memory, monkeypatch):
    renewals, renew, skew = threading.Semaphore(0), locks.renew, [0]
    monkeypatch.setattr(locks, "renew", lambda lease: (yield from renew(lease)) or renewals.release())

    def slow():
        # Only in the node. Before it, the run would count as idle.
        with monkeypatch.context() as patch:
            patch.setattr(ending, "IDLE_SECONDS", 0)
            for _ in range(2):
                skew[0] += 20
                assert renewals.acquire(timeout=30)
            with pytest.raises(ConflictError):
                is_free(memory)

    echo(set_clock(memory.saver(), lambda: time.time() + skew[0]), slow).invoke({"log": [0]}, T)
    assert log_of(memory.saver()) == [0, "got 0"]


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_run_that_stood_still_past_its_lease(judged, overtaken):
    def stand_still():
        skew[0] += 40
        judged.pass_time(40)
        if overtaken:
            Context().run(echo(judged.saver(wait_seconds=0)).invoke, {"log": [1]}, T)

    skew = [0]
    graph = echo(set_clock(judged.saver(), lambda: time.time() + skew[0]), stand_still)
    with pytest.raises(ConflictError, match="Another writer") if overtaken else nullcontext():
        graph.invoke({"log": [0]}, T, durability="sync")
    assert log_of(judged.saver()) == ([0, 1, "got 1"] if overtaken else [0, "got 0"])
    assert is_free(judged)


def test_a_new_run_does_not_wait_for_one_that_a_delete_has_stopped(judged):
    def delete_and_run():
        judged.saver().delete_thread("t")
        Context().run(echo(judged.saver(wait_seconds=0)).invoke, {"log": [1]}, T)

    with pytest.raises(ConflictError, match="was deleted"):
        echo(judged.saver(), delete_and_run).invoke({"log": [0]}, T, durability="sync")
    assert log_of(judged.saver()) == [1, "got 1"]


def test_a_renewal_does_not_queue_behind_other_requests(minio):
    saver = minio.saver(max_connections=1)
    with saver.lock("t"), saver._driver.bucket.clients.slots.ordinary, ThreadPoolExecutor(1) as pool:
        assert pool.submit(saver._run, one(Put("app/ticket", b"\n", urgent=True))).result(30)


def test_a_warm_turn_takes_four_trips_and_at_most_twelve_requests(minio):
    saver = minio.saver()
    talk(saver, on("t"), 2)
    for turn in range(2, 14):
        with counting(saver) as tally, saver.meter() as used:
            talk(saver, on("t"), 1, start=turn)
            saver._driver.settle()
        # One PUT marks the ticket as released, in the background. Now and then one DELETE takes several tickets.
        assert used.requests - used.hedges <= 12
        assert tally.kinds - Counter(Later=2) == {"List": 3, "Put": 6, "Head": 1}
        assert [sum(map(names_a_manifest, wave)) for wave in tally.waves].count(1) == 3
        assert sorted(type(request).__name__ for request in tally.waves[0]) == ["List", "List", "Put"]


def names_a_manifest(request):
    return isinstance(request, Put) and "manifest" in request.key


def test_a_server_that_ignores_create_only_puts_still_takes_turns(minio, monkeypatch):
    monkeypatch.setattr(Put, "create_only", False)
    savers = [minio.saver() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: echo(savers[number]).invoke({"log": [number]}, T), range(4)))
    assert [saver._ctx.leases.can_claim for saver in savers] == [False] * 4
    assert sorted(log_of(minio.saver())[::2]) == [0, 1, 2, 3]


@pytest.mark.slow
def test_a_generator_that_holds_a_thread_as_the_interpreter_exits(make_backend):
    folder = make_backend("folder")
    program = f"""
from langgraph_tigris import TigrisSaver
from tests.runs.test_endings import T, two_steps
def endpoint(saver):
    with saver.lock("t"):
        yield from two_steps(saver).stream({{"log": []}}, T)
next(stream := endpoint(TigrisSaver({folder.url!r})))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert is_free(folder)
