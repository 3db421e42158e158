"""Races on a thread that are staged by hand, one for each scenario."""

from contextlib import suppress
from contextvars import Context
from dataclasses import replace

import pytest
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError, TigrisSaver
from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._format import seqs
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io import notes
from langgraph_tigris._io.requests import Later, List, Put, Settle
from langgraph_tigris._retention import expiry
from langgraph_tigris._retention.upkeep import Upkeep
from langgraph_tigris._threads import draft, fencing
from tests.proofs.thread_race import IDLE_SECONDS, ROOT
from tests.support.backends import without_fences
from tests.support.graphs import Log, line, on, prose, put, said, script, talk, values
from tests.support.simulation import Killed, Stepping, World, driven


def before(monkeypatch, world, matches, action):
    """Run the action once, while the first request that matches is on its way. Gives the requests from that one on."""
    since = []

    def perform(request):
        if not since and matches(request):
            since.append(request := world.on_its_way(request))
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
    # A put lists the thread beside its PUT, and once more if that was slow, for a writer that has overtaken it.
    listings = [request for request in requests if isinstance(request, List) and request.prefix != "pins/"]
    assert len(listings) == (3 if looks else 2)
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


def test_a_put_is_stopped_by_a_delete_between_its_large_value_and_its_manifest(monkeypatch):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    world = World()
    before(monkeypatch, world, puts_a_manifest, lambda: world.open(TigrisSaver).delete_thread("t"))
    with pytest.raises(ConflictError, match="was deleted while"):
        put(world.open(TigrisSaver), ROOT, {"text": prose(1, 900)})
    assert world.open(TigrisSaver).get_tuple(ROOT) is None
    assert world.open(TigrisSaver).verify("t").problems == []


def test_a_put_is_stopped_by_a_delete_between_its_index_entry_and_its_manifest(monkeypatch):
    world = World()
    before(monkeypatch, world, puts_a_manifest, lambda: world.open(TigrisSaver).delete_thread("t"))
    with pytest.raises(ConflictError, match="was deleted while"):
        put(world.open(TigrisSaver), ROOT, {"x": 1})
    assert without_fences(world.keys()) == []


def is_a_claim(request):
    return isinstance(request, Put) and request.key.endswith(".next")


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
        monkeypatch.undo()

    between_two_pages(monkeypatch, world, restore_up_to_its_fence)
    saver.copy_thread("t", "copy")
    assert [found.checkpoint["id"] for found in saver.list(on("copy"))] == wanted


def test_a_copy_that_stalls_in_its_last_check_gives_way_to_an_acknowledged_turn(monkeypatch):
    world = World()
    saver, list_thread = world.open(TigrisSaver), draft.list_thread
    talk(saver, on("t"), 2)

    def list_and_stall(ctx, thread_id):
        monkeypatch.setattr(draft, "list_thread", list_thread)
        listing = yield from list_thread(ctx, thread_id)
        world.now += 11
        talk(world.open(TigrisSaver), on("copy"), 1)
        return listing

    monkeypatch.setattr(draft, "list_thread", list_and_stall)
    with pytest.raises(ConflictError, match="meanwhile"):
        saver.copy_thread("t", "copy")
    assert said(saver, on("copy")) == script(1)


def test_a_copy_that_was_swept_while_it_stalled_shows_nothing(monkeypatch):
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("t"), 2)

    def stall():
        world.now += GRACE_SECONDS + 1
        assert world.open(TigrisSaver).sweep().objects > 0

    before(monkeypatch, world, lambda it: puts_a_manifest(it) and len(world.keys("threads/copy/")) > 6, stall)
    with pytest.raises(ConflictError, match="meanwhile"):
        saver.copy_thread("t", "copy")
    assert world.keys("threads/copy/") == []
    saver.copy_thread("t", "copy")
    assert said(saver, on("copy")) == script(2)


