"""The store's sweep beside a put of the item that it is deleting."""

from collections import Counter

import pytest

from langgraph_tigris._io.requests import Delete, Get, List
from langgraph_tigris.aio import AsyncTigrisStore
from tests.support.simulation import LONG, World, schedules

SCHEDULES = 2000 if LONG else 200
LOST_PUTS = [1682]
loses_a_put = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="A put stops waiting for a stalled sweep after a minute, and the sweep's DELETE then takes the new value.",
)


def race_on_an_item(seed):
    """An item has expired, and two sweeps go for it while it is read and put again."""
    world, new = World(seed), {"version": "new"}
    world.open(AsyncTigrisStore).put(("n",), "k", {"version": "old"}, ttl=1)
    world.now += world.random.choice([59.9, 61])
    state, seen = {}, Counter()

    async def put_again():
        await world.open(AsyncTigrisStore).aput(("n",), "k", new, ttl=world.random.choice([None, 100]))
        state["put"] = True

    async def read():
        store = world.open(AsyncTigrisStore)
        for _ in range(3):
            acknowledged = "put" in state
            item, found = await store.aget(("n",), "k"), await store.asearch(("n",))
            assert not acknowledged or [item and item.value, *(each.value for each in found)] == [new, new]

    async def sweep():
        seen["items swept"] += await world.open(AsyncTigrisStore).sweep_ttl()

    world.race(put_again(), read(), sweep(), sweep())
    world.race(sweep(), read())
    return seen


def test_a_sweep_never_takes_an_item_that_was_put_again():
    seen = schedules(race_on_an_item, (seed for seed in range(SCHEDULES) if seed not in LOST_PUTS))
    assert seen["items swept"] > 0


@loses_a_put
@pytest.mark.parametrize("seed", LOST_PUTS)
def test_a_schedule_in_which_a_sweep_stalls(seed):
    race_on_an_item(seed)


@loses_a_put
def test_a_put_survives_a_sweep_whose_delete_arrives_a_minute_late(monkeypatch):
    world = World()
    store = world.open(AsyncTigrisStore)
    store.put(("n",), "k", {"version": "old"}, ttl=1)
    world.now += 61

    def put_and_perform(request):
        if isinstance(request, Delete) and request.keys[0].endswith(".item"):
            monkeypatch.undo()
            world.now += 61
            store.put(("n",), "k", {"version": "new"})
        return type(world.bucket).perform(world.bucket, request)

    monkeypatch.setattr(world.bucket, "perform", put_and_perform)
    world.race(world.open(AsyncTigrisStore).sweep_ttl())
    assert [item.value for item in world.open(AsyncTigrisStore).search(("n",))] == [{"version": "new"}]


def test_a_put_waits_for_the_second_of_two_sweeps():
    world = World()
    world.open(AsyncTigrisStore).put(("n",), "k", {"version": "old"}, ttl=1)
    world.now += 61
    putting = world.open(AsyncTigrisStore).aput(("n",), "k", {"version": "new"})
    wave = putting.send(None)
    # Between the put's listing and its GET, one sweep takes the item, and the other still has its claim.
    answers = [None if isinstance(request, Get) else world.bucket.perform(request) for request in wave]
    assert [type(request) for request in putting.send(answers)] == [List]
    putting.close()
