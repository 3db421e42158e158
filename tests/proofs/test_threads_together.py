"""Races between the features of threads: a fallback, a rekey, a fence and a fork, staged by hand."""

from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import RESUME

from langgraph_tigris import ConflictError, TigrisSaver, UnavailableError, migrate
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.requests import Delete, Get, List, Put
from langgraph_tigris._io.waves import outcome_of
from tests.admin.test_rekey import NEW, OLD, under
from tests.proofs.test_named_races import before, puts_a_manifest
from tests.support.graphs import dump, on, put, said, script, talk, values
from tests.support.simulation import Killed, Stepping, World, driven

T, ANNS = on("t"), on("t", user_id="ann")


class Answering(Stepping):
    """As a real driver, it tells only the operation whose request failed."""

    def _wave(self, wave):
        if isinstance(outcome := outcome_of(wave, [self._answer(request) for request in wave]), Exception):
            raise outcome
        return outcome

    def _answer(self, request):
        try:
            return self._step(request)
        except UnavailableError as error:
            return error


def puts(part):
    return lambda request: isinstance(request, Put) and part in request.key


def gets_a_manifest(request):
    return isinstance(request, Get) and "manifest" in request.key


def kill():
    raise Killed


def rotating(world):
    return world.open(TigrisSaver, **under(NEW, OLD))


def left_of_threads(world):
    return [key for key in world.keys("threads/") if "!fence" not in key]


def test_rekey_spares_a_new_thread_behind_the_fence_of_a_faster_clock():
    world = World()
    put(ahead := world.open(TigrisSaver, skew=5, **under(OLD)), T, {"x": "deleted"})
    ahead.delete_thread("t")
    put(world.open(TigrisSaver, **under(OLD)), T, {"x": "new"})
    assert rotating(world).rekey().skipped == {}
    assert values(world.open(TigrisSaver, **under(NEW)), T) == {"x": "new"}


def test_a_thread_stays_absent_while_rekey_rewrites_what_a_delete_took(monkeypatch):
    world, seen = World(), []
    put(world.open(TigrisSaver, **under(OLD)), T)

    def delete_and_watch():
        rotating(world).delete_thread("t")
        before(monkeypatch, world, lambda request: isinstance(request, List), read)

    def read():
        seen.append(rotating(world).get_tuple(T))

    before(monkeypatch, world, puts_a_manifest, delete_and_watch)
    rotating(world).rekey()
    assert seen == [None]


def test_a_run_that_starts_on_what_rekey_wrote_back_is_new_and_keeps_its_turns(monkeypatch):
    world = World()
    talk(world.open(TigrisSaver, **under(OLD)), T, 1, start=5)

    def delete_and_come_back():
        rotating(world).delete_thread("t")
        before(monkeypatch, world, lambda request: isinstance(request, List), lambda: talk(rotating(world), T, 1))

    before(monkeypatch, world, puts_a_manifest, delete_and_come_back)
    rotating(world).rekey()
    assert said(world.open(TigrisSaver, **under(NEW)), T) == script(1)


def test_what_a_rekey_wrote_back_before_it_died_is_never_read_and_is_swept(monkeypatch):
    world = World()
    put(world.open(TigrisSaver, **under(OLD)), T)

    def delete_and_die():
        rotating(world).delete_thread("t")
        before(monkeypatch, world, lambda request: isinstance(request, List), kill)

    before(monkeypatch, world, puts_a_manifest, delete_and_die)
    with pytest.raises(Killed):
        rotating(world).rekey()
    assert left_of_threads(world)
    assert rotating(world).get_tuple(T) is None
    rotating(world).sweep()
    assert left_of_threads(world) == []


def test_a_copy_to_an_id_under_which_rekey_writes_back_stays_whole(monkeypatch):
    world = World()
    put(old := world.open(TigrisSaver, **under(OLD)), T, {"x": "deleted"})
    put(saver := rotating(world), on("other"), {"x": "copied"})

    def delete_and_copy():
        old.delete_thread("t")
        saver.copy_thread("other", "t")

    before(
        monkeypatch, world, lambda request: puts_a_manifest(request) and "threads/t/" in request.key, delete_and_copy
    )
    rotating(world).rekey()
    assert dump(saver, "t") == dump(saver, "other")


def test_a_migration_replaces_a_thread_whole_while_rekey_writes_the_old_one_back(monkeypatch):
    world, source = World(), InMemorySaver()
    talk(source, T, 2)
    talk(world.open(TigrisSaver, **under(OLD)), T, 1, start=5)
    before(monkeypatch, world, puts_a_manifest, lambda: migrate(source, rotating(world), replace=True))
    rotating(world).rekey()
    assert dump(world.open(TigrisSaver, **under(NEW)), "t") == dump(source, "t")


