"""An overlay beside a copy, of a bucket with 100,000 objects."""

import time

from benchmarks.harness import CHAT, OURS, backend, median, metered, on, open_saver, user
from langgraph_tigris import TigrisSaver
from langgraph_tigris._io.requests import Put
from langgraph_tigris._io.waves import batches, each

OBJECTS, TURNS = 100_000, 20


def _turns(wire, saver, thread_id, where):
    """A thread's first turn in a minute updates its index entries in the background, which is counted apart."""
    graph = CHAT.compile(saver)
    first = metered(wire, graph.invoke, user(TURNS), on(thread_id))
    background = metered(wire, time.sleep, 2)["requests"]
    later = median(metered(wire, graph.invoke, user(turn), on(thread_id)) for turn in range(TURNS + 1, TURNS + 8))
    return {f"a cold turn {where}": first | {"requests afterwards": background}, f"a turn {where}": later}


def _fill(saver):
    """Copies of one chat. They are made in memory and then uploaded, which is quicker than a copy on the server."""
    source = TigrisSaver("memory://forks")
    for turn in range(TURNS):
        CHAT.compile(source).invoke(user(turn), on("0"))
    (first,) = source.threads()
    for number in range(1, OBJECTS // first.objects + 1):
        source.copy_thread("0", number)
    bucket = source._connection.driver.bucket
    for batch in batches(bucket.scan("", ""), 1000):
        saver._run(each(Put(meta.key, bucket.read(meta.key).data) for meta in batch))


def forks():
    card = {}
    with backend(OURS) as (wire, _), open_saver(OURS, wire.port) as saver:
        _fill(saver)
        with open_saver(OURS, wire.port) as cold:
            card |= _turns(wire, cold, "1", "with no fork")
        card["making an overlay"] = metered(wire, lambda: saver.fork("overlay", mode="overlay"), rtt_ms=0)
        with open_saver(OURS, wire.port) as cold:
            card |= _turns(wire, cold, "2", "in its source")
            card |= _turns(wire, cold.open_fork("overlay"), "2", "in the overlay")
        card["making a copy"] = metered(wire, lambda: saver.fork("copy", mode="copy"), rtt_ms=0)
    return {OURS: card}