@pytest.mark.parametrize("in_a_run", [True, False])
def test_a_put_is_stopped_by_a_delete_that_died_at_any_request_after_its_fence(in_a_run):
    start = World()
    put(first := start.open(TigrisSaver), put(first, ROOT, {"text": prose(1)}), {"text": prose(1) + "."})
    driven(start.clone().open(TigrisSaver), counted := Stepping(start.clone().bucket)).delete_thread("t")
    fenced = 0
    for stop in range(1, counted.count):
        world, running = start.clone(), {"__pregel_runtime": object()} if in_a_run else {}
        saver = world.open(TigrisSaver)
        config = on(**saver.get_tuple(on("t", **running)).config["configurable"], **running)
        with pytest.raises(Killed):
            driven(world.open(TigrisSaver), Stepping(world.bucket, stop=(stop, True, Killed))).delete_thread("t")
        fenced += bool(world.keys("threads/t/root/!fence"))
        if not fenced:
            assert len(list(saver.list(None))) == 2
            continue
        with suppress(ConflictError):
            put(saver, config, {"text": prose(1) + ".."})
        assert (saver.get_tuple(ROOT), list(saver.list(None))) == (None, []), stop
    assert fenced > 3


def test_a_put_that_dies_on_a_deleted_parent_leaves_the_thread_absent(monkeypatch):
    world = World()
    saver, driver = world.open(TigrisSaver), Stepping(world.bucket)
    config = put(saver, ROOT, {"text": prose(1)})

    def delete_and_die_next():
        world.open(TigrisSaver).delete_thread("t")
        driver.stop = driver.count

    before(monkeypatch, world, puts_a_manifest, delete_and_die_next)
    with pytest.raises(Killed):
        put(driven(saver, driver), config, {"text": prose(1) + "."})
    assert any("manifest" in key for key in world.keys())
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

    running, hide = {"__pregel_runtime": object()}, expiry._hide_all
    saver.get_tuple(on("t", **running))

    def hide_and_stall(found):
        markers = yield from hide(found)
        put(saver, on(**config["configurable"], **running), {"x": 3})
        world.now += GRACE_SECONDS + 1
        return markers

    monkeypatch.setattr(expiry, "_hide_all", hide_and_stall)
    world.open(TigrisSaver).sweep(IDLE_SECONDS)
    assert [found.checkpoint["channel_values"] for found in saver.list(ROOT)] == [{"x": 3}]


def test_an_approval_whose_claim_was_slow_runs_no_tool_after_a_rival_and_a_delete(monkeypatch):
    def graph():
        saver = world.open(TigrisSaver)
        saver._ctx.leases.linger_seconds, saver._ctx.leases.can_claim = 1.0, True
        return line(Log, ("refund", lambda state: refunds.append(interrupt("ok?")))).compile(saver)

    def approve_and_delete():
        graph().invoke(Command(resume="first"), ROOT)
        world.open(TigrisSaver).delete_thread("t")

    world, refunds = World(), []
    (warm := graph()).invoke({"log": []}, ROOT)
    world.now += 10
    before(monkeypatch, world, is_a_claim, lambda: Context().run(approve_and_delete))
    with pytest.raises(ConflictError):
        warm.invoke(Command(resume="second"), ROOT)
    assert refunds == ["first"]


def test_a_run_is_found_by_its_id_whichever_request_it_died_at():
    start = World()
    config = put(start.open(TigrisSaver), on("t"), {"x": "kept"})
    put(driven(start.clone().open(TigrisSaver), counted := Stepping(start.clone().bucket)), config, run_id="run")
    for stop in range(counted.count):
        world = start.clone()
        dying = driven(world.open(TigrisSaver), Stepping(world.bucket, stop=(stop, True, Killed)))
        with pytest.raises(Killed):
            put(dying, config, {"x": "rolled back"}, run_id="run")
        (saver := world.open(TigrisSaver)).delete_for_runs(["run"])
        assert values(saver, ROOT) == {"x": "kept"}, stop


