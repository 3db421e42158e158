"""Overlays and snapshots, which copy nothing on any bucket."""

import asyncio
import os
import shutil

import pytest
from langgraph.types import Command

from langgraph_tigris import (
    ConflictError,
    DamagedObjectError,
    InvalidArgumentError,
    TigrisSaver,
    UnsupportedError,
    open_persistence,
)
from langgraph_tigris._io.requests import Put
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.conftest import LIVE, in_the_long_form
from tests.support.backends import A_TURN, HOUR, counting, every_version, versioned
from tests.support.graphs import counter, dump, encrypted, nested, on, put, said, script, talk, values
from tests.support.simulation import World


def everything(saver):
    threads = {thread.thread_id: dump(saver, thread.thread_id) for thread in saver.threads()}
    items = {(item.namespace, item.key): item.value for item in saver.store().search((), limit=1000)}
    return threads, items, {row.thread_id: row.status for row in saver.search_threads()}


def fill(saver):
    saver.setup()
    talk(saver, on("chat", user_id="ann"), 3)
    nested(saver).invoke({"text": "a"}, on("paused", user_id="bob"))
    put(saver, on("large"), {"file": os.urandom(300_000)})
    for turn in range(2):
        counter(saver).invoke({"log": [turn]}, on("delta"))
    for number in range(7):
        saver.store().put(("facts", "ann" if number else "bob"), str(number), {"n": number})


def change_everything(saver):
    talk(saver, on("chat", user_id="ann"), 2, start=3)
    saver.prune(["chat"], grace_seconds=0)
    nested(saver).invoke(Command(resume="yes"), on("paused"))
    saver.delete_thread("large")
    counter(saver).invoke({"log": ["more"]}, on("delta"))
    put(saver, on("new"))
    saver.store().delete(("facts", "ann"), "1")
    for number in range(2, 12):
        saver.store().put(("facts", "ann"), str(number), {"n": "changed"})
    saver.sweep(grace_seconds=0)
    saver.store().sweep_ttl()


@pytest.mark.parametrize("kind", ["memory", "folder", "minio", *in_the_long_form("moto", "emulator"), *LIVE])
def test_neither_side_sees_the_other(make_backend, kind):
    backend = make_backend(kind)
    fill(saver := backend.saver(serde=encrypted()))
    before = everything(saver)
    fork = saver.fork("Exp 1/é", mode="overlay")
    assert (fork.fork_kind, saver.forks(), everything(fork)) == ("overlay", ["Exp 1/é"], before)
    change_everything(saver)
    after = everything(saver)
    assert everything(TigrisSaver(fork.url, serde=encrypted(), **backend.options)) == before != after

    change_everything(fork)
    reopened = backend.saver(serde=encrypted()).open_fork("Exp 1/é")
    assert (said(reopened, on("chat")), everything(reopened)[1:]) == (script(5), after[1:])
    assert (everything(saver), reopened.verify().problems) == (after, [])
    saver.drop_fork("Exp 1/é")
    assert [key for key in backend.keys() if any(area in key for area in ("kept/", "pins/", "overla"))] == []
    with pytest.raises(ConflictError, match="has been dropped"):
        fork.get_tuple(on("chat"))


def test_forks_of_forks_to_a_depth_of_four(memory):
    fill(saver := memory.saver())
    levels = [saver]
    for depth in range(4):
        levels.append(levels[-1].fork("exp", mode="auto" if depth else "overlay"))
        put(levels[-1], on(f"at-{depth}"))
        levels[-1].delete_thread(["large", "at-0", "paused", "none"][depth])
    views = list(map(everything, levels))
    assert sorted(views[-1][0]) == ["at-1", "at-2", "at-3", "chat", "delta"]
    with pytest.raises(UnsupportedError, match="4 deep"):
        levels[-1].fork("exp")
    with pytest.raises(ConflictError, match="forks of its own"):
        saver.drop_fork("exp")
    assert everything(levels[-1].fork("flat", mode="copy")) == views[-1]
    for at, level in enumerate(levels):
        assert list(map(everything, levels[at:])) == views[at:]
        level.sweep(0, grace_seconds=0)
        level.store().delete(("facts", "bob"), "0")