def test_rekey_brings_nothing_back_from_a_delete_that_began_before_it(monkeypatch):
    world = World()
    put(saver := world.open(TigrisSaver, **under(OLD)), T)
    with pytest.raises(Killed):
        driven(world.open(TigrisSaver), Stepping(world.bucket, stop=(3, True, Killed))).delete_thread("t")
    assert world.keys("threads/t/root/!fence")
    assert left_of_threads(world)
    before(monkeypatch, world, puts_a_manifest, lambda: saver.delete_thread("t"))
    rotating(world).rekey()
    assert saver.get_tuple(T) is None


def test_rekey_takes_back_its_puts_when_one_of_them_fails(monkeypatch):
    world = World()
    put(saver := world.open(TigrisSaver, **under(OLD)), put(saver, T))

    def refuse():
        raise UnavailableError("Refused.")

    def delete_and_refuse_the_next():
        saver.delete_thread("t")
        before(monkeypatch, world, puts_a_manifest, refuse)

    before(monkeypatch, world, puts_a_manifest, delete_and_refuse_the_next)
    with pytest.raises(UnavailableError):
        driven(rotating(world), Answering(world.bucket)).rekey()
    assert left_of_threads(world) == []


def test_a_rekey_that_stalled_does_not_bring_back_a_deleted_run(monkeypatch):
    world = World()
    put(saver := world.open(TigrisSaver, **under(OLD)), put(saver, T, {"x": 1}), {"x": 2}, run_id="second")

    def remove_and_free():
        saver.delete_for_runs(["second"])
        world.now += GRACE_SECONDS + 1
        saver.sweep()

    before(monkeypatch, world, puts("imported."), remove_and_free)
    rotating(world).rekey()
    assert values(world.open(TigrisSaver, **under(NEW)), T) == {"x": 1}


def test_a_rekey_that_stalled_leaves_a_snapshot_whole(monkeypatch):
    world = World()
    put(world.open(TigrisSaver, **under(OLD)), T, {"x": 1})

    def stall_and_snapshot():
        world.now += 601
        rotating(world).snapshot("nightly")

    before(monkeypatch, world, gets_a_manifest, stall_and_snapshot)
    with suppress(ConflictError):
        rotating(world).rekey()
    assert values(rotating(world).fork("exp", snapshot="nightly"), T) == {"x": 1}


def test_a_rekey_that_ends_does_not_let_a_snapshot_in_beside_another(monkeypatch):
    world = World()
    put(world.open(TigrisSaver, **under(OLD)), T)

    def rekey_the_store_and_snapshot():
        rotating(world).store().rekey()
        with pytest.raises(ConflictError, match="rekey is at work"):
            rotating(world).snapshot("nightly")

    before(monkeypatch, world, puts_a_manifest, rekey_the_store_and_snapshot)
    assert (rotating(world).rekey().objects, world.keys("pins/")) == (1, [])


def test_a_sweep_takes_the_marker_of_a_rekey_that_died():
    world = World()
    (saver := rotating(world)).upgrade()
    with pytest.raises(Killed):
        driven(saver, Stepping(world.bucket, stop=(0, True, Killed))).rekey()
    rotating(world).sweep(grace_seconds=0)
    assert world.keys("pins/")
    world.now += GRACE_SECONDS + 1
    rotating(world).sweep()
    assert world.keys("pins/") == []


@pytest.mark.parametrize("remove", [lambda it: it.delete_thread("t"), lambda it: it.delete_for_runs(["second"])])
def test_a_rekeyed_fork_does_not_promote_what_its_source_has_removed(remove):
    world = World()
    put(saver := world.open(TigrisSaver, **under(OLD)), put(saver, T), run_id="second")
    saver.fork("exp", mode="copy")
    remove(saver)
    world.now += GRACE_SECONDS + 1
    saver.sweep()
    wanted = dump(saver, "t")
    rotating(world).open_fork("exp").rekey()
    with suppress(ConflictError):
        rotating(world).promote("exp")
    assert dump(rotating(world), "t") == wanted


def test_a_rekey_of_the_source_is_no_change_that_stops_a_promotion():
    world = World()
    first = put(saver := world.open(TigrisSaver, **under(OLD)), T, {"x": 1})
    put(saver, on("gone"))
    put(fork := saver.fork("exp", mode="copy"), first, {"x": 2})
    fork.delete_thread("gone")
    world.now += 100
    (saver := rotating(world)).rekey()
    saver.promote("exp")
    assert (values(saver, T), saver.get_tuple(on("gone"))) == ({"x": 2}, None)
    assert [key for key in world.keys("threads/") if "imported" in key] == []


