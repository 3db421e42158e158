"""Many threads at once, and memory. Each measurement has a process of its own."""

import asyncio
import multiprocessing
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from langgraph.checkpoint.base import empty_checkpoint

from benchmarks.harness import (
    CHAT,
    OURS,
    POSTGRES,
    RTT_MS,
    S3_PEERS,
    backend,
    on,
    open_async_saver,
    open_saver,
    prose,
    user,
)

SPAWN = multiprocessing.get_context("spawn")
THREADS, TURNS = 200, 3
VALUE_BYTES = 50_000_000
CACHE_BYTES = 32 << 20


def _in_a_process(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def _converse(name, port, label, threads, barrier):
    async def main():
        async with open_async_saver(name, port) as saver:
            graph = CHAT.compile(saver)

            async def talk(thread):
                for turn in range(TURNS):
                    state = await graph.ainvoke(user(turn), on(f"{label}-{thread}"))
                assert len(state["messages"]) == 2 * TURNS

            await talk("warm")
            barrier.wait()
            start, cpu = time.time(), time.process_time()
            await asyncio.gather(*map(talk, range(threads)))
            return start, time.time(), time.process_time() - cpu

    return asyncio.run(main())


def _busy_seconds():
    user_time, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user_time + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _at_once(name, processes=1):
    with backend(name) as (wire, _), SPAWN.Manager() as manager:
        wire.reset(RTT_MS)
        barrier = manager.Barrier(processes + 1)
        with ProcessPoolExecutor(processes, SPAWN) as pool:
            futures = [pool.submit(_converse, name, wire.port, n, THREADS, barrier) for n in range(processes)]
            barrier.wait(300)
            busy = _busy_seconds()
            starts, ends, cpus = zip(*(future.result() for future in futures), strict=True)
            busy = _busy_seconds() - busy
    turns, seconds = processes * THREADS * TURNS, max(ends) - min(starts)
    return {
        f"{processes} process(es)": {
            "turns a second": turns / seconds,
            "client CPU ms a turn": 1000 * sum(cpus) / turns,
            "cores busy": busy / seconds,
        }
    }


def concurrency():
    """200 threads at once through our async saver, and through PostgreSQL's on a pool of 32 connections."""
    return {OURS: _at_once(OURS) | _at_once(OURS, 2), POSTGRES: _at_once(POSTGRES)}


def concurrent_peers():
    """The same load through the other S3 savers, which takes several minutes."""
    return {name: _at_once(name) for name in S3_PEERS}


def _megabytes(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def _put(saver, thread_id, value):
    checkpoint = empty_checkpoint() | {"channel_values": {"x": value}, "channel_versions": {"x": 1}}
    saver.put({"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}, checkpoint, {}, {"x": 1})


def _peak(port, kind, action):
    """The rise in resident memory, as a multiple of the value. A put's own argument counts."""
    with open_saver(OURS, port) as saver:
        before = _megabytes("VmRSS")
        if action == "put":
            generator = random.Random(1)
            value = generator.randbytes(VALUE_BYTES) if kind == "bytes" else generator.randbytes(VALUE_BYTES // 2).hex()
        Path("/proc/self/clear_refs").write_text("5")
        if action == "put":
            _put(saver, kind, value)
        else:
            assert len(saver.get(on(kind))["channel_values"]["x"]) == VALUE_BYTES
        return (_megabytes("VmHWM") - before) * 1e6 / VALUE_BYTES


def _loop_stall(port):
    """The longest that the event loop went without a turn while a large value was stored and loaded."""

    async def main():
        value, gaps = random.Random(2).randbytes(VALUE_BYTES // 2).hex().encode(), [0.0]
        checkpoint = empty_checkpoint() | {"channel_values": {"x": value}, "channel_versions": {"x": 1}}

        async def tick():
            while True:
                start = time.perf_counter()
                await asyncio.sleep(0.001)
                gaps.append(time.perf_counter() - start)

        async with open_async_saver(OURS, port) as writer, open_async_saver(OURS, port) as reader:
            ticking, start = asyncio.create_task(tick()), time.perf_counter()
            await reader.aget(await writer.aput(on("stall"), checkpoint, {}, {"x": 1}))
            ticking.cancel()
            return {"ms in all": (time.perf_counter() - start) * 1000, "longest stall ms": max(gaps) * 1000}

    return asyncio.run(main())


def _many_threads(port):
    with open_saver(OURS, port, cache_bytes=CACHE_BYTES) as saver:
        before, rises = _megabytes("VmRSS"), {}
        for thread in range(1, 10_001):
            _put(saver, str(thread), prose(thread, 1500))
            if thread % 2500 == 0:
                rises[f"MB more after {thread}"] = _megabytes("VmRSS") - before
        return rises


def memory():
    card = {}
    with backend(OURS) as (wire, _):
        for kind in ("bytes", "text"):
            peaks = {action: _in_a_process(_peak, wire.port, kind, action) for action in ("put", "get")}
            card[f"50 MB of {kind}"] = {f"{action} peak, times its size": peak for action, peak in peaks.items()}
        card["50 MB, async"] = _in_a_process(_loop_stall, wire.port)
        card["threads with a 32 MiB cache"] = _in_a_process(_many_threads, wire.port)
    return {OURS: card}
