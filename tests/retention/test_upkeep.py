"""Garbage goes without a sweep, at a cost that follows the garbage, and a process that freezes harms nothing."""

import logging
import threading
from collections import Counter
from itertools import count

import pytest

from langgraph_tigris import ConfigurationError, TigrisCache, TigrisSaver
from langgraph_tigris._admin.doctor import Doctor
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._io import notes
from langgraph_tigris._io.requests import Delete, Get, Put
from langgraph_tigris._locks.tickets import RELEASED, read_top
from langgraph_tigris._retention import upkeep
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._retention.upkeep import Upkeep
from tests.support.backends import DAY, HOUR, counting, every_version, versioned
from tests.support.graphs import nested, on, put, said, script, talk
from tests.support.simulation import Stepping, World, driven

LATER = 2 * HOUR


def collect(holder, area=notes.THREADS, idle=None, spare=False):
    while holder._run(Upkeep(holder._ctx, area, idle, spare).run()):
        pass


def stored(world, part=""):
    return [meta.key for meta in world.bucket.scan("", "") if part in meta.key]


def on_a_server(saver):
    """There a run claims its thread, and its ticket lingers."""
    saver._ctx.leases.linger_seconds = 1.0
    return saver


def write(world, background, **options):
    saver = world.open(TigrisSaver, **options)
    put(saver, on("writer"))
    background.wait(saver._connection, 30)


def test_what_was_pruned_deleted_or_idle_goes_when_any_process_writes(background, monkeypatch):
    world = World()
    monkeypatch.setattr(background, "is_on", False)
    saver = world.open(TigrisSaver)
    for thread_id in ("pruned", "deleted", "idle", "held"):
        talk(saver, on(thread_id), 3)
    saver.prune(["pruned"])
    saver.delete_thread("deleted")
    for thread_id in ("held", "pruned"):
        saver.hold(thread_id)
    swept = world.clone()
    swept.now += LATER
    swept.open(TigrisSaver).sweep()
    monkeypatch.setattr(background, "is_on", True)

    world.now += LATER
    write(world, background)
    assert [key for key in world.keys() if "writer" not in key] == swept.keys()
    assert (stored(world, "due/"), stored(world, "deleted")) == ([], [])
    for _ in range(2):
        world.now += LATER
        write(world, background, ttl={"default_ttl": 180})
    assert [key for key in stored(world, "idle") if "!idle-" not in key] == []
    assert [said(world.open(TigrisSaver), on(each)) for each in ("held", "pruned")] == [script(3)] * 2


def test_a_process_looks_once_in_a_while_however_many_savers_it_opens(background, monkeypatch):
    world, looks = World(), []
    run = Upkeep.run
    monkeypatch.setattr(Upkeep, "run", lambda self: looks.append(threading.current_thread()) or run(self))
    for _ in range(20):
        world.now += 10
        write(world, background)
    assert len(looks) == 3
    assert threading.current_thread() not in looks


def test_with_nothing_overdue_a_look_is_one_listing():
    world = World()
    saver = on_a_server(world.open(TigrisSaver))
    talk(saver, on("t"), 2)
    saver.prune(["t"])
    collect(saver, idle=DAY)
    world.now += 600
    other = on_a_server(world.open(TigrisSaver))
    with counting(other) as tally:
        collect(other, idle=DAY)
    assert tally.kinds == {"List": 1}


def test_the_cost_follows_the_garbage_and_a_share_is_bounded(monkeypatch):
    monkeypatch.setattr(upkeep, "SHARE", 4)
    costs = []
    for others in (0, 200):
        world = World()
        saver = world.open(TigrisSaver)
        for number in range(others):
            put(saver, on(f"other-{number}"))
        for number in range(10):
            saver.delete_thread(f"gone-{number}")
        world.now += LATER
        with counting(saver) as tally:
            assert saver._run(Upkeep(saver._ctx, notes.THREADS).run())
            assert len(stored(world, "!fence")) == 6
            collect(saver)
        assert stored(world, "gone-") == []
        assert max(map(len, tally.waves)) <= 4
        costs.append(tally.kinds)
    assert costs[0] == costs[1]


