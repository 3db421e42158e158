"""Run the benchmarks, or those named, and write docs/performance.json and docs/performance.png.

python -m benchmarks [NAME ...]
"""

import json
import os
import sys
from pathlib import Path

from benchmarks import (
    agents,
    chart,
    export,
    forks,
    load,
    migration,
    recall,
    servers,
    shapes,
    store_load,
    stores,
    threads,
    turns,
)

WORK = [turns.scorecard, turns.long_thread, turns.pods, turns.delta_channel, shapes.shapes]
WORK += [agents.agents, turns.near_database, turns.tail, load.concurrency, load.concurrent_peers, load.memory]
WORK += [stores.store, stores.large_store, stores.many_users, agents.deepagents_ls, recall.recall, migration.migration]
WORK += [store_load.store_burst, store_load.store_writers, threads.thread_index, export.export, forks.forks]
RESULTS = Path(__file__).parent.parent / "docs" / "performance.json"


def _rounded(value):
    """A small figure, such as a recall or an error, keeps three digits."""
    return round(value, 1) if abs(value) >= 10 else float(f"{value:.3g}")


def main(names):
    known = {work.__name__: work for work in WORK}
    if names - known.keys():
        raise SystemExit(f"The benchmarks are: {' '.join(known)}")
    # Spares the peers a 30 s stall of MinIO after an empty PUT. Ours does not need it.
    os.environ.update(servers.OFFLINE_ENV, BOTO_EXPERIMENTAL__NO_EMPTY_CONTINUE="true")
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
    results = json.loads(RESULTS.read_text()) if names and RESULTS.exists() else {}
    for name in [name for name in known if name in names or not names]:
        cards = results[name] = known[name]()
        for saver, card in cards.items():
            for work, figures in card.items():
                figures.update((figure, _rounded(value)) for figure, value in figures.items())
                print(f"{name:17}{saver:17}{work:38}", *(f"{k}={v:,}" for k, v in figures.items()), flush=True)
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        if name == "scorecard":
            chart.draw(cards, RESULTS.with_suffix(".png"))


if __name__ == "__main__":
    main(set(sys.argv[1:]))
