"""Four workers share 50 threads with no lock, beside a pruner, while workers and the server are killed."""

import itertools
import multiprocessing
import os
import random
import signal
import time
from contextlib import ExitStack, nullcontext, suppress

import pytest

from benchmarks import servers
from langgraph_tigris import ConflictError, TigrisSaver, UnavailableError
from langgraph_tigris._io.leases import Lease
from langgraph_tigris._locks import tickets
from tests.conftest import require
from tests.support.graphs import Review, chat, line, on, said, talk
from tests.support.simulation import LONG

URL = "s3://killed"
THREADS = [f"thread-{number}" for number in range(50)]
KILLS = 100 if LONG else 8
RUN_SECONDS = 3


def work(endpoint, ledger):
    tickets.RUN_SECONDS = RUN_SECONDS
    graph = chat(TigrisSaver(URL, endpoint_url=endpoint))
    for turn in itertools.count():
        thread_id, text = random.choice(THREADS), f"{os.getpid()}-{turn}"
        with suppress(UnavailableError, ConflictError):
            graph.invoke({"messages": [("user", text)]}, on(thread_id))
            with open(ledger / thread_id, "a") as file:
                print(text, file=file)
            (ledger / f"busy-{os.getpid()}").touch()


def stand_still(endpoint, ledger, thread_id, lease_seconds):
    """Stops itself in the middle of a run. With `lease_seconds`, the run is inside a lock."""

    def stop(state):
        (ledger / f"stopped-{thread_id}").touch()
        os.kill(os.getpid(), signal.SIGSTOP)
        Lease.now = now
        return {"answer": "too late"}

    # The short lease must not lapse before the stop.
    now, began = Lease.now, (time.monotonic(), time.time())
    Lease.now = lambda lease: began
    tickets.RUN_SECONDS, saver = RUN_SECONDS, TigrisSaver(URL, endpoint_url=endpoint)
    with saver.lock(thread_id, lease_seconds=lease_seconds) if lease_seconds else nullcontext():
        try:
            line(Review, ("stop", stop)).compile(saver).invoke({"text": "a"}, on(thread_id), durability="sync")
        except ConflictError as error:
            (ledger / "raised").write_text(str(error))
            (ledger / "raised").rename(ledger / f"raised-{thread_id}")
    time.sleep(60)


def prune(endpoint, ledger):
    saver = TigrisSaver(URL, endpoint_url=endpoint)
    while True:
        with suppress(UnavailableError):
            # Far below what is safe in production, so that objects are freed during the test.
            if saver.prune(random.sample(THREADS, 5), grace_seconds=5).objects:
                (ledger / "freed").touch()


def wait_for(path, process):
    while not path.exists():
        assert process.is_alive()
        time.sleep(0.01)


@pytest.mark.slow
def test_kill_9(tmp_path, monkeypatch):
    require("minio")
    monkeypatch.setattr(tickets, "RUN_SECONDS", RUN_SECONDS)
    context, port = multiprocessing.get_context("forkserver"), servers.free_port()
    context.set_forkserver_preload([__name__, "langgraph_tigris._buckets.s3"])
    endpoint = f"http://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(target, *args):
            process = context.Process(target=target, args=(endpoint, tmp_path, *args))
            process.start()
            stack.callback(stop, process)
            return process

        def stop(process):
            process.kill()
            process.join()

        data = stack.enter_context(servers.scratch())
        server = stack.enter_context(servers.minio_process(port, data))
        saver = TigrisSaver(URL, endpoint_url=endpoint)
        saver.setup()
        paused = {
            name: start(stand_still, name, lock) for name, lock in [("lapsed", None), ("locked", 2), ("fenced", None)]
        }
        for thread_id, process in paused.items():
            wait_for(tmp_path / f"stopped-{thread_id}", process)
        saver.delete_thread("fenced", fence=True)
        pruner, workers = start(prune), [start(work) for _ in range(4)]
        for kill in range(KILLS):
            victim = workers.pop(0)
            wait_for(tmp_path / f"busy-{victim.pid}", victim)
            time.sleep(random.uniform(0, 0.3))
            assert victim.is_alive()
            stop(victim)
            workers.append(start(work))
            if kill == KILLS // 2:
                server.kill()
                server.wait()
                stack.enter_context(servers.minio_process(port, data))
        wait_for(tmp_path / "freed", pruner)
        for process in [pruner, *workers]:
            assert process.is_alive()
            stop(process)

        for thread_id in ("lapsed", "locked"):
            talk(saver, on(thread_id), 1)
        for thread_id, process in paused.items():
            os.kill(process.pid, signal.SIGCONT)
            wait_for(tmp_path / f"raised-{thread_id}", process)
        for thread_id, reason in {"lapsed": "Another writer", "locked": "could not be renewed"}.items():
            assert reason in (tmp_path / f"raised-{thread_id}").read_text()
            assert (len(said(saver, on(thread_id))), "too late" in str(list(saver.list(on(thread_id))))) == (2, False)
        assert "was deleted" in (tmp_path / "raised-fenced").read_text()
        assert list(saver.list(on("fenced"))) == []

        ledgers = {path.name: path.read_text().split() for path in tmp_path.glob("thread-*")}
        print(sum(map(len, ledgers.values())), "acknowledged turns")
        for thread_id, acknowledged in ledgers.items():
            # The ledger is written after the thread is released, so its order may differ.
            assert sorted(text for text in said(saver, on(thread_id)) if text in acknowledged) == sorted(acknowledged)
        assert {row.thread_id for row in saver.search_threads(limit=100)} >= {name for name in ledgers if ledgers[name]}
        # A kill can part a thread's very first checkpoint from its entries.
        assert [
            each for each in saver.verify().problems if each.kind != "orphaned" and ledgers.get(each.thread_id)
        ] == []
        assert all(
            each.object_key.startswith("recent/") for each in saver.verify(repair=True).problems if each.repaired
        )
        assert saver.verify().ok
