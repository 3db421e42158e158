"""Races on a thread that are staged by hand, one for each scenario."""

import itertools
from dataclasses import replace

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from langgraph_tigris import ConflictError, TigrisSaver
from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.requests import List, Put
from langgraph_tigris._retention import expiry
from langgraph_tigris._threads import delete, fencing
from tests.proofs.thread_race import IDLE_SECONDS, ROOT
from tests.support.graphs import on, prose, put, said, script, talk, values
from tests.support.simulation import Killed, Stepping, World, driven


def before(monkeypatch, world, matches, action):
    """Run the action once, just before the first request that matches. Gives the requests from that one on."""
    since = []

    def perform(request):
        if not since and matches(request):
            since.append(request)
            action()
            del since[1:]
        elif since:
            since.append(request)
        return type(world.bucket).perform(world.bucket, request)

    monkeypatch.setattr(world.bucket, "perform", perform)
    return since


def puts_a_manifest(request):
    return isinstance(request, Put) and "manifest" in request.key


@pytest.mark.parametrize(("seconds", "looks"), [(299, False), (301, True)])
def test_a_put_looks_for_its_parent_again_after_300_seconds(monkeypatch, seconds, looks):
    world = World()
    saver = world.open(TigrisSaver)
    config = put(saver, put(saver, ROOT), {"text": prose(1)})
    requests = before(monkeypatch, world, puts_a_manifest, lambda: setattr(world, "now", world.now + seconds))
    put(saver, config, {"text": prose(1) + "."})
    # Any slow put also lists the pins.
    assert any(isinstance(request, List) and request.prefix != "pins/" for request in requests) == looks
    assert sum(map(puts_a_manifest, requests)) == 1


def test_a_slow_put_stores_itself_whole_when_its_parent_was_hidden_meanwhile(monkeypatch):
    world = World()
    saver, other = world.open(TigrisSaver), world.open(TigrisSaver)
    config = put(saver, ROOT, {"text": prose(1)}, run_id="first")
    (parent,) = [key for key in world.keys() if "manifest" in key]

    def hide_and_stall():
        other.delete_for_runs(["first"])
        world.now += GRACE_SECONDS + 1

    before(monkeypatch, world, puts_a_manifest, hide_and_stall)
    put(saver, config, {"text": prose(1) + "."})
    # A sweep that listed the thread before the PUT landed may free the parent now, after the put's HEAD found it.
    world.bucket.remove([parent])
    assert values(world.open(TigrisSaver), ROOT) == {"text": prose(1) + "."}


def test_a_put_counts_as_deleted_when_a_delete_ran_between_its_large_value_and_its_manifest(monkeypatch):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    world = World()
    before(monkeypatch, world, puts_a_manifest, lambda: world.open(TigrisSaver).delete_thread("t"))
    put(world.open(TigrisSaver), ROOT, {"text": prose(1, 900)})
    assert world.open(TigrisSaver).get_tuple(ROOT) is None
    assert world.open(TigrisSaver).verify("t").problems == []


@pytest.mark.parametrize(
    "swept",
    [
        True,
        pytest.param(
            False,
            marks=pytest.mark.xfail(
                strict=True, raises=AssertionError, reason="A delete takes the index entry that a put sends first."
            ),
        ),
    ],
)
def test_erase_finds_a_put_though_a_delete_ran_between_its_index_entry_and_its_manifest(monkeypatch, swept):
    world = World()
    before(monkeypatch, world, puts_a_manifest, lambda: world.open(TigrisSaver).delete_thread("t"))
    put(world.open(TigrisSaver), ROOT, {"x": 1})
    if swept:
        world.now += GRACE_SECONDS + 1
        world.open(TigrisSaver).sweep()
    world.open(TigrisSaver).erase("ann")
    assert world.open(TigrisSaver).get_tuple(ROOT) is None


def test_a_thread_is_absent_after_a_batch_delete_that_took_only_the_parent_of_a_put():
    world = World()
    saver = world.open(TigrisSaver)
    config = put(saver, put(saver, ROOT, {"text": prose(1)}), {"text": prose(1) + "."})
    parent = next(key for key in world.keys() if "manifest" in key)
    stopped = Stepping(world.bucket, stop=(5, True, Killed), seed=1)
    with pytest.raises(Killed):
        driven(world.open(TigrisSaver), stopped).delete_thread("t")
    if [key == parent for key in world.keys() if "manifest" in key] != [False]:
        pytest.fail("The delete was meant to take the parent, and to leave the older manifest.")
    put(saver, config, {"text": prose(1) + ".."})
    assert world.open(TigrisSaver).get_tuple(ROOT) is None


def between_two_pages(monkeypatch, world, action):
    """End the next listing of the thread's first page at its newest manifest, and run the action before the second."""
    size = 1 + next(at for at, key in enumerate(world.keys("threads/t/")) if "manifest" in key)

    def perform(request):
        if not (isinstance(request, List) and request.prefix == "threads/t/"):
            return type(world.bucket).perform(world.bucket, request)
        monkeypatch.undo()
        page = world.bucket.perform(replace(request, limit=size))
        action()
        return page

    monkeypatch.setattr(world.bucket, "perform", perform)