def test_two_puts_at_once_leave_the_thread_listed_under_the_latest_one_s_value(monkeypatch):
    world = World()
    config = put(world.open(TigrisSaver), on("t"), checkpoint_id="1", user_id="ann")

    def put_an_earlier_one():
        put(world.open(TigrisSaver), config, checkpoint_id="2", user_id="bob")

    driver = Stepping(world.bucket, backwards=True)
    before(monkeypatch, world, puts_a_manifest, put_an_earlier_one)
    put(saver := driven(world.open(TigrisSaver), driver), config, checkpoint_id="3", user_id="eve")
    found = {user: len(saver.search_threads({"user_id": user})) for user in ("ann", "bob", "eve")}
    assert found == {"ann": 0, "bob": 0, "eve": 1}


def test_a_delete_frees_the_thread_from_a_run_that_ended_as_it_listed(monkeypatch):
    def pod(**options):
        saver = world.open(TigrisSaver, **options)
        saver._ctx.leases.linger_seconds, saver._ctx.leases.can_claim = 1.0, True
        step = saver._driver._step
        # It freezes on return, so only its last manifest releases its ticket.
        saver._driver._step = lambda request: None if isinstance(request, Later) else step(request)
        return saver

    world = World()
    before(
        monkeypatch,
        world,
        lambda request: isinstance(request, Put) and "!fence" in request.key,
        lambda: talk(pod(skew=100), ROOT, 2),
    )
    pod().delete_thread("t")
    talk(saver := pod(wait_seconds=0), ROOT, 1)
    assert said(saver, ROOT) == script(1)


def test_an_expiry_that_takes_back_anothers_marker_puts_the_thread_back_in_the_lists(monkeypatch):
    def expire_and_rename():
        other.sweep(IDLE_SECONDS)
        other.update_thread("t", {"title": "Kept"})

    world = World()
    saver, other = world.open(TigrisSaver), world.open(TigrisSaver)
    put(saver, ROOT, {"x": 1})
    world.now += IDLE_SECONDS + 1
    before(monkeypatch, world, lambda request: "!hidden" in getattr(request, "key", ""), expire_and_rename)
    saver.sweep(IDLE_SECONDS)
    assert values(saver, ROOT) == {"x": 1}
    assert [row.metadata["title"] for row in saver.search_threads({"user_id": "ann"})] == ["Kept"]


def test_a_late_copy_of_a_manifest_that_a_stopped_run_took_back_is_not_read(monkeypatch):
    """The thread has expired, so no fence says that the copy does not count."""

    def expire():
        world.now += IDLE_SECONDS + 1
        other.sweep(IDLE_SECONDS, grace_seconds=0)
        world.now += GRACE_SECONDS + 1
        other.sweep()

    world, running = World(), on("t", checkpoint_ns="", __pregel_runtime=object())
    saver, other = world.open(TigrisSaver), world.open(TigrisSaver)
    saver.get_tuple(running)
    running["configurable"] |= put(saver, running, {"x": 1})["configurable"]
    sent = before(monkeypatch, world, puts_a_manifest, expire)
    monkeypatch.setattr(world, "on_its_way", lambda request: replace(request, is_late=None))
    step = saver._driver._step
    saver._driver._step = lambda request: isinstance(request, Settle) or step(request)
    with pytest.raises(ConflictError):
        put(saver, running, {"x": 2})
    world.bucket.perform(sent[0])
    assert other.get_tuple(ROOT) is None
    for _ in range(3):
        world.now += 2 * GRACE_SECONDS
        other._run(Upkeep(other._ctx, notes.THREADS).run())
    assert world.keys("threads/") == []


def test_a_delete_frees_the_thread_from_a_run_on_a_fast_clock():
    world = World()
    saver = world.open(TigrisSaver)
    put(saver, ROOT)
    world.bucket.perform(Put(f"locks/t/{seqs.at(world.now + 100)}.run", b"\n"))
    saver.delete_thread("t")
    assert world.keys("locks/") == []
