"""The requests and the memory of an export, on a bucket in memory, since neither depends on the network."""

import tracemalloc

from benchmarks.harness import CHAT, OURS, on, user
from langgraph_tigris import TigrisSaver


def _export(threads):
    saver = TigrisSaver(f"memory://export-{threads}")
    CHAT.compile(saver).invoke(user(0), on("seed"))
    # A thread's objects open under any id, and copying them is much quicker than running the graph again.
    bucket = saver._connection.driver.bucket
    objects = {meta.key: bucket.read(meta.key).data for meta in bucket.scan("threads/seed/", "")}
    for number in range(1, threads):
        for key, data in objects.items():
            bucket.write(key.replace("/seed/", f"/t{number}/"), data, False)
    list(bucket.scan("threads/seed/", ""))
    tracemalloc.start()
    with saver.meter() as used:
        assert sum(1 for _ in saver.export()) == threads
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return dict(used.requests_by_kind) | {"peak MB": peak / 1e6}


def export():
    """Each thread has one turn."""
    return {OURS: {f"{threads:,} threads": _export(threads) for threads in (1000, 10_000)}}
