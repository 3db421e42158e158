"""A migration from PostgreSQL and back."""

import time

from benchmarks.harness import BUCKET, CHAT, OURS, POSTGRES, backend, on, open_saver, postgres_url, user
from langgraph_tigris import migrate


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
