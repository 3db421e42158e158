"""The store's features at work together: a fallback, a migration, an erasure, a sweep and a change of keys."""

import time
from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from langgraph_tigris import (
    ConflictError,
    Persistence,
    TigrisSaver,
    TigrisStore,
    UnavailableError,
    UnsupportedError,
    migrate,
    open_persistence,
)
from langgraph_tigris._format import pack_keys
from langgraph_tigris._io.requests import Delete, Put
from langgraph_tigris._io.versions import list_versions
from langgraph_tigris._store import merge
from tests.admin.test_rekey import NEW, OLD, under
from tests.proofs.test_named_races import before
from tests.support.backends import DAY, HOUR, versioned
from tests.support.items import stored_values
from tests.support.simulation import Killed, World

ANN = ("facts", "ann")


def pod(world, fallback=None, **options):
    saver = world.open(TigrisSaver, **options)
    return Persistence(saver, saver.store(fallback=fallback), saver.cache())


def held(world, **options):
    return {item.key: item.value["v"] for item in world.open(TigrisStore, **options).search((), refresh_ttl=False)}


def old_side(**values):
    old = Persistence(InMemorySaver(), InMemoryStore(), None)
    for key, value in values.items():
        old.store.put(ANN, key, {"v": value})
    return old


def puts_a_log(request):
    return isinstance(request, Put) and "0-log" in request.key and bool(request.data)


def writes_an_item(request):
    return isinstance(request, Put) and request.key.startswith(pack_keys.ITEMS)


def change_both(store):
    store.put(ANN, "a", {"v": "new"})
    store.delete(ANN, "b")


@pytest.mark.parametrize("stalls_at", [writes_an_item, puts_a_log])
def test_a_stalled_import_from_a_fast_clock_loses_to_later_writes(monkeypatch, stalls_at):
    world, old = World(), old_side(a="old", b="old")

    def take_over():
        world.now += 62
        change_both(pod(world, old.store).store)

    before(monkeypatch, world, stalls_at, take_over)
    with pytest.raises(UnavailableError, match="stood still"):
        pod(world, old.store, skew=100).store.get(ANN, "a")
    assert held(world) == {"a": "new"}


@pytest.mark.parametrize("stalls_at", [writes_an_item, puts_a_log])
def test_an_import_loses_to_a_pod_that_found_the_old_namespace_empty(monkeypatch, stalls_at):
    world, old = World(), old_side(a="old", b="old")

    def empty_and_write():
        for key in "ab":
            old.store.delete(ANN, key)
        change_both(pod(world, old.store).store)

    before(monkeypatch, world, stalls_at, empty_and_write)
    pod(world, old.store, skew=5).store.get(ANN, "a")
    assert held(world) == {"a": "new"}


@pytest.mark.parametrize("stalls_at", [writes_an_item, puts_a_log])
def test_an_importer_that_dies_beside_an_erasure_brings_nothing_back(monkeypatch, stalls_at):
    world, old = World(), old_side(a="secret")
    since = before(monkeypatch, world, stalls_at, lambda: pod(world, old.store).erase("ann", [ANN]))
    perform = world.bucket.perform

    def die_after_the_log(request):
        answer = perform(request)
        if puts_a_log(request):
            raise Killed
        return answer

    monkeypatch.setattr(world.bucket, "perform", die_after_the_log)
    with suppress(Killed):
        pod(world, old.store).store.get(ANN, "a")
    assert (bool(since), held(world)) == (True, {})
    pod(world).store.sweep_ttl()
    assert stored_values(pod(world).store) == []


@pytest.mark.parametrize("stalls_at", [writes_an_item, puts_a_log])
@pytest.mark.parametrize("erases", [False, True])
def test_a_migration_that_began_before_the_first_fallback_undoes_nothing(monkeypatch, stalls_at, erases):
    world, old = World(), old_side(a="old", b="old")
    first = pod(world, old.store)
    before(monkeypatch, world, stalls_at, lambda: first.erase("ann", [ANN]) if erases else change_both(first.store))
    # It may find that the items do not read back.
    with suppress(ConflictError):
        migrate(old, pod(world, skew=5))
    assert held(world) == ({} if erases else {"a": "new"})
    assert not (erases and stored_values(first.store))