def test_threads_that_are_spared_do_not_keep_older_ones_from_expiring(monkeypatch):
    monkeypatch.setattr(upkeep, "SHARE", 2)
    world = World()
    saver = world.open(TigrisSaver)
    put(saver, on("oldest"))
    for number in range(5):
        nested(saver).invoke({"text": "a"}, on(f"waits-{number}"))
    world.now += DAY
    collect(saver, idle=HOUR, spare=True)
    assert sorted(row.thread_id for row in saver.search_threads()) == [f"waits-{number}" for number in range(5)]


def test_an_inbox_costs_the_same_after_waiting_threads_have_expired():
    costs = []
    for expired in (0, 30):
        world = World()
        saver = world.open(TigrisSaver)
        graph = nested(saver, depth=1)
        for number in range(expired):
            graph.invoke({"text": "a"}, on(f"old-{number}"))
        world.now += DAY
        for number in range(3):
            graph.invoke({"text": "a"}, on(f"new-{number}"))
        assert len(saver.sweep(HOUR).threads) == expired
        with counting(reader := world.open(TigrisSaver)) as tally:
            assert len(reader.search_threads(status="interrupted", limit=5)) == 3
        costs.append(tally.kinds)
    assert costs[0] == costs[1]


def test_expired_and_deleted_items_and_cache_entries_go():
    world = World()
    saver = world.open(TigrisSaver)
    store, cache = saver.store(), saver.cache()
    store.put(("ann",), "short", {"a": 1}, ttl=5)
    store.put(("ann",), "refreshed", {"a": 1}, ttl=600)
    store.put(("bob",), "lasting", {"a": 1})
    store.put(("cy",), "deleted", {"a": 1})
    store.delete(("cy",), "deleted")
    cache.set({(("node",), "short"): (1, 60), (("node",), "again"): (1, 60), (("node",), "lasting"): (1, None)})
    cache.set({(("node",), "again"): (2, 100 * DAY)})
    for _ in range(3):
        world.now += 8 * HOUR
        collect(store, notes.ITEMS)
        assert store.get(("ann",), "refreshed", refresh_ttl=True)
    for _ in range(4):
        world.now += 9 * DAY
        collect(store, notes.ITEMS)
    collect(cache, notes.CACHE)
    assert [key.split("/")[1] for key in stored(world, "items/")] == ["bob"]
    assert [key.rpartition("/")[2] for key in world.keys("cache/")] == ["again.item", "lasting.item"]


def test_the_puts_to_a_namespace_share_a_note():
    world = World()
    store = world.open(TigrisSaver).store(ttl={"default_ttl": 60})
    with counting(store) as tally:
        for number in range(5):
            store.put(("ann",), str(number), {"a": 1})
    assert sum(isinstance(request, Put) and "due/" in request.key for request in tally.requests) == 1


def test_writes_to_a_store_and_a_cache_start_a_share(background):
    world = World()
    store, cache = world.open(TigrisSaver).store(), world.open(TigrisCache)
    for name in ("first", "second"):
        store.put((name,), "k", {"a": 1}, ttl=1)
        cache.set({((name,), "k"): (1, 60)})
        for holder in (store, cache):
            background.wait(holder._connection, 30)
        world.now += LATER
    holding = [meta.key for meta in world.bucket.scan("", "") if meta.size]
    assert [sum(name in key for key in holding) for name in ("first", "second")] == [0, 2]


def test_the_tickets_of_processes_that_ended_go_but_never_a_claim_on_the_thread_as_it_stands():
    world = World()
    for number in range(3):
        talk(on_a_server(world.open(TigrisSaver)), on(f"t{number}"), 1)
    saver = on_a_server(world.open(TigrisSaver))
    current = f"locks/t0/{saver._run(read_top(saver._ctx, NamespaceRef.of(saver._ctx, 't0', ''))).base}.next"
    world.bucket.perform(Put(current, RELEASED))
    assert len(world.keys("locks/")) == 4
    world.now += LATER
    collect(saver)
    assert world.keys("locks/") == [current]


