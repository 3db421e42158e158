import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from langgraph_tigris import ConflictError, InvalidArgumentError, ThreadBusyError, TigrisSaver, UnavailableError
from langgraph_tigris._api import keeper
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._locks import locks
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import HOUR, checked, counting, set_clock
from tests.support.graphs import Review, line, on, put, said, talk
from tests.support.simulation import World


def tickets_in(backend):
    """On a server, a lock also fills the place of the next run's claim."""
    return [key for key in backend.keys() if not key.endswith(".next")]


def test_one_holder_at_a_time_on_every_kind_of_bucket(backend):
    first, second = backend.saver(), backend.saver()
    with first.lock("a/b"):
        with pytest.raises(ThreadBusyError, match="'a/b' is locked"), second.lock("a/b"):
            pass
        with second.lock("a"), second.lock("b" * 300):
            assert len(tickets_in(backend)) == 3
    with second.lock("a/b"):
        pass
    assert tickets_in(backend) == []
    backend.pass_time(HOUR)
    first.sweep()
    assert backend.keys() == []


def test_waiting_runs_keep_every_message(judged):
    def send(turn):
        with (saver := judged.saver()).lock("t", wait_seconds=60):
            talk(saver, on("t"), 1, start=turn)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send, range(6)))
    assert len(said(judged.saver(), on("t"))) == 12


def test_a_free_lock_takes_four_trips(memory):
    with counting(saver := checked(memory.saver())) as tally, saver.lock("t"):
        kinds = [[type(request).__name__ for request in wave] for wave in tally.waves]
        assert kinds == [["List"], ["Put"], ["List"], ["List"]]


def test_it_renews_itself_through_a_long_node(memory, monkeypatch):
    renewals, renew = threading.Semaphore(0), locks.renew
    monkeypatch.setattr(locks, "renew", lambda lease: (yield from renew(lease)) or renewals.release())
    monkeypatch.setattr(keeper, "_LONGEST_TICK", 0.02)
    skew = [0]
    clock = memory.connection.driver.bucket.clock = lambda: time.time() + skew[0]
    with (saver := set_clock(memory.saver(), clock)).lock("t", lease_seconds=100):
        for _ in range(9):
            skew[0] += 26
            assert renewals.acquire(timeout=30)
        with pytest.raises(ThreadBusyError), memory.saver().lock("t"):
            pass
        put(saver, on("t"))


def test_a_holder_that_lost_the_lock_cannot_save(caplog):
    world = World()
    saver = world.open(TigrisSaver)

    def stall(state):
        world.now += 32
        with saver.lock("t"):
            put(saver, on("t", checkpoint_ns="new holder"))
        return {"answer": "too late"}

    with saver.lock("t"), pytest.raises(ConflictError, match="could not be renewed"):
        line(Review, ("stall", stall)).compile(saver).invoke({"text": "a"}, on("t"), durability="sync")
    assert "The lock on thread 't' was lost" in caplog.text
    assert "too late" not in str(list(saver.list(on("t"))))
    put(saver, on("t"))


def test_a_lock_from_another_context_still_guards_the_puts(memory):
    skew = [0]
    saver = set_clock(memory.saver(), lambda: time.time() + skew[0])
    lock = saver.lock("t")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lock.__enter__).result()
    skew[0] = 31
    with pytest.raises(ConflictError):
        put(saver, on("t"))
    lock.__exit__()
    assert memory.keys() == []


def test_a_dead_holder_frees_the_lock_and_a_sweep_its_ticket(memory):
    saver = memory.saver()
    for thread_id in "ab":
        saver._run(Holder(NamespaceRef.of(saver._ctx, thread_id, ""), lock_seconds=30).enter(saver._ctx, 0))
    memory.pass_time(HOUR)
    with saver.lock("a"):
        saver.sweep()
        assert len(memory.keys("locks/a/")) == len(memory.keys()) == 1


def test_a_failed_release_does_not_hide_the_result(memory, monkeypatch, caplog):
    def remove(keys):
        raise UnavailableError("Down.")

    with memory.saver().lock("t"):
        monkeypatch.setattr(memory.connection.driver.bucket, "remove", remove)
    assert "stays until its lease ends" in caplog.text


def test_async_and_cancelled(judged):
    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            held = asyncio.Event()

            async def hold():
                async with saver.lock("t", wait_seconds=60):
                    held.set()
                    await asyncio.Event().wait()

            tasks = [asyncio.create_task(hold())]
            await held.wait()
            with pytest.raises(ThreadBusyError):
                async with saver.lock("t"):
                    pass
            tasks[0].cancel()
            await asyncio.wait(tasks)
            async with saver.lock("t"):
                pass

    asyncio.run(main())
    assert tickets_in(judged) == []


@pytest.mark.parametrize("options", [{"wait_seconds": -1}, {"wait_seconds": None}, {"lease_seconds": float("nan")}])
def test_bad_times(memory, options):
    with pytest.raises(InvalidArgumentError, match=next(iter(options))):
        memory.saver().lock("t", **options)
