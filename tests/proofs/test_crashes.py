"""Each operation, stopped at each of its requests, with that request applied or lost."""

import warnings
from contextlib import suppress

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.types import Command

from langgraph_tigris import ConflictError, InvalidArgumentError, TigrisSaver, UnavailableError, migrate
from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._retention.erase import Erasure
from tests.support.backends import every_version, versioned
from tests.support.graphs import counter, nested, on, prose, put, talk, values
from tests.support.items import put_old
from tests.support.simulation import LONG, Killed, Stepping, World, driven, stops

LATER = GRACE_SECONDS + 1
NEXT = empty_checkpoint() | {"id": "z", "channel_values": {"file": prose(1, 900)}, "channel_versions": {"file": "z"}}


def chat(saver, world):
    saver.setup()
    for turn in range(2):
        talk(saver, on("t", user_id="ann", run_id=turn), 1, start=turn)


def delta(saver, world):
    for turn in range(3):
        counter(saver, 4).invoke({"log": [turn]}, on("t", user_id="ann", run_id=turn))


def paused(saver, world):
    saver.setup()
    for turn, given in enumerate([{"text": "a"}, Command(resume="yes"), {"text": "b"}]):
        nested(saver, depth=1).invoke(given, on("t", user_id="ann", run_id=turn // 2))


def memories(saver, world):
    for name, minutes in (("kept", None), ("expired", 1), ("lasting", 1000)):
        saver.store().put(("ann",), name, {"text": name}, ttl=minutes)
    world.now += LATER


def seven_logs(saver, world):
    saver.setup()
    for number in range(7):
        saver.store().put(("ann",), str(number % 5), {"n": number})
    world.now += LATER


def old_items(saver, world):
    for namespace, key in ((("ann",), "a"), (("ann",), "lasting"), (("bob",), "b")):
        put_old(saver, namespace, key, {"old": key}, ttl=1, refreshed_until=world.now + 9 * LATER)
    world.now += 2


def memories_over_old_items(saver, world):
    # This saver has found no old items by the time that it writes, so it starts no migration.
    saver.upgrade()
    old_items(saver, world)
    memories(saver, world)


def erase_items(saver):
    saver._run(Erasure(saver._ctx).items([("ann",)], False))


def pruned(saver, world):
    saver.prune(["t"], keep_last=2)
    world.now += LATER


def forked(saver, world):
    saver.fork("exp", mode="copy")


def overlaid(saver, world):
    saver.fork("exp", mode="overlay")


def moved_on(saver, world):
    """With a snapshot from before, and an overlay that has moved on from there."""
    saver.snapshot("before")
    for place in (saver, None):
        place = place or saver.fork("exp", mode="overlay")
        place.put_writes(latest := place.get_tuple(on("t")).config, [("x", world.now)], str(world.now))
        put(place, put(place, latest, {"file": prose(world.now, 900)}, user_id="ann"))
        place.prune(["t"], keep_last=3, grace_seconds=0)
        place.store().put(("ann",), "kept", {"text": world.now})


def put_next(saver):
    parent = next(saver.list(on("t", checkpoint_ns=""), before=on("t", checkpoint_id="z"))).config
    saver.put(on(**parent["configurable"], user_id="bob", run_id="z"), NEXT, {}, {"file": "z"})


def delete_in_overlay(saver):
    saver.open_fork("exp").delete_thread("t")


SCENES = (chat, delta, paused)
THREAD_OPERATIONS = {
    "put": put_next,
    "put_writes": lambda saver: saver.put_writes(saver.get_tuple(on("t")).config, [("x", 1)], "task"),
    "delete_thread": lambda saver: saver.delete_thread("t"),
    "copy_thread": lambda saver: saver.copy_thread("t", "u"),
    "branch": lambda saver: saver.branch(on("t"), "u"),
    "prune": lambda saver: saver.prune(["t"]),
    "prune at once": lambda saver: saver.prune(["t"], grace_seconds=0),
    "delete the first run": lambda saver: saver.delete_for_runs([0], grace_seconds=0),
    "delete the last runs": lambda saver: saver.delete_for_runs([1, 2], grace_seconds=0),
    "expire": lambda saver: saver.sweep(0),
    "erase": lambda saver: saver.erase("ann"),
}
CASES = {
    f"{name}, {scene.__name__}": ([scene], operation)
    for name, operation in THREAD_OPERATIONS.items()
    for scene in SCENES
}
CASES |= {f"free, {scene.__name__}": ([scene, pruned], TigrisSaver.sweep) for scene in SCENES}
CASES |= {
    "copy a pruned thread": ([delta, pruned], THREAD_OPERATIONS["copy_thread"]),
    "fork": ([chat, memories], lambda saver: saver.fork("exp", mode="copy")),
    "drop_fork": ([chat, forked], lambda saver: saver.drop_fork("exp")),
    "overlay": ([chat, memories], lambda saver: saver.fork("exp", mode="overlay")),
    "drop an overlay": ([chat, moved_on], lambda saver: saver.drop_fork("exp")),
    "snapshot": ([chat], lambda saver: saver.snapshot("before")),
    "drop_snapshot": ([chat, moved_on], lambda saver: saver.drop_snapshot("before")),
    "delete under an overlay": ([paused, overlaid], THREAD_OPERATIONS["delete_thread"]),
    "delete in an overlay": ([paused, overlaid], delete_in_overlay),
    "erase with an overlay": ([chat, overlaid, pruned], THREAD_OPERATIONS["erase"]),
    "merge under an overlay": ([seven_logs, overlaid], lambda saver: saver.store().put(("ann",), "0", {})),
    **{f"restore, {scene.__name__}": ([scene, moved_on], lambda saver: saver.restore("before")) for scene in SCENES},
    **{f"promote, {scene.__name__}": ([scene, moved_on], lambda saver: saver.promote("exp")) for scene in SCENES},
    "store put": ([memories], lambda saver: saver.store().put(("ann",), "lasting", {"text": "new"})),
    "store delete": ([memories], lambda saver: saver.store().delete(("ann",), "lasting")),
    "store put that merges": ([seven_logs], lambda saver: saver.store().put(("ann",), "0", {"text": "new"})),
    "store erase": ([memories_over_old_items], erase_items),
    "upgrade": ([memories_over_old_items], TigrisSaver.upgrade),
    "store sweep": ([memories], lambda saver: saver.store().sweep_ttl()),
}


def view(saver):
    """Everything that reads, and the latest checkpoint of each namespace."""
    read, latest = {}, {}
    for found in saver.list(None):
        thread_id, checkpoint_ns, checkpoint_id = found.config["configurable"].values()
        replayed = "log" in found.checkpoint["channel_versions"]
        history = saver.get_delta_channel_history(config=found.config, channels=["log"] * replayed)
        read[thread_id, checkpoint_ns, checkpoint_id] = (found, history)
        if (thread_id, checkpoint_ns) not in latest:
            latest[thread_id, checkpoint_ns] = checkpoint_id
            assert saver.get_tuple(on(thread_id, checkpoint_ns=checkpoint_ns)) == found
            if user_id := found.metadata.get("user_id"):
                assert thread_id in [thread.thread_id for thread in saver.threads(user_id=user_id)]
    roots = {thread_id for thread_id, checkpoint_ns in latest if not checkpoint_ns}
    assert {row.thread_id for row in saver.search_threads()} == roots
    read |= {item.key: item.value for item in saver.store().search((), refresh_ttl=False)}
    read |= {name: view(saver.open_fork(name)) for name in saver.forks()}
    read |= dict.fromkeys((f"snapshot {each.name}" for each in saver.snapshots()), True)
    return read, latest


def settled(world):
    """The kinds of object that remain once sweeps have had their time."""
    for _ in range(2):
        world.now += LATER
        source = world.open(TigrisSaver)
        for saver in (*map(source.open_fork, source.forks()), source):
            saver.sweep()
            saver.store().sweep_ttl()
    return world.keys()


def thread_t(world):
    return list(world.open(TigrisSaver).list(on("t")))


def some(all_stops):
    """The short form takes about six, evenly spread. An odd stride makes the ways of stopping take turns."""
    return all_stops if LONG else all_stops[:: len(all_stops) // 6 | 1]


@pytest.mark.parametrize(("scenes", "operation"), CASES.values(), ids=CASES)
def test_every_crash_point(scenes, operation, monkeypatch):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 900)
    start = World()
    for scene in scenes:
        scene(start.open(TigrisSaver), start)
    clean, before = start.clone(), view(start.open(TigrisSaver))
    operation(driven(clean.open(TigrisSaver), counted := Stepping(clean.bucket)))
    assert clean.keys() != start.keys()
    after, remaining = view(clean.open(TigrisSaver)), settled(clean.clone())
    chosen = some(stops(counted.count))
    print(len(chosen), "crash points")

    for stop in chosen:
        world = start.clone()
        # Which of a wave's requests got out first is anyone's guess.
        stepping = Stepping(world.bucket, backwards=stop[2] is Killed, stop=stop, seed=repr(stop[1:]))
        with pytest.raises(stop[2]):
            operation(driven(world.open(TigrisSaver), stepping))
        views = view(world.open(TigrisSaver)), before, after
        for now, was, will_be in zip(*views, strict=True):
            for name in {*now, *was, *will_be}:
                assert now.get(name) in (was.get(name), will_be.get(name)), (stop, name)
        if moved_on in scenes or operation is THREAD_OPERATIONS["delete_thread"]:
            # A thread changes over whole or not at all.
            assert thread_t(world) in (thread_t(start), thread_t(clean)), stop
        # A fork that was finished is "taken", and one that is gone is "not a fork".
        with suppress(ConflictError, InvalidArgumentError):
            operation(world.open(TigrisSaver))
        assert view(world.open(TigrisSaver)) == after, stop
        if operation not in (put_next, THREAD_OPERATIONS["put_writes"]):
            assert len(settled(world)) == len(remaining), stop


def test_every_crash_point_of_a_migration():
    source, clean = World(), World()
    paused(source.open(TigrisSaver), source)
    migrate(source.open(TigrisSaver), driven(clean.open(TigrisSaver), counted := Stepping(clean.bucket)))
    wanted = view(source.open(TigrisSaver))
    for stop in some(stops(counted.count)[1::2]):
        target = World()
        stopped = driven(target.open(TigrisSaver), Stepping(target.bucket, stop=stop))
        # The last request only gives back the thread's lock, so the migration must succeed without it.
        if stop[0] == counted.count - 1:
            migrate(source.open(TigrisSaver), stopped)
        else:
            with pytest.raises(UnavailableError):
                migrate(source.open(TigrisSaver), stopped)
            migrate(source.open(TigrisSaver), target.open(TigrisSaver))
        assert view(target.open(TigrisSaver)) == wanted, stop


def on_a_server(make, operation):
    """Gives a backend after each crash of the operation."""
    backend = make()
    operation(driven(backend.saver(), counted := Stepping(backend.connection.driver.bucket)))
    for stop in some(stops(counted.count)[::2]):
        backend = make()
        with pytest.raises(Killed):
            operation(driven(backend.saver(), Stepping(backend.connection.driver.bucket, stop=stop)))
        yield backend


def test_every_crash_point_of_erasing_old_versions(make_backend):
    backend = versioned(make_backend("minio"))

    def make():
        put(backend.saver(), on("t", user_id="ann", run_id="1"), {"x": 1})
        return backend

    for _ in on_a_server(make, lambda saver: saver.erase("ann")):
        backend.saver().erase("ann")
        assert every_version(backend) == []


def test_every_crash_point_of_a_native_fork(make_backend):
    backend = make_backend("emulator")
    put(backend.saver(), on("t"), {"x": 1})

    def make():
        with suppress(InvalidArgumentError):
            backend.saver().drop_fork("exp")
        return backend

    def fork(saver):
        with warnings.catch_warnings(action="error"):
            saver._run(saver._forking().create("exp", "auto", None, None))

    for _ in on_a_server(make, fork):
        with suppress(ConflictError):
            backend.saver().fork("exp")
        assert values(backend.saver().open_fork("exp"), on("t")) == {"x": 1}
