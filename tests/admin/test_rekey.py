import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langgraph.types import Command

from langgraph_tigris import ConflictError, InvalidArgumentError, TigrisSaver
from langgraph_tigris._io.requests import Put
from tests.forks.test_overlays import everything, fill
from tests.proofs.test_crashes import some
from tests.proofs.test_named_races import before
from tests.support.backends import DAY, HOUR, versioned
from tests.support.graphs import counter, nested, on, put, said, script, talk
from tests.support.items import put_old
from tests.support.keys import NEW, OLD, under
from tests.support.shell import Shell
from tests.support.simulation import Stepping, World, driven, stops


def test_afterwards_the_old_key_can_go(judged):
    talk(judged.saver(), on("plain"), 2)
    fill(saver := judged.saver(**under(OLD), allow_unencrypted=True))
    saver.prune(["chat"])
    saver.cache().set({(("node",), "key"): ("secret", None)})
    wanted = everything(saver)
    judged.pass_time(DAY)
    saver.prune(["plain"])

    report = judged.saver(**under(NEW, OLD)).rekey()
    assert (report.unreached, {"allow_unencrypted" in why for why in report.skipped.values()}) == ([], {True})
    calls, rotating = [], judged.saver(**under(NEW, OLD), allow_unencrypted=True)
    report = rotating.rekey(progress=calls.append)
    assert (report.objects, report.skipped, calls[-1], rotating.rekey().objects) == (10, {}, report, 0)

    new = judged.saver(**under(NEW))
    assert new.verify().problems == []
    assert everything(new)[1:] == wanted[1:]
    assert (said(new, on("chat")), said(new, on("plain")), new.cache().get([(("node",), "key")])) == (
        script(3),
        script(2),
        {},
    )
    assert len(new.sweep(HOUR, dry_run=True).threads) == 5
    assert counter(new).invoke({"log": []}, on("delta"))["log"] == [0, 1, 1, 3, 4]
    assert nested(new).invoke(Command(resume="yes"), on("paused"))["answer"] == "yes"


def test_items_of_version_1(memory, monkeypatch):
    monkeypatch.setattr("langgraph_tigris._upgrade.items._WAIT_SECONDS", 0)
    put_old(memory.saver(**under(OLD)), ("ann",), "k", {"v": 1})
    assert memory.store(**under(NEW, OLD)).rekey().objects == 1
    assert memory.store(**under(NEW)).get(("ann",), "k").value == {"v": 1}


def test_beside_traffic(judged):
    for name in "ab":
        talk(judged.saver(**under(OLD)), on(name), 10)
    stop = threading.Event()

    def keep_talking(name):
        saver = judged.saver(**under(NEW, OLD))
        for turn in itertools.count(10):
            talk(saver, on(name), 1, start=turn)
            saver.store().put((name,), str(turn % 3), {"turn": turn})
            saver.prune([name], keep_last=9)
            if stop.is_set():
                break
        return turn + 1

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(keep_talking, name) for name in "ab"]
        try:
            report = judged.saver(**under(NEW, OLD)).rekey()
        finally:
            stop.set()
    new = judged.saver(**under(NEW))
    assert [said(new, on(name)) for name in "ab"] == [script(each.result()) for each in running]
    assert (report.objects, report.skipped, new.verify().ok) == (100, {}, True)


@pytest.mark.slow
def test_it_resumes_after_a_crash_at_any_request():
    start = World()
    talk(saver := start.open(TigrisSaver, **under(OLD)), on("t"), 2)
    saver.store().put(("ann",), "k", {"v": 1})
    wanted = everything(saver)
    driven((clean := start.clone()).open(TigrisSaver, **under(NEW, OLD)), counted := Stepping(clean.bucket)).rekey()
    for stop in some(stops(counted.count)):
        world = start.clone()
        with suppress(stop[2]):
            driven(world.open(TigrisSaver, **under(NEW, OLD)), Stepping(world.bucket, stop=stop)).rekey()
        saver = world.open(TigrisSaver, **under(NEW, OLD))
        assert everything(saver) == wanted, stop
        saver.rekey()
        assert (everything(new := world.open(TigrisSaver, **under(NEW))), new.verify().ok) == (wanted, True), stop


@pytest.mark.parametrize("remove", [lambda saver: saver.erase("ann"), lambda saver: saver.delete_thread("t")])
def test_it_does_not_bring_back_what_was_deleted_while_it_held_it(monkeypatch, remove):
    world = World()
    put(world.open(TigrisSaver, **under(OLD)), on("t", user_id="ann"), {"file": os.urandom(300_000)})
    saver = world.open(TigrisSaver, **under(NEW, OLD))
    before(monkeypatch, world, lambda it: isinstance(it, Put) and "manifest" in it.key, lambda: remove(saver))
    world.open(TigrisSaver, **under(NEW, OLD)).rekey()
    assert [key for key in world.keys("threads/") if "!fence" not in key] == []


def test_overlays_and_rekey_keep_out_of_each_others_way(monkeypatch):
    world = World()
    put(world.open(TigrisSaver, **under(OLD)), on("t"))
    saver = world.open(TigrisSaver, **under(NEW, OLD))
    saver.snapshot("nightly")
    with pytest.raises(ConflictError, match="'nightly'"):
        saver.rekey()
    saver.drop_snapshot("nightly")

    def fork():
        with pytest.raises(ConflictError, match="rekey is at work"):
            saver.fork("exp", mode="overlay")

    assert before(monkeypatch, world, lambda it: isinstance(it, Put) and "manifest" in it.key, fork) == []
    assert (saver.rekey().objects, saver.fork("exp", mode="overlay").fork_kind) == (1, "overlay")


@pytest.mark.parametrize("kind", ["minio", "emulator"])
def test_it_names_what_still_needs_the_old_key(make_backend, kind):
    backend = versioned(make_backend(kind))
    put(saver := backend.saver(**under(OLD)), on("t"))
    saver.fork("exp", mode="copy")
    assert [note.split()[0] for note in backend.saver(**under(NEW, OLD)).rekey().unreached] == ["Fork", "Old"]


def test_the_command(memory, monkeypatch, capsys):
    talk(memory.saver(**under(OLD)), on("t"), 1)
    sh = Shell(memory, monkeypatch, capsys)
    assert "ENCRYPTION_KEYS" in sh("rekey", code=2).err
    with pytest.raises(InvalidArgumentError, match="needs the keys"):
        memory.saver().rekey()
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", NEW)
    assert len(sh.json("rekey", code=5)["skipped"]) == 5
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", f"{NEW},{OLD}")
    assert sh("rekey").out == "Rewrote 5 objects.\n"
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", NEW)
    sh("verify")
