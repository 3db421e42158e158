"""An overlay beside a copy, of a bucket with 100,000 objects."""

from benchmarks.harness import CHAT, OURS, backend, median, metered, on, open_saver, user
from langgraph_tigris import TigrisSaver
from langgraph_tigris._io.requests import Put
from langgraph_tigris._io.waves import batches, each

OBJECTS, TURNS = 100_000, 20


def _turns(wire, saver, thread_id):
    graph = CHAT.compile(saver)
    first = metered(wire, graph.invoke, user(TURNS), on(thread_id))
    return first, median(metered(wire, graph.invoke, user(turn), on(thread_id)) for turn in range(TURNS + 1, TURNS + 8))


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
            card["a cold turn with no fork"], card["a turn with no fork"] = _turns(wire, cold, "1")
        card["making an overlay"] = metered(wire, lambda: saver.fork("overlay", mode="overlay"), rtt_ms=0)
        with open_saver(OURS, wire.port) as cold:
            card["a cold turn in its source"], card["a turn in its source"] = _turns(wire, cold, "2")
            card["a cold turn in the overlay"], card["a turn in the overlay"] = _turns(
                wire, cold.open_fork("overlay"), "2"
            )
        card["making a copy"] = metered(wire, lambda: saver.fork("copy", mode="copy"), rtt_ms=0)
    return {OURS: card}