def test_a_prune_keeps_what_a_restore_brought_back_as_it_listed(monkeypatch):
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("t"), 1)
    saver.snapshot("before")
    talk(saver, on("t"), 1, start=1)
    between_two_pages(monkeypatch, world, lambda: world.open(TigrisSaver).restore("before"))
    assert saver.prune(["t"]).checkpoints == 2
    assert said(world.open(TigrisSaver), on("t")) == script(1)


def test_a_copy_takes_nothing_from_a_restore_that_began_as_it_listed(monkeypatch):
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("t"), 1)
    saver.snapshot("before")
    saver.delete_thread("t")
    talk(saver, on("t"), 1)
    wanted = [found.checkpoint["id"] for found in saver.list(on("t"))]

    def die(*_):
        raise Killed

    def restore_up_to_its_fence():
        monkeypatch.setattr(fencing, "put_up", die)
        with pytest.raises(Killed):
            world.open(TigrisSaver).restore("before")

    between_two_pages(monkeypatch, world, restore_up_to_its_fence)
    saver.copy_thread("t", "copy")
    assert [found.checkpoint["id"] for found in saver.list(on("copy"))] == wanted


def test_a_copy_that_was_swept_while_it_stalled_starts_again(monkeypatch):
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("t"), 2)

    def stall_and_copy(request):
        if len(world.keys("threads/copy/")) == 6:
            monkeypatch.undo()
            world.now += GRACE_SECONDS + 1
            assert world.open(TigrisSaver).sweep().objects == 6
        return type(world.bucket).copy(world.bucket, request)

    monkeypatch.setattr(world.bucket, "copy", stall_and_copy)
    saver.copy_thread("t", "copy")
    assert said(saver, on("copy")) == script(2)
    assert len(list(saver.list(on("copy")))) == 6


@pytest.mark.parametrize("taken", [0, 1])
def test_a_run_stops_building_on_a_large_value_that_a_delete_took(memory, monkeypatch, taken):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    saver, state = memory.saver(), {"a": prose(1, 900), "b": prose(2, 900)}
    checkpoint = empty_checkpoint() | {"channel_values": state, "channel_versions": {"a": 1, "b": 1}}
    config = saver.put(ROOT, checkpoint | {"id": "1"}, {}, {"a": 1, "b": 1})
    memory.delete(memory.keys("threads/t/values/")[taken])
    saver.put(config, checkpoint | {"id": "2"}, {}, {})
    assert memory.saver().get_tuple(ROOT).checkpoint["channel_values"] == state


@pytest.mark.parametrize("large_first", [True, False])
def test_a_run_carries_on_after_a_delete_that_stopped_at_any_object(make_backend, monkeypatch, large_first):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 2000)
    states = [{"text": prose(1, 100) + prose(2, 100)[: 50 * step]} for step in range(5)]
    for state in states[0 if large_first else 2 :]:
        state["file"] = prose(3, 3000)
    for count in itertools.count():
        backend = make_backend("memory")
        saver, config = backend.saver(), ROOT
        for state in states[:-1]:
            config = put(saver, config, state)
        order = []
        with monkeypatch.context() as patch:
            patch.setattr(delete, "_ROUNDS", 1)
            patch.setattr(delete, "delete", lambda keys, order=order: order.extend(keys) or ())
            with pytest.raises(ConflictError):
                backend.saver().delete_thread("t")
        backend.delete(*order[:count])
        put(saver, config, states[-1])
        assert values(backend.saver(), ROOT) == states[-1]
        if count == len(order):
            break


def test_a_put_that_dies_on_a_deleted_parent_leaves_the_thread_absent():
    world = World()
    saver = world.open(TigrisSaver)
    config = put(saver, ROOT, {"text": prose(1)})
    world.open(TigrisSaver).delete_thread("t")
    with pytest.raises(Killed):
        put(driven(saver, Stepping(world.bucket, stop=(1, True, Killed))), config, {"text": prose(1) + "."})
    saver = world.open(TigrisSaver)
    saver.copy_thread("t", "copy")
    assert (saver.get_tuple(ROOT), list(saver.list(None)), saver.verify().problems) == (None, [], [])
    for _ in range(3):
        world.now += GRACE_SECONDS + 1
        saver.sweep()
        assert saver.get_tuple(ROOT) is None
    assert world.keys() == []


def test_a_sweep_that_stalled_does_not_uncover_what_is_being_freed(monkeypatch):
    world = World()
    saver = world.open(TigrisSaver)
    config = put(saver, put(saver, ROOT, {"x": 1}), {"x": 2})
    world.now += IDLE_SECONDS + 1

    def hide_and_stall(found):
        markers = yield from delete.hide(found)
        put(saver, config, {"x": 3})
        world.now += GRACE_SECONDS + 1
        return markers

    monkeypatch.setattr(expiry, "hide", hide_and_stall)
    world.open(TigrisSaver).sweep(IDLE_SECONDS)
    assert [found.checkpoint["channel_values"] for found in saver.list(ROOT)] == [{"x": 3}]
