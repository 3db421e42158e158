"""A process freezes just before it sends a write, and dies just after. So only a write that is never sent is safe."""

from contextlib import nullcontext, suppress
from contextvars import Context

import pytest
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError, Persistence, TigrisSaver, TigrisStore, UnavailableError
from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._io import notes
from langgraph_tigris._io.requests import Delete, List
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris._retention.upkeep import Upkeep
from langgraph_tigris._runs import get
from langgraph_tigris._threads import transfer
from tests.proofs.test_named_races import before, puts_a_manifest
from tests.proofs.test_threads_together import NEW, OLD, kill, puts, rotating, under
from tests.support import runs
from tests.support.backends import DAY, HOUR
from tests.support.graphs import Log, dump, line, on, prose, put, said, script, talk, values
from tests.support.items import stored_values
from tests.support.simulation import Killed, World

T, RUNNING = on("t", checkpoint_ns="", user_id="ann"), {"__pregel_runtime": object()}


def freeze(monkeypatch, world, matches, meanwhile):
    """At the first request that matches. If that request takes effect after all, its process dies."""
    frozen = []

    def perform(request):
        is_the_moment = not frozen and matches(request)
        if is_the_moment:
            frozen.append(request)
            meanwhile()
        answer = type(world.bucket).perform(world.bucket, request)
        if is_the_moment:
            raise Killed
        return answer

    monkeypatch.setattr(world.bucket, "perform", perform)
    return frozen


def collect_for(world, days, area=notes.THREADS):
    """What other processes do by themselves."""
    for _ in range(2 * days):
        world.now += DAY / 2
        (saver := world.open(TigrisSaver))._run(Upkeep(saver._ctx, area).run())


def erase(world):
    saver = world.open(TigrisSaver)
    Persistence(saver, saver.store(), saver.cache()).erase("ann", [("ann",)])


def test_a_checkpoint_that_lands_after_its_lease_does_not_outrank_the_next_runs(monkeypatch):
    def add(saver, checkpoint_id, text):
        run = runs.start(saver, config := on("t", checkpoint_ns="", **RUNNING))
        saved = saver._run(get.begin(saver._ctx, run, config))
        log = [*(saved.checkpoint["channel_values"]["log"] if saved else []), text]
        put(saver, on(**(saved.config if saved else T)["configurable"], **RUNNING), {"log": log}, checkpoint_id)
        saver._run(runs.end(saver, run))

    world = World()
    Context().run(add, world.open(TigrisSaver), "1", "first")
    # Its id is the higher, as from a clock that is ahead. It is in the network as its sender dies.
    in_flight = before(monkeypatch, world, puts_a_manifest, kill)
    with pytest.raises(Killed):
        Context().run(add, world.open(TigrisSaver), "3", "lost")
    world.now += 40
    Context().run(add, world.open(TigrisSaver), "2", "second")
    world.bucket.write(in_flight[0].key, in_flight[0].data, True)
    assert values(world.open(TigrisSaver), T) == {"log": ["first", "second"]}
    Context().run(add, world.open(TigrisSaver), "4", "third")
    assert values(world.open(TigrisSaver), T) == {"log": ["first", "second", "third"]}
    assert [each.checkpoint["id"] for each in world.open(TigrisSaver).list(T)] == ["4", "2", "1"]


def test_a_first_run_that_froze_through_a_delete_and_a_sweep_is_not_kept():
    def freeze_for_days(state):
        Context().run(world.open(TigrisSaver).delete_thread, "t")
        collect_for(world, 1)
        assert world.keys("threads/") == []
        return {"log": ["secret"]}

    world = World()
    graph = line(Log, ("node", freeze_for_days)).compile(world.open(TigrisSaver))
    with pytest.raises(ConflictError, match="may have been deleted meanwhile"):
        graph.invoke({"log": []}, on("t"), durability="exit")
    assert world.keys("threads/") == []


def test_a_first_run_that_freezes_once_its_checkpoint_has_landed_is_kept(monkeypatch):
    def perform(request):
        answer = type(world.bucket).perform(world.bucket, request)
        # Each time that it has taken the lease again, so that it has seen its own checkpoint before.
        if isinstance(request, List) and world.keys("threads/t/root/c") and len(freezes) < 3:
            freezes.append(request)
            world.now += HOUR
        return answer

    world, freezes = World(), []
    monkeypatch.setattr(world.bucket, "perform", perform)
    graph = line(Log, ("node", lambda state: {"log": ["kept"]})).compile(world.open(TigrisSaver))
    graph.invoke({"log": []}, on("t"), durability="exit")
    assert (bool(freezes), values(world.open(TigrisSaver), on("t"))["log"]) == (True, ["kept"])


