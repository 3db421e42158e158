"""Items that version 0.1 wrote, before `upgrade` and after it."""

import struct
import time

import pytest

from langgraph_tigris import DamagedObjectError, UpgradeReport, open_persistence
from langgraph_tigris._io.requests import Get
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._store import upgrade
from tests.support.backends import checked, counting
from tests.support.items import put_old, stored_values
from tests.support.shell import Shell

N = ("users", "Ann")
INDEX = {"dims": 2, "embed": lambda texts: [[1, 0] for _ in texts]}


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch):
    monkeypatch.setattr(upgrade, "_WAIT_SECONDS", 0)


@pytest.fixture(params=["memory", "minio"])
def old(request, make_backend):
    """A prefix that `setup` has not marked."""
    backend = make_backend(request.param)
    backend.delete(f"{backend.prefix}upgraded/store")
    return backend


def everything(store):
    return [item.dict() for query in (None, "q") for item in store.search((), query=query, refresh_ttl=False)]


def test_old_items_keep_their_times_ttl_and_vectors(old, caplog):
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
    assert caplog.text.count("langgraph-tigris upgrade") == 1

    assert old.saver().upgrade(progress=lambda report: calls.append(report.items)) == UpgradeReport(4)
    assert (calls, old.keys("store/"), old.keys("stamps/")) == ([4], [], [])
    cold = old.store(INDEX)
    assert everything(store) == everything(cold) == before
    with counting(checked(cold)) as tally:
        cold.put(N, "new", {}, index=False)
    assert (tally.kinds, cold.sweep_ttl(), cold.upgrade().items) == ({"Put": 1, "List": 1}, 1, 0)


def test_a_rolling_deploy(old):
    store = old.store()
    key = put_old(store, N, "k", {"by": "old"}, skew=-5)
    created_at = store.get(N, "k").created_at
    store.put(N, "k", {"by": "new"})
    assert (store.get(N, "k").value, store.get(N, "k").created_at) == ({"by": "new"}, created_at)
    put_old(store, N, "k", {"by": "old, an hour ahead"}, skew=3600)
    assert [item.value for item in store.search(N)] == [{"by": "old, an hour ahead"}]
    old.store().delete(N, "k")
    for _ in range(2):
        old.pass_time(7200)
        old.store().sweep_ttl()
        assert (old.store().get(N, "k"), old.keys("store/")) == (None, [key])
    old.delete(put_old(store, N, "other", {}))
    store.upgrade()
    assert (store.search(()), store.list_namespaces()) == ([], [])


def test_a_bad_old_item_holds_back_only_the_marker(memory, monkeypatch, capsys):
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


def test_erase_takes_both_layers_and_an_old_pods_later_put_survives_the_upgrade(memory):
    put_old(memory.store(), N, "old", {"secret": 1})
    memory.store().put(N, "new", {"secret": 2})
    with open_persistence(memory.url) as persistence:
        assert persistence.erase("ann", [N]).items == 2
    assert (stored_values(memory.store()), memory.size()) == ([], 0)
    put_old(memory.store(), N, "later", {}, skew=-60)
    memory.store().upgrade()
    assert [item.key for item in memory.store().search(N)] == ["later"]


def test_an_erasure_does_not_uncover_an_old_item_that_a_reader_had_fetched(memory, monkeypatch):
    """The reader's GET is answered before the erasure, and its LIST after."""
    store, bucket = memory.store(), memory.connection.driver.bucket
    key = put_old(store, ("n",), "k", {"v": "old"})
    store.put(("n",), "k", {"v": "new"})
    early, perform = [bucket.perform(Get(key))], bucket.perform
    store._run(Erasure(store._ctx).items([("n",)], False))
    monkeypatch.setattr(bucket, "perform", lambda r: early.pop() if early and r == Get(key) else perform(r))
    assert (memory.store().get(("n",), "k"), early) == (None, [])
