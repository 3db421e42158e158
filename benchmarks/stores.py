"""The store beside PostgresStore with pgvector, and a migration from PostgreSQL and back."""

import random
import time
from contextlib import contextmanager

from langgraph.store.base import PutOp

from benchmarks.harness import (
    BUCKET,
    CHAT,
    OURS,
    POSTGRES,
    backend,
    median,
    metered,
    on,
    open_saver,
    postgres_url,
    prose,
    user,
)
from langgraph_tigris import TigrisStore, migrate

DIMS = 384


def _embed(texts):
    """Random vectors, so that no model's time is in the figures."""
    return [[generator.uniform(-1, 1) for _ in range(DIMS)] for generator in map(random.Random, texts)]


@contextmanager
def _open_store(name, port):
    from langgraph.store.postgres import PostgresStore

    index = {"dims": DIMS, "embed": _embed, "fields": ["text"]}
    if name == OURS:
        opening = TigrisStore.from_conn_string(BUCKET, endpoint_url=f"http://127.0.0.1:{port}", index=index)
    else:
        opening = PostgresStore.from_conn_string(postgres_url(port), index=index)
    with opening as opened:
        opened.setup()
        yield opened


def _item(number):
    return {"text": prose(number, 30), "group": number % 50}


def _measure(name, wire, size):
    namespace, card = (f"size-{size}",), {}
    with _open_store(name, wire.port) as writer:
        for start in range(0, size, 100):
            writer.batch([PutOp(namespace, str(number), _item(number)) for number in range(start, start + 100)])
        card[f"{size}: put"] = median(metered(wire, writer.put, namespace, str(n), _item(n)) for n in range(5))
        card[f"{size}: get"] = median(metered(wire, writer.get, namespace, str(n)) for n in range(5))
    searches = {"newest": {}, "filtered": {"filter": {"group": 7}}, "semantic": {"query": _item(7)["text"]}}
    for label, options in searches.items():
        with _open_store(name, wire.port) as reader:

            def search(reader=reader, options=options):
                found = reader.search(namespace, **options)
                assert found[0].value["group"] == 7 or not options

            card[f"{size}: {label}, cold"] = metered(wire, search)
            card[f"{size}: {label}, warm"] = median(metered(wire, search) for _ in range(3))
    return card


def store():
    cards = {OURS: {}, POSTGRES: {}}
    for name, card in cards.items():
        with backend(name) as (wire, _):
            for size in (100, 1000, 10_000):
                card |= _measure(name, wire, size)
    return cards


def migration():
    """20 chats of 25 turns, with no added delay."""
    card = {}
    with backend(POSTGRES) as first, backend(OURS) as bucket, backend(POSTGRES) as last:
        with open_saver(POSTGRES, first[0].port) as saver:
            graph = CHAT.compile(saver)
            for turn in range(20 * 25):
                graph.invoke(user(turn), on(str(turn % 20)))
        steps = {
            "PostgreSQL to MinIO": (postgres_url(first[0].port), f"s3://{BUCKET}", first[1], bucket[1]),
            "MinIO to PostgreSQL": (f"s3://{BUCKET}", postgres_url(last[0].port), bucket[1], last[1]),
        }
        for label, (source, target, before, after) in steps.items():
            start = time.perf_counter()
            report = migrate(source, target, endpoint_url=f"http://127.0.0.1:{bucket[0].port}")
            rate = report.checkpoints / (time.perf_counter() - start)
            card[label] = {"checkpoints": report.checkpoints, "a second": rate}
            card[label] |= {"kB before": before() / 1000, "kB after": after() / 1000}
    return {OURS: card}