def in_a_run(saver):
    config = saver.get_tuple(on("t", **RUNNING)).config["configurable"]
    return on(**config, **RUNNING, user_id="ann")


WRITES = {
    "manifest": lambda saver: put(saver, in_a_run(saver), {"x": "secret"}),
    "writes": lambda saver: saver.put_writes(in_a_run(saver), [("x", "secret")], "task"),
    "!meta": lambda saver: saver.update_thread("t", {"title": "secret"}),
}


@pytest.mark.parametrize("kind", WRITES)
def test_a_write_does_not_outlast_the_fence_of_an_erasure(monkeypatch, kind):
    def erase_and_collect():
        erase(world)
        collect_for(world, 2)
        assert world.keys("threads/") == []

    put((world := World()).open(TigrisSaver), T, {"x": 1})
    freeze(monkeypatch, world, puts(kind), erase_and_collect)
    with pytest.raises((ConflictError, UnavailableError)):
        WRITES[kind](world.open(TigrisSaver))
    assert world.keys("threads/") == []


@pytest.mark.parametrize("kind", WRITES)
def test_what_a_stopped_writer_leaves_behind_a_fence_goes_without_a_sweep(monkeypatch, kind):
    put((world := World()).open(TigrisSaver), T, {"x": 1})
    freeze(monkeypatch, world, puts(kind), lambda: erase(world))
    with pytest.raises(Killed):
        WRITES[kind](world.open(TigrisSaver))
    assert len(world.keys("threads/")) > 1
    collect_for(world, 2)
    assert world.keys("threads/") == []


@pytest.mark.parametrize("kind", ["manifest", "writes"])
def test_a_run_that_froze_goes_on_if_nothing_has_happened(monkeypatch, kind):
    talk((world := World()).open(TigrisSaver), T, 1)
    frozen = freeze(monkeypatch, world, puts(kind), lambda: collect_for(world, 1))
    talk(world.open(TigrisSaver), T, 1, start=1)
    assert (len(frozen), said(saver := world.open(TigrisSaver), T), len(dump(saver, "t"))) == (1, script(2), 6)


def test_a_checkpoint_that_landed_before_the_freeze_gets_its_entries_first_of_all(monkeypatch):
    def wait_and_die_later():
        world.now += HOUR
        before(monkeypatch, world, puts("locks/"), kill)

    saver = (world := World()).open(TigrisSaver)
    saver.get_tuple(T)
    freeze(monkeypatch, world, puts("recent/written/all/"), wait_and_die_later)
    with pytest.raises(Killed):
        put(saver, T, {"x": 1})
    assert [row.thread_id for row in world.open(TigrisSaver).search_threads()] == ["t"]


def test_a_stopped_put_takes_back_its_manifest_before_its_large_values(monkeypatch):
    def lose_the_parent():
        # As when the thread has expired, and no fence hides what the put stores.
        world.bucket.remove([key for key in world.keys() if "manifest" in key])
        before(monkeypatch, world, lambda it: isinstance(it, Delete) and "manifest" in it.keys[0], kill)

    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    put(saver := (world := World()).open(TigrisSaver), T, {"x": 1})
    config = in_a_run(saver)
    before(monkeypatch, world, puts_a_manifest, lose_the_parent)
    with pytest.raises(Killed):
        put(saver, config, {name: prose(name, 900) for name in "abcdef"})
    assert len(values(world.open(TigrisSaver), T)) == 6


def test_a_run_that_froze_does_not_pass_over_a_run_that_added_only_writes(monkeypatch):
    def take_over():
        world.now += 40
        Context().run(graph().invoke, Command(resume="second click"), T)

    def graph():
        def ask(state):
            answer = interrupt("Refund?")
            return {"log": [answer if answer == "first click" else interrupt("Sure?")]}

        return line(Log, ("ask", ask)).compile(world.open(TigrisSaver))

    world = World()
    graph().invoke({"log": []}, T)
    freeze(monkeypatch, world, puts_a_manifest, take_over)
    with pytest.raises(ConflictError, match="Another writer"):
        graph().invoke(Command(resume="first click"), T, durability="exit")
    assert [asked.value for asked in graph().get_state(T).interrupts] == ["Sure?"]


