"""A migration from PostgreSQL, a second pass, and the way back."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import BUCKET, CHAT, OURS, POSTGRES, backend, on, open_saver, postgres_url, user
from langgraph_tigris import migrate

THREADS, TURNS = 20, 25


def _timed(source, target, port):
    start = time.perf_counter()
    report = migrate(source, target, endpoint_url=f"http://127.0.0.1:{port}")
    return {"checkpoints": report.checkpoints, "a second": report.checkpoints / (time.perf_counter() - start)}


def _there_and_back(first):
    card, spawn = {}, multiprocessing.get_context("spawn")
    with (
        backend(OURS) as bucket,
        backend(POSTGRES) as last,
        ProcessPoolExecutor(1, spawn) as pool,
    ):
        inwards = (postgres_url(first[0].port), f"s3://{BUCKET}", first[1], bucket[1])
        steps = {
            "PostgreSQL to MinIO": inwards,
            "the same, with nothing new": inwards,
            "MinIO to PostgreSQL": (f"s3://{BUCKET}", postgres_url(last[0].port), bucket[1], last[1]),
        }
        for label, (*ends, before, after) in steps.items():
            bucket[0].reset()
            card[label] = pool.submit(_timed, *ends, bucket[0].port).result()
            card[label] |= {"requests a thread": bucket[0].reset()["requests"] / THREADS}
            card[label] |= {"kB before": before() / 1000, "kB after": after() / 1000}
    return card


def migration():
    """With no added delay."""
    with backend(POSTGRES) as first:
        with open_saver(POSTGRES, first[0].port) as saver:
            graph = CHAT.compile(saver)
            for turn in range(THREADS * TURNS):
                graph.invoke(user(turn), on(str(turn % THREADS)))
        return {OURS: _there_and_back(first)}
