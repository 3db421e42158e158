"""Seeded schedules of `thread_race`."""

import pytest

from langgraph_tigris._checkpoints import pieces
from tests.proofs.thread_race import Race
from tests.support.simulation import LONG, schedules

SCHEDULES = 10_000 if LONG else 120


@pytest.fixture(autouse=True)
def _small_values_count_as_large(monkeypatch):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)


@pytest.mark.parametrize("part", range(2))
def test_races_on_a_thread(part):
    seen = schedules(lambda seed: Race(seed).run(), range(part, SCHEDULES, 2))
    assert seen.keys() >= {
        "states of subgraphs",
        "objects freed",
        "objects rekeyed",
        "searches checked",
        "puts that a fence stopped",
        "threads expired",
        "deletes that failed halfway",
        "checkpoints owed to a copy",
    }