@pytest.mark.parametrize("has_written", [True, False])
def test_a_put_does_not_hide_its_checkpoint_from_under_the_next_holder(monkeypatch, has_written):
    def take_over():
        world.now += 40
        other = world.open(TigrisSaver)
        if has_written:
            Context().run(other.put_writes, on("t", checkpoint_id="2"), [("x", "acknowledged")], "task")
        other._run(Holder(NamespaceRef.of(other._ctx, "t", ""), lock_seconds=60).enter(other._ctx, 0))

    def wait_for_the_manifest():
        before(monkeypatch, world, lambda it: isinstance(it, List), take_over)

    put(saver := (world := World()).open(TigrisSaver), T, {"x": 1}, "1")
    before(monkeypatch, world, puts_a_manifest, wait_for_the_manifest)
    put(saver, saver.get_tuple(T).config, {"x": 2}, "2")
    latest = world.open(TigrisSaver).get_tuple(T)
    assert (latest.checkpoint["id"], len(latest.pending_writes)) == ("2", has_written)


def test_a_put_names_no_base_that_was_freed_while_it_froze(monkeypatch):
    def remove_and_free():
        world.open(TigrisSaver).delete_for_runs(["first"])
        collect_for(world, 1)

    config = put(saver := (world := World()).open(TigrisSaver), T, {"text": prose(1)}, run_id="first")
    freeze(monkeypatch, world, puts_a_manifest, remove_and_free)
    with suppress(ConflictError):
        put(saver, config, {"text": prose(1) + "."})
    assert world.open(TigrisSaver).verify().problems == []


def test_a_checkpoint_from_a_fast_clock_is_not_sent_once_its_lease_has_lapsed(monkeypatch):
    def take_over():
        world.now += 40
        other = world.open(TigrisSaver)
        put(other, other.get_tuple(T).config, {"x": "acknowledged"}, "2")

    put(saver := (world := World()).open(TigrisSaver), T, {"x": 1}, "1")
    freeze(monkeypatch, world, puts_a_manifest, take_over)
    with pytest.raises(ConflictError, match="Another writer"):
        put(saver, saver.get_tuple(T).config, {"x": "late"}, "3")
    assert values(world.open(TigrisSaver), T) == {"x": "acknowledged"}


@pytest.mark.parametrize("has_a_turn", [True, False])
def test_a_copy_that_froze_at_its_fence_gives_way_only_to_a_turn(monkeypatch, has_a_turn):
    def meanwhile():
        world.now += 11
        talk(world.open(TigrisSaver), on("copy"), int(has_a_turn))

    talk(saver := (world := World()).open(TigrisSaver), T, 2)
    freeze(monkeypatch, world, puts("!fence"), meanwhile)
    with pytest.raises(ConflictError) if has_a_turn else nullcontext():
        saver.copy_thread("t", "copy")
    assert said(saver, on("copy")) == script(1 if has_a_turn else 2)


def test_a_copy_whose_fence_landed_before_it_froze_stays_whole(monkeypatch):
    def lose_the_reply():
        world.bucket.put(frozen[0])
        world.now += HOUR
        talk(world.open(TigrisSaver), on("copy"), 1, start=2)

    talk(saver := (world := World()).open(TigrisSaver), T, 2)
    frozen = freeze(monkeypatch, world, puts("!fence"), lose_the_reply)
    saver.copy_thread("t", "copy")
    assert said(saver, on("copy")) == script(3)


def test_a_copy_does_not_outlast_the_fence_of_a_delete(monkeypatch):
    def delete_and_collect():
        world.open(TigrisSaver).delete_thread("copy")
        collect_for(world, 1)

    talk(saver := (world := World()).open(TigrisSaver), T, 1)
    freeze(monkeypatch, world, puts_a_manifest, delete_and_collect)
    with pytest.raises(ConflictError, match="meanwhile"):
        saver.copy_thread("t", "copy")
    assert world.keys("threads/copy/") == []


