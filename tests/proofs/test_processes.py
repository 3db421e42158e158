"""Four workers share 50 threads beside a pruner, while workers and the server are killed."""

import fcntl
import itertools
import multiprocessing
import os
import random
import time
from contextlib import ExitStack, suppress

import pytest

from benchmarks import servers
from langgraph_tigris import TigrisSaver, UnavailableError
from tests.conftest import require
from tests.support.graphs import chat, on, said
from tests.support.simulation import LONG

URL = "s3://killed"
THREADS = [f"thread-{number}" for number in range(50)]
KILLS = 100 if LONG else 20


def work(endpoint, ledger):
    graph = chat(TigrisSaver(URL, endpoint_url=endpoint))
    for turn in itertools.count():
        thread_id, text = random.choice(THREADS), f"{os.getpid()}-{turn}"
        # One run on a thread at a time, as a queue would see to: two at once would branch it.
        with open(ledger / thread_id, "a") as file, suppress(UnavailableError):
            fcntl.flock(file, fcntl.LOCK_EX)
            graph.invoke({"messages": [("user", text)]}, on(thread_id))
            print(text, file=file)
            (ledger / f"busy-{os.getpid()}").touch()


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
def test_kill_9(tmp_path):
    require("minio")
    context, port = multiprocessing.get_context("forkserver"), servers.free_port()
    context.set_forkserver_preload([__name__, "langgraph_tigris._buckets.s3"])
    endpoint = f"http://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(target):
            process = context.Process(target=target, args=(endpoint, tmp_path))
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

        ledgers = {path.name: path.read_text().split() for path in tmp_path.glob("thread-*")}
        print(sum(map(len, ledgers.values())), "acknowledged turns")
        for thread_id, acknowledged in ledgers.items():
            assert [text for text in said(saver, on(thread_id)) if text in acknowledged] == acknowledged
        assert saver.verify().ok
