"""Seeded schedules of `thread_race`. A change to the requests of any actor changes which seeds meet a known fault."""

import pytest

from langgraph_tigris._checkpoints import pieces
from tests.proofs.thread_race import OWN_OBJECTS, Race, TakenFromItsOwnPut
from tests.support.simulation import LONG, schedules

SCHEDULES = 500 if LONG else 120
MISSED_MANIFEST = "A delete lists a large value but misses its new manifest, so the value goes before that is hidden."
KNOWN_FAULTS = [
    (OWN_OBJECTS, TakenFromItsOwnPut, [37, 76, 91, 111, 123, 149, 174, 228, 304, 309, 363, 426, 439]),
    (MISSED_MANIFEST, AssertionError, [440]),
]
FAILING = {
    seed: pytest.mark.xfail(strict=True, raises=error, reason=cause)
    for cause, error, seeds in KNOWN_FAULTS
    for seed in seeds
}


@pytest.fixture(autouse=True)
def _small_values_count_as_large(monkeypatch):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)


@pytest.mark.parametrize("part", range(2))
def test_races_on_a_thread(part):
    seen = schedules(lambda seed: Race(seed).run(), (s for s in range(part, SCHEDULES, 2) if s not in FAILING))
    assert seen.keys() >= {
        "states of subgraphs",
        "objects freed",
        "threads expired",
        "deletes that failed halfway",
        "checkpoints owed to a copy",
    }


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=mark) for seed, mark in FAILING.items()])
def test_a_schedule_with_a_known_fault(seed):
    Race(seed).run()
