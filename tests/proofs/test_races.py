"""Seeded schedules of `thread_race`."""

import pytest

from langgraph_tigris._checkpoints import pieces
from tests.proofs.thread_race import Race
from tests.support.simulation import parts, schedules


@pytest.fixture(autouse=True)
def _small_values_count_as_large(monkeypatch):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)


@pytest.mark.parametrize("seeds", parts(70, 10_000), ids=str)
def test_races_on_a_thread(seeds):
    seen = schedules(lambda seed: Race(seed).run(), seeds)
    assert seen.keys() >= {
        "recognized runs",
        "states of subgraphs",
        "objects freed",
        "objects rekeyed",
        "searches checked",
        "titles checked",
        "puts that a fence stopped",
        "threads expired",
        "deletes that failed halfway",
        "checkpoints owed to a copy",
    }