@pytest.mark.parametrize("copied_first", [False, True])
def test_a_write_that_makes_its_thread_move_counts_and_comes_last(copied_first):
    world, old = World(), InMemorySaver()
    config = put(old, T)
    if copied_first:
        migrate(old, world.open(TigrisSaver))
    old.put_writes(config := put(old, config), [(RESUME, "no")], "task")
    world.open(TigrisSaver, fallback=old).put_writes(config, [(RESUME, "yes")], "task")
    assert world.open(TigrisSaver).get_tuple(T).pending_writes == [("task", RESUME, "yes")]


def test_a_run_that_is_deleted_as_its_thread_moves_stays_gone(monkeypatch):
    world, old = World(), InMemorySaver()
    put(old, put(old, T, {"x": 1}), {"x": 2}, run_id="second")
    saver = world.open(TigrisSaver, fallback=old)
    before(monkeypatch, world, puts("!draft"), lambda: saver.delete_for_runs(["second"]))
    assert values(world.open(TigrisSaver, fallback=old), T) == {"x": 1}
    assert saver.verify().problems == []


def test_an_erased_users_thread_is_never_uploaded(monkeypatch):
    world, old = World(), InMemorySaver()
    put(old, ANNS, {"x": "secret"})
    (saver := world.open(TigrisSaver, fallback=old)).erase("ann")
    uploads = before(monkeypatch, world, puts("threads/t/"), lambda: None)
    assert (saver.get_tuple(T), uploads) == (None, [])


@pytest.mark.parametrize("moment", ["!draft", "!fence"])
def test_an_erasure_by_a_field_that_the_importer_does_not_index(monkeypatch, moment):
    world, old = World(), InMemorySaver()
    put(old, T, {"x": "secret"}, team="red")
    saver = world.open(TigrisSaver, fallback=old)
    before(monkeypatch, world, puts(moment), lambda: saver.erase("red", field="team", scan=True))
    # The erasure may wait out the import's lock.
    with suppress(UnavailableError):
        world.open(TigrisSaver, fallback=old).get_tuple(T)
    assert world.open(TigrisSaver, fallback=old).get_tuple(T) is None


def test_a_move_does_not_replace_turns_that_only_the_bucket_has():
    world, old = World(), InMemorySaver()
    first = put(old, T, {"x": "both"})
    migrate(old, world.open(TigrisSaver))
    put(world.open(TigrisSaver), first, {"x": "bucket"})
    put(old, first, {"x": "old"})
    assert values(world.open(TigrisSaver, fallback=old), T) == {"x": "bucket"}
    with pytest.raises(ConflictError, match=r"1 thread.*\['t'\].*written to since"):
        migrate(old, world.open(TigrisSaver))


@pytest.mark.parametrize("what", ["writes", "a subgraph's checkpoint"])
@pytest.mark.parametrize("old_has_it_too", [False, True])
def test_a_move_does_not_replace_the_part_of_a_step_that_only_the_bucket_has(what, old_has_it_too):
    world, old = World(), InMemorySaver()
    first = put(old, T, {"x": "both"}, "1")
    migrate(old, saver := world.open(TigrisSaver))
    world.now += 1
    for side in [saver, old] if old_has_it_too else [saver]:
        if what == "writes":
            side.put_writes(first, [("x", "refunded")], "task")
        else:
            put(side, on("t", checkpoint_ns="sub"), {"x": "refunded"}, "2")
    wanted = dump(saver, "t")
    put(old, first, {"x": "old"}, "3")
    assert dump(world.open(TigrisSaver, fallback=old), "t") == (dump(old, "t") if old_has_it_too else wanted)


def test_a_migration_names_the_turns_that_a_move_left_behind():
    world, old = World(), InMemorySaver()
    first = put(old, T, {"x": "both"})
    migrate(old, world.open(TigrisSaver))
    put(old, first, {"x": "old"})
    put(world.open(TigrisSaver), first, {"x": "bucket"})
    assert values(world.open(TigrisSaver, fallback=old), T) == {"x": "bucket"}
    with pytest.raises(ConflictError, match=r"1 thread.*\['t'\].*written to since"):
        migrate(old, world.open(TigrisSaver))


def test_a_move_replaces_a_pruned_copy_of_a_thread_that_was_pruned_on_the_old_side_too():
    world, old = World(), InMemorySaver()
    second = put(old, put(old, T))
    migrate(old, saver := world.open(TigrisSaver))
    saver.prune(["t"])
    old.delete_thread("t")
    put(old, second, {"x": "old"})
    assert values(world.open(TigrisSaver, fallback=old), T) == {"x": "old"}


