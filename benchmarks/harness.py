"""Opening each saver on an empty server, and metering work across the delayed wire."""

import math
import random
import statistics
import time
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pydoc_data.topics import topics

import boto3
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks import servers
from benchmarks.wire import Wire

BUCKET = "benchmark"
RTT_MS = 20
OURS, S3_PEERS, POSTGRES = "ours", ["tigris-0.1", "objectstorage"], "postgres"
# Enough for the largest table to stay in memory.
POSTGRES_OPTIONS = ["--shared_buffers=1GB", "--work_mem=64MB"]
POOL = 32
WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha()]


def prose(seed, words):
    """Text with English word frequencies and no repeated passages."""
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def on(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def single(state, node):
    return StateGraph(state).add_node("node", node).add_edge(START, "node")


CHAT = single(MessagesState, lambda state: {"messages": [("ai", prose(len(state["messages"]), 250))]})


def user(turn):
    return {"messages": [("user", prose(-turn - 10**6, 40))]}


def postgres_url(port):
    return f"postgresql://postgres@127.0.0.1:{port}/postgres"


def _opener(name, port, asynchronous, **options):
    endpoint = f"http://127.0.0.1:{port}"
    if name == POSTGRES:
        from langgraph.checkpoint.postgres import PostgresSaver

        return PostgresSaver.from_conn_string(postgres_url(port))
    if name == "objectstorage":
        from langgraph_checkpoint_objectstorage import ObjectStorageSaver

        url = f"s3://{BUCKET}/state"
        return nullcontext(ObjectStorageSaver.from_conn_string(url, endpoint_url=endpoint, skip_instance_cache=True))
    if name == OURS:
        from langgraph_tigris import TigrisSaver
        from langgraph_tigris.aio import AsyncTigrisSaver
    else:
        from langgraph.checkpoint.tigris import TigrisSaver
        from langgraph.checkpoint.tigris.aio import AsyncTigrisSaver
    return (AsyncTigrisSaver if asynchronous else TigrisSaver).from_conn_string(
        BUCKET, endpoint_url=endpoint, **options
    )


@contextmanager
def open_saver(name, port, serde=None, **options):
    """A new saver with nothing cached, as a new process would have."""
    with _opener(name, port, False, **options) as saver:
        saver.serde = serde or saver.serde
        if hasattr(saver, "setup"):
            saver.setup()
        yield saver


@asynccontextmanager
async def _pooled_postgres(port):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(postgres_url(port), min_size=POOL, kwargs=options, open=False) as pool:
        await pool.wait()
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield saver


@asynccontextmanager
async def open_async_saver(name, port):
    async with _pooled_postgres(port) if name == POSTGRES else _opener(name, port, True) as saver:
        yield saver


@contextmanager
def backend(name):
    """Yields a wire to an empty server, and a function that gives the bytes stored there."""
    if name == POSTGRES:
        import psycopg

        with servers.postgres(*POSTGRES_OPTIONS) as port, Wire(port, http=False) as wire:

            def table_bytes():
                with psycopg.connect(postgres_url(port)) as database:
                    query = "select sum(pg_total_relation_size(relid)) from pg_stat_user_tables"
                    return int(database.execute(query).fetchone()[0])

            yield wire, table_bytes
    else:
        with servers.minio() as port, Wire(port) as wire:
            bucket = boto3.Session().resource("s3", endpoint_url=f"http://127.0.0.1:{port}").Bucket(BUCKET)
            bucket.create()
            yield wire, lambda: sum(stored.size for stored in bucket.objects.all())


def metered(wire, work, *args, rtt_ms=RTT_MS):
    wire.reset(rtt_ms)
    start = time.perf_counter()
    work(*args)
    ms = (time.perf_counter() - start) * 1000
    counts = wire.reset()
    # Tigris's list prices: $5 per million PUT, COPY or LIST, and $0.50 per million GET or HEAD.
    usd = 5 * (counts["PUT"] + counts["COPY"] + counts["LIST"]) + 0.5 * (counts["GET"] + counts["HEAD"])
    moved = (counts["up"] + counts["down"]) / 1000
    return {"ms": ms, "trips": counts["trips"], "requests": counts["requests"], "kB moved": moved, "$ per million": usd}


def median(runs):
    runs = list(runs)
    return {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}


def percentiles(times):
    times = sorted(times)
    slow = times[math.ceil(0.99 * len(times)) - 1]
    return {"ms": statistics.median(times), "99th percentile ms": slow, "samples": len(times)}


def cold(name, wire, builder, work, serde=None, rtt_ms=RTT_MS):
    """The median of `work(graph)` on three new savers."""

    def once():
        with open_saver(name, wire.port, serde) as saver:
            return metered(wire, work, builder.compile(saver), rtt_ms=rtt_ms)

    return median(once() for _ in range(3))
