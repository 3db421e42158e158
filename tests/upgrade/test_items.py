"""Items that version 0.1 wrote, before the migration and after it."""

import struct
import time

import pytest

from langgraph_tigris import DamagedObjectError, UnsupportedError, UpgradeReport, open_persistence
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.requests import Get
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._upgrade import items
from langgraph_tigris.aio import AsyncTigrisStore
from tests.support.backends import checked, counting, wait_for_the_background
from tests.support.items import put_old, stored_values
from tests.support.shell import Shell
from tests.support.simulation import World

N = ("users", "Ann")
INDEX = {"dims": 2, "embed": lambda texts: [[1, 0] for _ in texts]}


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch):
    monkeypatch.setattr(items, "_WAIT_SECONDS", 0)


@pytest.fixture(params=["memory", "minio"])
def old(request, make_backend):
    return make_backend(request.param)


def everything(store):
    return [item.dict() for query in (None, "q") for item in store.search((), query=query, refresh_ttl=False)]


def test_old_items_keep_their_times_ttl_and_vectors(old):
    store, calls = old.store(INDEX), []
    put_old(store, N, "vector", {"n": 1}, vectors=[struct.pack("<2f", 3, 4)], skew=-100)
    put_old(store, N, "refreshed", {"n": 2}, ttl=10, refreshed_until=time.time() + 1000, skew=-90)
    put_old(store, N, "expired", {"n": 3}, ttl=10, skew=-80)
    put_old(store, ("L" * 80,), "K" * 80, {"n": 4}, skew=-70)
    store.setup()
    before = everything(store)
    assert [(item["value"]["n"], item["score"]) for item in before[3:]] == [
        (1, pytest.approx(0.6)),
        (4, None),
        (2, None),
    ]
    assert store.get(N, "vector").updated_at.timestamp() == pytest.approx(time.time() - 100, abs=30)
    assert (store.get(N, "expired"), store.list_namespaces()) == (None, [("L" * 80,), N])
    assert len(old.keys("store/")) == 4

    assert old.saver().upgrade(progress=lambda report: calls.append(report.items)) == UpgradeReport(4)
    assert (calls, old.keys("store/"), old.keys("stamps/")) == ([4], [], [])
    cold = old.store(INDEX)
    assert everything(store) == everything(cold) == before
    with counting(checked(cold)) as tally:
        cold.put(N, "new", {}, index=False)
    assert (tally.kinds, cold.sweep_ttl(), cold.upgrade().items) == ({"Put": 1, "List": 1}, 1, 0)


@pytest.fixture
def _no_background(monkeypatch):
    """As if the migration had yet to get there."""
    monkeypatch.setattr(Driver, "_start", lambda self, op: None)


@pytest.mark.usefixtures("_no_background")
def test_puts_and_deletes_count_before_the_migration_and_after(old):
    store = old.store()
    keys = [put_old(store, N, "ahead", {"by": "old"}, skew=3600), put_old(store, N, "k", {"by": "old"}, skew=-5)]
    created_at = store.get(N, "k").created_at
    old.store().put(N, "k", {"by": "new"})
    assert (store.get(N, "k").value, store.get(N, "k").created_at) == ({"by": "new"}, created_at)
    old.store().put(N, "ahead", {"by": "new"})
    assert [item.value for item in store.search(N)] == [{"by": "new"}] * 2
    for key in ("k", "ahead"):
        store.delete(N, key)
    for _ in range(2):
        old.pass_time(7200)
        old.store().sweep_ttl()
        assert (old.store().get(N, "k"), old.keys("store/")) == (None, keys)
    store.upgrade()
    assert (store.search(()), store.list_namespaces()) == ([], [])


def test_the_first_put_starts_the_migration(old):
    put_old(old.store(), N, "old", {"n": 1}, skew=-5)
    old.store().put(("other",), "new", {"n": 2})
    wait_for_the_background()
    assert old.keys("store/") == old.keys("stamps/") == []
    assert [item.key for item in old.store().search(())] == ["new", "old"]


def test_a_snapshot_waits_for_the_migration_and_refuses_to_lack_an_item(memory):
    keys = [put_old(memory.store(), N, name, {}) for name in "ab"]
    memory.write(keys[1], b"nonsense")
    with pytest.raises(UnsupportedError, match=keys[1]):
        memory.saver().snapshot("s")
    memory.delete(keys[1])
    put_old(memory.store(), N, "c", {})
    memory.saver().snapshot("s")
    assert [item.key for item in memory.saver().fork("exp", snapshot="s").store().search(N)] == ["c", "a"]


def test_pods_that_migrate_at_once_lose_no_item_and_bring_none_back(monkeypatch):
    monkeypatch.setattr(items, "_WAIT_SECONDS", 3)

    async def write(store):
        await store.aput(N, "a", {"v": "new"})
        await store.adelete(N, "b")

    async def read(store):
        assert "c" in [item.key for item in await store.asearch(N)]

    for seed in range(40):
        world = World(seed)
        for key in "abc":
            put_old(world.open(), N, key, {"v": "old"}, skew=-5)
        pods = [world.open(AsyncTigrisStore) for _ in range(5)]
        world.race(write(pods[0]), pods[1].upgrade(), pods[2].upgrade(), read(pods[3]), read(pods[4]))
        found = {item.key: item.value["v"] for item in world.open(AsyncTigrisStore).search(N)}
        assert (found, world.keys("store/")) == ({"a": "new", "c": "old"}, []), seed


@pytest.mark.usefixtures("_no_background")
def test_a_bad_old_item_holds_back_no_other(memory, monkeypatch, capsys):
    keys = [put_old(memory.store(), N, name, {"name": name}) for name in "abc"]
    memory.write(keys[1], b"nonsense")
    with pytest.raises(DamagedObjectError, match=keys[1]):
        memory.store().search(N)
    shell = Shell(memory, monkeypatch, capsys)
    assert list(shell.json("upgrade", code=5)["skipped"]) == memory.keys("store/") == [keys[1]]
    memory.store().put(N, "b", {"name": "b"})
    assert [item.key for item in memory.store().search(N)] == ["b", "c", "a"]
    assert "is upgraded" in shell("upgrade").out
    assert (memory.keys("store/"), len(memory.store().search(N))) == ([], 3)


def test_erase_takes_old_items_and_one_from_a_slow_clock_after_it_survives(memory):
    put_old(memory.store(), N, "old", {"secret": 1})
    memory.store().put(N, "new", {"secret": 2})
    with open_persistence(memory.url) as persistence:
        assert persistence.erase("ann", [N]).items == 2
    assert (stored_values(memory.store()), memory.size()) == ([], 0)
    put_old(memory.store(), N, "later", {}, skew=-60)
    for _ in range(2):
        assert [item.key for item in memory.store().search(N)] == ["later"]
        memory.store().upgrade()


@pytest.mark.usefixtures("_no_background")
def test_an_erasure_does_not_uncover_an_old_item_that_a_reader_had_fetched(memory, monkeypatch):
    """The reader's GET is answered before the erasure, and its LIST after."""
    store, bucket = memory.store(), memory.connection.driver.bucket
    key = put_old(store, ("n",), "k", {"v": "old"})
    store.put(("n",), "k", {"v": "new"})
    put_old(store, ("other",), "k", {})
    early, perform = [bucket.perform(Get(key))], bucket.perform
    store._run(Erasure(store._ctx).items([("n",)], False))
    monkeypatch.setattr(bucket, "perform", lambda r: early.pop() if early and r == Get(key) else perform(r))
    assert (memory.store().get(("n",), "k"), early) == (None, [])