def test_a_migration_does_not_cover_the_newer_copy_of_the_first_fallback(monkeypatch):
    world, old = World(), old_side(a="old")

    def die():
        raise Killed

    def bring_a_newer_one():
        old.store.put(ANN, "a", {"v": "new"})
        with monkeypatch.context() as patch, suppress(Killed):
            before(patch, world, lambda it: isinstance(it, Put) and it.key.startswith("moved/"), die)
            pod(world, old.store).store.get(ANN, "a")
        world.now += 62

    before(monkeypatch, world, writes_an_item, bring_a_newer_one)
    migrate(old, pod(world, skew=100))
    assert held(world) == {"a": "new"}


@pytest.mark.parametrize("moves", ["by a fallback", "by a second pass"])
@pytest.mark.parametrize("change", ["loses its TTL", "is refreshed", "gets a TTL"])
def test_a_new_expiry_of_the_same_value_moves_too(moves, change):
    world, source = World(), World()
    world.now = source.now = time.time() - HOUR / 2
    old = pod(source)
    old.store.put(ANN, "a", {"v": 1}, ttl=None if change == "gets a TTL" else 60)
    migrate(old, pod(world))
    world.now = source.now = source.now + HOUR / 4
    if change == "is refreshed":
        old.store.get(ANN, "a", refresh_ttl=True)
    else:
        old.store.put(ANN, "a", {"v": 1}, ttl=40 if change == "gets a TTL" else None)
    if moves == "by a fallback":
        pod(world, old.store).store.get(ANN, "a", refresh_ttl=False)
    else:
        assert [migrate(old, pod(world)).copied for _ in range(2)] == [1, 0]
    world.now = source.now = source.now + 0.9 * HOUR
    assert held(world) == held(source) == ({} if change == "gets a TTL" else {"a": 1})


@pytest.mark.parametrize("had", [{}, {"a": "old", "b": "old"}])
def test_a_put_on_the_old_side_after_its_namespace_moved_is_named(had):
    world, old, reports = World(), old_side(**had), []
    change_both(pod(world, old.store).store)
    if had:
        assert migrate(old, pod(world)).items == 2
    old.store.put(ANN, "late", {"v": 1})
    with pytest.raises(ConflictError, match="after its namespace moved"):
        migrate(old, pod(world), progress=reports.append)
    assert (list(reports[-1].skipped_items), held(world)) == (["facts.ann/late"], {"a": "new"})
    pod(world, old.store).store.put(ANN, "late", {"v": 1})
    assert migrate(old, pod(world)).skipped_items == {}


def test_a_restore_says_what_the_markers_of_a_fallback_keep_out():
    world, backup = World(), pod(World())
    pod(world, old_side(a="old", b="old").store).store.get(ANN, "a")
    migrate(pod(world), backup)
    change_both(pod(world).store)
    with pytest.raises(ConflictError, match="moved/"):
        migrate(backup, pod(world), replace=True)
    assert held(world) == {"a": "new"}


def test_an_erasure_by_a_process_without_the_fallback_lasts():
    world, old = World(), old_side(a="secret")
    migrate(old, pod(world))
    pod(world, old.store).store.put(("facts", "bob"), "b", {"v": 1})
    pod(world).erase("ann", [ANN])
    assert pod(world, old.store).store.get(ANN, "a") is None


def test_a_fallback_of_the_store_alone_rules_out_forks_and_snapshots():
    bundle = pod(World(), old_side(a="old").store)
    for call in (bundle.snapshot, bundle.fork, bundle.restore, bundle.promote):
        with pytest.raises(UnsupportedError, match="yet to move over"):
            call("nightly")


def test_a_migration_beside_a_fallback_merges_its_logs():
    world, old = World(), old_side(**{f"key-{number}": number for number in range(64 * merge.FEWEST)})
    pod(world, old.store).store.put(("facts", "bob"), "b", {"v": 1})
    assert migrate(old, pod(world)).copied == 64 * merge.FEWEST
    assert len(world.keys(pack_keys.folder("", ANN))) < merge.FEWEST


def test_a_delete_on_the_old_side_after_an_early_pass(make_database):
    with open_persistence(make_database("sqlite")) as old:
        for key in "ab":
            old.store.put(ANN, key, {"v": "old"})
        migrate(old, pod(world := World()))
        old.store.delete(ANN, "b")
        assert pod(world, old.store).store.get(ANN, "b") is None
    assert held(world) == {"a": "old"}