def test_costs(memory):
    saver, costs = memory.saver(), []
    saver.upgrade()
    for size in (1, 300):
        for thread in range(size):
            put(saver, on(f"{size}-{thread}"))
        with counting(saver) as tally:
            saver.fork(f"exp-{size}", mode="overlay")
        costs.append(tally.kinds - type(tally.kinds)(Sleep=4))
    assert costs[0] == costs[1] == {"Get": 2, "List": 1, "Put": 4}

    talk(saver, on("t"), 20)
    fork = saver.fork("exp", mode="overlay")
    with counting(saver) as source:
        talk(saver, on("t"), 1, start=20)
    assert source.kinds == A_TURN
    talk(saver, on("t"), 20, start=21)
    for turn in (20, 21):
        with counting(fork) as tally:
            talk(fork, on("t"), 1, start=turn)
    # One more wave looks into the source, and two come before the ticket's DELETE.
    assert len(tally.waves) == len(source.waves) + 3
    assert said(fork, on("t")) == script(22)


def test_an_overlay_takes_the_name_from_a_copy_too(memory):
    fill(saver := memory.saver())
    assert saver.fork("exp").fork_kind == "overlay"
    with pytest.raises(ConflictError, match="already a fork"):
        saver.fork("exp", mode="copy")


def test_snapshots(judged):
    fill(saver := judged.saver())
    before, first = everything(saver), saver.snapshot("nightly")
    change_everything(saver)
    after, second = everything(saver), saver.snapshot("later")
    saver.delete_thread("chat")
    assert (saver.snapshots(), saver.forks()) == ([second, first], [])
    with pytest.raises(ConflictError, match="already a snapshot"):
        saver.snapshot("nightly")
    forks = [saver.fork(f"exp-{at}", snapshot=each) for at, each in enumerate((first, first.version, "later"))]
    saver.drop_snapshot("nightly")
    saver.drop_snapshot(second)
    assert list(map(everything, forks)) == [before, before, after]
    for call in (lambda: saver.drop_snapshot("nightly"), lambda: saver.fork("again", snapshot="nightly")):
        with pytest.raises(InvalidArgumentError, match="no snapshot 'nightly'"):
            call()
    for name in saver.forks():
        saver.drop_fork(name)
    assert judged.keys("kept/") == judged.keys("pins/") == []


def test_a_key_that_comes_back_is_kept_for_each_cut(memory):
    talk(saver := memory.saver(), on("backup"), 1)
    for name in "abc":
        saver.copy_thread("backup", "t") if name != "b" else None
        saver.snapshot(name)
        saver.delete_thread("t")
    assert [said(saver.fork(name, snapshot=name), on("t")) for name in "abc"] == [script(1), [], script(1)]


def test_a_server_with_whole_seconds_is_waited_for():
    world = World()
    world.bucket.clock = lambda: float(int(world.now))
    saver = world.open(TigrisSaver)
    config = put(saver, on("t"), {"x": "before"})
    fork = saver.fork("exp", mode="overlay")
    put(saver, config, {"x": "after"})
    assert values(fork, on("t")) == {"x": "before"}


def test_what_cannot_be_overlaid_is_refused(memory, monkeypatch):
    saver = memory.saver()
    monkeypatch.setattr(Put, "create_only", False)
    with pytest.raises(UnsupportedError, match="create-only"):
        saver.fork("exp", mode="overlay")
    assert memory.keys() == []