def test_an_import_does_not_replace_a_turn_that_was_saved_beside_it(monkeypatch):
    world, old = World(), InMemorySaver()
    first = put(old, T, {"x": "both"})
    migrate(old, saver := world.open(TigrisSaver))
    put(old, first, {"x": "old"})
    before(monkeypatch, world, puts("!draft"), lambda: put(saver, first, {"x": "bucket"}))
    with suppress(ConflictError):
        world.open(TigrisSaver, fallback=old).get_tuple(T)
    assert values(world.open(TigrisSaver, fallback=old), T) == {"x": "bucket"}


def test_a_hold_that_was_released_does_not_move_over():
    world, old = World(), World().open(TigrisSaver)
    put(old, T)
    old.hold("t")
    (saver := world.open(TigrisSaver, fallback=old)).release("t")
    saver.get_tuple(T)
    assert saver.sweep(0).threads == ["t"]


def test_a_delete_stops_a_run_that_began_under_a_promotion_beside_it(monkeypatch):
    world = World()
    first = put(saver := world.open(TigrisSaver), ANNS, {"x": "secret"})
    put(saver.fork("exp", mode="copy"), first, {"x": "secret, too"})
    run, read, held = world.open(TigrisSaver), [], []

    def hold_back_the_fence(request):
        if puts("!fence")(request):
            held.append(request)
            raise Killed
        return type(world.bucket).perform(world.bucket, request)

    def promote_up_to_its_fence():
        monkeypatch.setattr(world.bucket, "perform", hold_back_the_fence)
        with pytest.raises(Killed):
            world.open(TigrisSaver, skew=5).promote("exp")
        # It lands just after the removal's own, from a clock that is further ahead.
        before(monkeypatch, world, lambda request: isinstance(request, List), land_and_read)

    def land_and_read():
        world.bucket.put(*held)
        read.append(run.get_tuple(T))

    before(monkeypatch, world, lambda it: puts("!fence")(it) and it.key.startswith("threads/"), promote_up_to_its_fence)
    saver.delete_thread("t")
    with pytest.raises(ConflictError):
        put(run, read[0].config, read[0].checkpoint["channel_values"])
    assert saver.get_tuple(T) is None


@pytest.mark.parametrize("is_draft", [False, True])
def test_a_fence_or_a_draft_takes_digits_that_no_object_of_the_thread_has(monkeypatch, is_draft):
    world = World()
    first = put(saver := world.open(TigrisSaver), T, {"x": 1})
    put(saver.fork("exp", mode="copy"), first, {"x": 2})
    (manifest,) = (key for key in world.keys("threads/") if "manifest" in key)
    unlucky, digits = world.open(TigrisSaver), [int(manifest[-8:], 16)]
    unlucky._ctx.sequencer._suffix = lambda: digits.pop() if digits else world.random.getrandbits(32)
    before(monkeypatch, world, lambda it: puts_a_manifest(it) or isinstance(it, Delete), kill)
    with pytest.raises(Killed):
        unlucky.promote("exp") if is_draft else unlucky.delete_thread("t")
    assert (saver.get_tuple(T) is not None) == is_draft


def test_the_late_fence_of_an_import_that_stalled_loses_to_the_next_importers(monkeypatch):
    old, world = InMemorySaver(), World()
    talk(old, on("t"), 1)
    migrate(old, world.open(TigrisSaver))
    talk(old, on("t"), 1, start=1)

    def take_over():
        world.now += 62
        talk(world.open(TigrisSaver, fallback=old, skew=-100), on("t"), 1, start=2)

    before(monkeypatch, world, lambda request: isinstance(request, Put) and "!fence" in request.key, take_over)
    with pytest.raises(UnavailableError, match="stood still"):
        world.open(TigrisSaver, fallback=old, skew=100).get_tuple(on("t"))
    assert said(world.open(TigrisSaver), on("t")) == script(3)


def test_a_turn_goes_on_when_a_stalled_import_lands_under_its_own(monkeypatch):
    old, world = InMemorySaver(), World()
    talk(old, on("t"), 1)
    migrate(old, (landed := World(seed=1)).open(TigrisSaver))

    def land():
        for key in landed.keys():
            world.bucket.perform(Put(key, landed.bucket.read(key).data))

    before(monkeypatch, world, lambda request: isinstance(request, Put) and "!draft" in request.key, land)
    talk(saver := world.open(TigrisSaver, fallback=old), on("t"), 1, start=1)
    assert (said(saver, on("t")), len(dump(saver, "t"))) == (script(2), 6)