def about_to_take_over(world, how):
    bundle = pod(world)
    bundle.store.put(ANN, "a", {"v": "secret"})
    if how == "restore":
        bundle.snapshot("other")
        bundle.store.delete(ANN, "a")
        # It sets the item's log aside.
        bundle.store.sweep_ttl()
    else:
        bundle.fork("other", mode="overlay").store.put(ANN, "b", {"v": "secret"})
    return lambda: getattr(pod(world, skew=5), how)("other")


@pytest.mark.parametrize("stalls_at", [writes_an_item, puts_a_log])
@pytest.mark.parametrize("how", ["restore", "promote"])
def test_a_restore_or_a_promotion_brings_back_nothing_that_was_erased_meanwhile(monkeypatch, how, stalls_at):
    take_over = about_to_take_over(world := World(), how)
    before(monkeypatch, world, stalls_at, lambda: pod(world).erase("ann", [ANN]))
    report = take_over()
    assert (stored_values(pod(world).store), list(report.skipped)) == ([], ["facts.ann"])


def test_a_restore_in_the_last_moment_of_an_erasure_brings_nothing_back(monkeypatch):
    restore = about_to_take_over(world := World(), "restore")
    since = before(monkeypatch, world, lambda it: isinstance(it, Delete) and it.keys[0].startswith("kept/"), restore)
    pod(world).erase("ann", [ANN])
    assert (bool(since), stored_values(pod(world).store)) == (True, [])


def test_a_restore_brings_back_nothing_that_a_merge_set_aside_during_an_erasure(monkeypatch):
    def merge_and_wait():
        pod(world).store.sweep_ttl()
        before(monkeypatch, world, lambda it: isinstance(it, Delete) and it.keys[0].startswith("kept/"), restore)

    def restore():
        restored.append(pod(world).restore("other").items.added)

    bundle, restored = pod(world := World()), []
    for key in "ab":
        bundle.store.put(ANN, key, {"v": "secret"})
    bundle.snapshot("other")
    before(monkeypatch, world, writes_an_item, merge_and_wait)
    pod(world).erase("ann", [ANN])
    assert (len(restored[0]), stored_values(pod(world).store)) == (2, [])


def test_promoting_a_copy_does_not_delete_what_the_copy_never_had():
    bundle = pod(world := World())
    bundle.store.put(ANN, "a", {"v": 1})
    world.now += 100
    fork = bundle.fork("exp", mode="copy")
    pod(world, skew=-5).store.put(ANN, "b", {"v": 2})
    fork.store.delete(ANN, "a")
    with suppress(ConflictError):
        bundle.promote("exp")
    assert held(world).get("b") == 2


def test_a_sweep_that_lacks_the_new_key_does_not_expire_what_was_refreshed_under_it():
    world = World()
    world.open(TigrisStore, **under(OLD)).put(ANN, "a", {"v": 1}, ttl=60)
    world.now += 0.9 * HOUR
    world.open(TigrisStore, **under(NEW, OLD)).get(ANN, "a", refresh_ttl=True)
    world.now += 0.2 * HOUR
    assert world.open(TigrisStore, **under(OLD)).sweep_ttl() == 0
    assert held(world, **under(NEW, OLD)) == {"a": 1}
    world.now += DAY
    assert world.open(TigrisStore, **under(NEW, OLD)).sweep_ttl() == 1


def test_a_rekey_beside_an_erasure_leaves_no_old_version(make_backend, monkeypatch):
    backend, draft = versioned(make_backend("emulator")), merge.draft
    backend.store(**under(OLD)).put(ANN, "a", {"v": "secret"})
    saver = backend.saver(**under(NEW, OLD))

    def erase_first(*args):
        monkeypatch.setattr(merge, "draft", draft)
        Persistence(saver, saver.store(), saver.cache()).erase("ann", [ANN])
        return draft(*args)

    monkeypatch.setattr(merge, "draft", erase_first)
    backend.store(**under(NEW, OLD)).rekey()
    assert [meta.size for meta in saver._run(list_versions(saver._ctx.keys.prefix + pack_keys.ITEMS))] == [0]