def test_a_fork_that_has_lost_objects_raises(make_backend, tmp_path):
    folder = make_backend("folder")
    talk(saver := folder.saver(), on("t"), 3)
    saver.fork("exp", mode="overlay")
    shutil.copytree(folder.name, tmp_path / "copied", copy_function=shutil.copyfile)
    with pytest.raises(DamagedObjectError, match="times of its source's objects"):
        TigrisSaver(tmp_path / "copied").open_fork("exp").get_tuple(on("t"))
    # As a pod of version 0.1 would, which looks for no pins.
    folder.delete(*folder.bodies("threads/t/")[1:])
    with pytest.raises(DamagedObjectError, match="is missing"):
        folder.saver().open_fork("exp").get_tuple(on("t"))


def test_a_sweep_drops_a_pin_that_no_record_names(memory):
    fill(saver := memory.saver())
    saver.fork("exp", mode="overlay").delete_thread("chat")
    saver.delete_thread("chat")
    memory.delete("overlays/exp")
    saver.sweep()
    assert memory.keys("kept/")
    memory.pass_time(HOUR)
    saver.sweep()
    assert memory.keys("kept/") + memory.keys("pins/") + memory.keys("overlaid/") == []


@pytest.mark.parametrize("kind", ["memory", "minio"])
def test_erase_reaches_every_overlay_copy_and_snapshot(make_backend, kind):
    backend = versioned(make_backend(kind))
    fill(saver := backend.saver())
    for name in ("ann-gone", "reused"):
        talk(saver, on(name, user_id="ann"), 1)
    saver.snapshot("nightly")
    overlay, copy = saver.fork("overlay", mode="overlay"), saver.fork("copy", mode="copy")
    talk(overlay, on("chat"), 1, start=3)
    overlay.prune(["chat"], grace_seconds=0)
    overlay.store().put(("facts", "ann"), "own", {"n": "ann"})
    put(overlay, overlay.get_tuple(on("large")).config, user_id="ann")
    overlay.snapshot("inner")
    inner = overlay.fork("inner")
    saver.delete_thread("ann-gone")
    saver.delete_thread("reused")
    talk(saver, on("reused", user_id="bob"), 1)
    for number in range(9):
        saver.store().put(("facts", "ann"), str(number), {"n": "merged"})

    with open_persistence(backend.url, **backend.options) as persistence:
        report = persistence.erase("ann", [("facts", "ann")])
    assert (report.threads, report.unreached) == (["ann-gone", "chat", "large", "reused"], [])
    saver.restore("nightly", ["chat", "ann-gone"], [("facts",)])
    later = saver.fork("later", snapshot="nightly")
    for place, left in [(saver, "large reused"), (overlay, ""), (inner, ""), (copy, "large"), (later, "large")]:
        threads, items, _ = everything(place)
        assert (sorted(threads), list(items)) == (sorted(["delta", "paused", *left.split()]), [(("facts", "bob"), "0")])
        assert place.verify().ok
    keys = every_version(backend) if kind == "minio" else backend.remains()
    assert [key for key in keys if "ann-gone" in key or "/chat" in key] == []
    assert [key for key in backend.bodies() if "ann" in key] == []


def test_erasing_in_an_overlay_leaves_its_source(memory):
    fill(saver := memory.saver())
    before, fork = everything(saver), saver.fork("exp", mode="overlay")
    report = fork.erase("ann")
    assert (report.threads, report.unreached) == (["chat"], ["The source of this fork."])
    fork.sweep(grace_seconds=0)
    assert (fork.get_tuple(on("chat")), everything(saver)) == (None, before)


def test_async(judged):
    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            await nested(saver).ainvoke({"text": "a"}, on("t"))
            await saver.snapshot("s")
            fork = await saver.fork("exp", mode="overlay")
            await nested(fork).ainvoke(Command(resume="yes"), on("t"))
            assert (await saver.changes("exp")).threads == (await saver.promote("exp")).threads
            answers = [(await nested(saver).aget_state(on("t"))).values.get("answer")]
            await saver.restore("s")
            await saver.drop_snapshot("s")
            return [*answers, (await nested(saver).aget_state(on("t"))).values.get("answer")]

    assert asyncio.run(main()) == ["yes", None]