def test_an_erasure_leaves_no_name_in_a_note_and_its_remnants_go(monkeypatch):
    monkeypatch.setattr(upkeep, "_SCAN_PAGES", 1)
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("uma-chat", user_id="uma"), 2)
    saver.prune(["uma-chat"])
    saver.store().put(("uma", "facts"), "k", {"a": 1}, ttl=600)
    saver.cache().set({(("uma",), "k"): (1, 600)})
    for number in range(400):
        put(saver, on(f"other-{number}"))
    assert len([key for key in stored(world, "due/") if "uma" in key]) == 3
    erase(saver)
    assert [key for key in stored(world, "due/") if "uma" in key] == []
    world.now += 9 * DAY
    for area in notes.AREAS:
        collect(saver, area)
    assert stored(world, "uma") == stored(world, "due/") == []


def erase(saver):
    saver.erase("uma")
    saver._run(Erasure(saver._ctx).items([("uma",)], False))


def test_an_erasure_takes_the_old_versions_of_notes(minio):
    saver = versioned(minio).saver()
    talk(saver, on("uma-chat", user_id="uma"), 2)
    saver.prune(["uma-chat"])
    saver.store().put(("uma",), "k", {"a": 1}, ttl=600)
    assert len([key for key in every_version(minio) if "/due/" in key]) == 2
    erase(saver)
    assert [key for key in every_version(minio) if "/due/" in key] == []


def test_a_fork_collects_its_own_garbage_and_expires_nothing(background):
    world = World()
    saver = world.open(TigrisSaver, ttl={"default_ttl": 60})
    talk(saver, on("old"), 2)
    talk(saver, on("pruned"), 2)
    background.wait(saver._connection, 30)
    fork = saver.fork("f")
    fork.prune(["pruned"])
    source = [key for key in stored(world) if not key.startswith("overlaid/")]
    world.now += DAY
    put(fork, on("new"))
    background.wait(fork._connection, 30)
    assert [key for key in stored(world) if not key.startswith("overlaid/")] == source
    assert stored(world, "/gone/threads/pruned")
    assert stored(world, "/due/") == []
    assert [said(fork, on(each)) for each in ("old", "pruned")] == [script(2)] * 2


def test_a_key_that_may_not_delete_fails_no_write_and_adds_nothing_at_each_try(background, monkeypatch, caplog):
    world = World()
    world.open(TigrisSaver).delete_thread("gone")
    perform, sizes = world.bucket.perform, []

    def refusing(request):
        if isinstance(request, Delete):
            raise ConfigurationError("Access was denied.")
        return perform(request)

    monkeypatch.setattr(world.bucket, "perform", refusing)
    with caplog.at_level(logging.WARNING, "langgraph_tigris"):
        for number in range(3):
            world.now += LATER
            put(saver := world.open(TigrisSaver), on(f"t{number}"))
            background.wait(saver._connection, 30)
            sizes.append(len(stored(world, "due/")))
    assert len(set(sizes)) == 1
    assert caplog.text.count("Garbage collection in") == 3


def test_a_damaged_subject_does_not_hold_up_the_others(caplog):
    world = World()
    store = world.open(TigrisSaver).store()
    for name in ("bad", "good"):
        store.put((name,), "k", {"a": 1}, ttl=1)
    (log,) = world.bucket.scan("items/bad", "")
    world.bucket.perform(Put(log.key, b"x" * log.size))
    world.now += LATER
    collect(world.open(TigrisSaver).store(), notes.ITEMS)
    assert ("0-log" in world.keys("items/bad")[0], "0-log" in world.keys("items/good")[0]) == (True, False)
    assert "items/bad" in caplog.text


def test_the_doctor_says_what_is_overdue():
    world = World()
    saver = world.open(TigrisSaver)

    def finding():
        findings = saver._run(Doctor(saver._ctx, saver.url, "b", True, False).run())
        return next(each for each in findings if each.check == "garbage")

    saver.delete_thread("t")
    assert finding()[1:] == ("ok", "None is overdue.")
    world.now += 2 * DAY
    assert (finding().status, "(threads: 1)" in finding().detail) == ("warn", True)
    collect(saver)
    assert finding()[1:] == ("ok", "None is overdue.")


def test_a_scan_reads_each_manifest_once_however_many_snapshots_have_it():
    saver = World().open(TigrisSaver)
    for number in range(5):
        put(saver, on(f"t{number}"))
    for number in range(4):
        saver.snapshot(f"s{number}")
    with counting(saver) as tally:
        saver.erase("uma", scan=True)
    read = Counter(each.key for each in tally.requests if isinstance(each, Get) and "manifest" in each.key)
    assert max(read.values(), default=1) == 1
    assert len(read) <= 5