def test_a_copy_that_froze_does_not_commit_while_a_sweep_frees_it(monkeypatch):
    def sweep_up_to_its_deletes():
        world.now += HOUR
        with monkeypatch.context() as patch:
            before(patch, world, lambda it: isinstance(it, Delete) and "/copy/" in it.keys[0], kill)
            with pytest.raises(Killed):
                world.open(TigrisSaver).sweep()

    talk(saver := (world := World()).open(TigrisSaver), T, 1)
    before(monkeypatch, world, lambda it: puts("!draft")(it) and it.data, sweep_up_to_its_deletes)
    with pytest.raises(ConflictError, match="stood still"):
        saver.copy_thread("t", "copy")
    assert world.keys("threads/copy/") == []


def test_a_sweep_spares_an_old_draft_that_is_still_being_filled(monkeypatch):
    def in_slow_batches(objects):
        for meta in objects:
            world.now += 1000
            world.open(TigrisSaver).sweep()
            yield [meta]

    talk(saver := (world := World()).open(TigrisSaver), T, 1)
    monkeypatch.setattr(transfer, "in_sizes", in_slow_batches)
    saver.copy_thread("t", "copy")
    assert dump(saver, "copy") == dump(saver, "t")


def test_rekey_does_not_outlast_the_fence_of_a_delete(monkeypatch):
    def delete_and_sweep():
        rotating(world).delete_thread("t")
        world.now += HOUR
        rotating(world).sweep()

    put((world := World()).open(TigrisSaver, **under(OLD)), T)
    freeze(monkeypatch, world, puts_a_manifest, delete_and_sweep)
    assert rotating(world).rekey().skipped == {}
    assert world.open(TigrisSaver, **under(NEW)).get_tuple(T) is None


def test_an_expiry_does_not_take_back_a_marker_whose_checkpoints_may_be_half_freed(monkeypatch):
    def resume_and_freeze():
        put(saver, config, {"x": 2})
        freeze(monkeypatch, world, lambda it: isinstance(it, Delete) and "!hidden" in it.keys[0], wait)

    def wait():
        world.now += HOUR

    put(saver := (world := World()).open(TigrisSaver), T, {"x": 1})
    world.now += DAY
    config = in_a_run(saver)
    before(monkeypatch, world, puts("!hidden"), resume_and_freeze)
    world.open(TigrisSaver).sweep(HOUR)
    assert [found.checkpoint["channel_values"] for found in saver.list(T)] == [{"x": 2}]


@pytest.mark.parametrize("days", [0, 9])
def test_a_merge_brings_back_nothing_that_was_erased(monkeypatch, days):
    def erase_and_collect():
        erase(world)
        collect_for(world, days, notes.ITEMS)

    store = (world := World()).open(TigrisStore)
    for key in "ab":
        store.put(("ann",), key, {"v": "secret"})
    freeze(monkeypatch, world, puts("1-pack"), erase_and_collect)
    with pytest.raises(UnavailableError if days else Killed):
        store.sweep_ttl()
    assert world.open(TigrisStore).search(()) == []
    collect_for(world, 9 - days, notes.ITEMS)
    assert stored_values(world.open(TigrisStore)) == []


@pytest.mark.parametrize("status", ["written", "interrupted"])
def test_entries_that_are_sent_again_get_keys_that_no_sweep_has_doomed(monkeypatch, status):
    def stand_still():
        world.now += 2 * HOUR
        doomed.extend(world.keys(f"recent/{status}/"))

    def is_the_activity(request):
        return puts(f".{status}")(request) and "!recent" in request.key

    def in_order(wave):
        """The activity is the one request that the stall holds back."""
        order = sorted(range(len(wave)), key=lambda at: is_the_activity(wave[at]))
        answers = dict(zip(order, send([wave[at] for at in order]), strict=True))
        return [answers[at] for at in range(len(wave))]

    world, doomed = World(), []
    saver = world.open(TigrisSaver)
    send, saver._driver._wave = saver._driver._wave, in_order
    monkeypatch.setattr(world, "on_its_way", lambda request: request)
    before(monkeypatch, world, is_the_activity, stand_still)
    saver.get_tuple(running := on("t", checkpoint_ns="", **RUNNING))
    running["configurable"] |= put(saver, running)["configurable"]
    if status == "interrupted":
        saver.put_writes(running, [("__interrupt__", "Refund?")], "task")
    assert doomed
    world.bucket.remove(doomed)
    assert [row.thread_id for row in saver.search_threads(status="interrupted" if status != "written" else None)] == [
        "t"
    ]