def test_a_prune_that_deletes_leaves_connections_free():
    saver = World().open(TigrisSaver)
    thread_ids = [f"t{number}" for number in range(40)]
    for thread_id in thread_ids:
        put(saver, on(thread_id))
    with counting(saver) as tally:
        assert len(saver.prune(thread_ids, strategy="delete").threads) == 40
    settling = [wave for wave in tally.waves if any(type(request).__name__ == "Settle" for request in wave)]
    assert {len(wave) for wave in settling} <= {1}
    assert max(map(len, tally.waves)) <= 8


class Freezing(Stepping):
    """Its request of that number lands only after `meanwhile`."""

    def __init__(self, bucket, at, meanwhile):
        super().__init__(bucket, stop=(at, False, None))
        self.meanwhile, self.has_frozen = meanwhile, False

    def _stop(self, request, rest_of_batch):
        self.has_frozen = True
        self.meanwhile()


def each_freeze(start, area, meanwhile, idle=None):
    """The world after a share that froze at each of its requests in turn."""
    for at in count():
        world = start.clone()
        freezing = Freezing(world.bucket, at, lambda world=world: meanwhile(world))
        saver = driven(on_a_server(world.open(TigrisSaver)), freezing)
        saver._run(Upkeep(saver._ctx, area, idle).run())
        if not freezing.has_frozen:
            assert at > 8
            return
        yield world


@pytest.mark.slow
@pytest.mark.parametrize("others_collect", [False, True])
def test_a_share_that_freezes_at_any_request_loses_no_turn(others_collect):
    start = World()
    saver = on_a_server(start.open(TigrisSaver))
    talk(saver, on("idle"), 1)
    start.now += DAY
    for thread_id in ("pruned", "deleted"):
        talk(saver, on(thread_id), 2)
    saver.prune(["pruned"])
    saver.delete_thread("deleted")
    start.now += LATER
    expected = {}

    def meanwhile(world):
        other = on_a_server(world.open(TigrisSaver))
        for _ in range(2):
            world.now += LATER
            if others_collect:
                collect(other)
        for thread_id in ("idle", "pruned", "deleted"):
            talk(
                other,
                on(thread_id),
                1,
                start=len(said(other, on(thread_id))) // 2 if other.get_tuple(on(thread_id)) else 0,
            )
            expected[thread_id] = said(other, on(thread_id)), len(list(other.list(on(thread_id))))
        world.now += LATER

    for world in each_freeze(start, notes.THREADS, meanwhile, idle=DAY):
        reader = on_a_server(world.open(TigrisSaver))
        for _ in range(2):
            assert {each: (said(reader, on(each)), len(list(reader.list(on(each))))) for each in expected} == expected
            assert {row.thread_id for row in reader.search_threads()} == set(expected)
            world.now += LATER
            collect(reader)
        assert (expected["pruned"][0], expected["deleted"][0]) == (script(3), script(1))
        assert reader.verify().problems == []


@pytest.mark.parametrize("erases", [False, True])
def test_a_share_that_freezes_at_any_request_loses_no_item_and_brings_none_back(erases):
    start = World()
    store = start.open(TigrisSaver).store()
    for key, minutes in (("expires", 1), ("again", 1), ("deleted", None), ("stays", 100_000)):
        store.put(("uma",), key, {"a": 1}, ttl=minutes)
    start.now += LATER

    def meanwhile(world):
        saver = world.open(TigrisSaver)
        saver.store().put(("uma",), "again", {"a": 2})
        saver.store().delete(("uma",), "deleted")
        for _ in range(3):
            world.now += LATER
            collect(saver, notes.ITEMS)
        if erases:
            erase(saver)

    for world in each_freeze(start, notes.ITEMS, meanwhile):
        found = {item.key: item.value["a"] for item in world.open(TigrisSaver).store().search(("uma",))}
        assert found == ({} if erases else {"again": 2, "stays": 1})
        assert not (erases and [key for key in stored(world, "due/") if "uma" in key])
