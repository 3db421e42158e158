"""Moving in without downtime: a thread or a namespace comes over when it is first touched."""

import asyncio
import multiprocessing
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langgraph_tigris import (
    ConfigurationError,
    ConflictError,
    InvalidArgumentError,
    TigrisSaver,
    TigrisStore,
    UnavailableError,
    UnsupportedError,
    aio,
    migrate,
    open_persistence,
)
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.requests import Put
from langgraph_tigris._migrate.importers import staging
from tests.proofs.test_crashes import some
from tests.proofs.test_named_races import before
from tests.support.backends import A_TURN, DAY, HOUR, checked, counting
from tests.support.graphs import chat, counter, dump, encrypted, nested, on, said, script, talk
from tests.support.models import Words
from tests.support.shell import Shell
from tests.support.simulation import Stepping, World, driven, stops

ANN = ("facts", "ann")


@pytest.fixture(params=["sqlite", "postgres", "memory"])
def old_url(request, make_database, make_backend):
    url = make_backend("memory").url if request.param == "memory" else make_database(request.param)
    with open_persistence(url) as old:
        for name in ("ann", "bob"):
            talk(old.checkpointer, on(name, user_id=name), 2)
            old.store.put(("facts", name), "home", {"text": f"{name} lives in Leeds"})
        old.store.put((*ANN, "deep"), "drink", {"text": "tea"})
        nested(old.checkpointer).invoke({"text": "a"}, on("paused"))
        counter(old.checkpointer).invoke({"log": []}, on("delta"))
    return url


def everything(persistence):
    threads = {name: dump(persistence.checkpointer, name) for name in ("ann", "bob", "paused", "delta")}
    return threads, {(item.namespace, item.key): item.value for item in persistence.store.search((), limit=100)}


def test_what_is_touched_moves_whole_and_once(old_url, memory):
    with open_persistence(old_url) as old, open_persistence(memory.url, fallback=old_url, index=Words().index) as new:
        at_first, saver = everything(old), new.checkpointer
        talk(saver, on("ann", user_id="ann"), 1, start=2)
        assert nested(saver).invoke(Command(resume="yes"), on("paused"))["answer"] == "yes"
        assert counter(saver).invoke({"log": []}, on("delta"))["log"] == [0, 1]
        assert new.store.search(ANN, query="tea", limit=1)[0].key == "drink"
        assert saver.get_tuple(on("absent")) is None
        assert sorted(row.thread_id for row in memory.saver().search_threads()) == ["ann", "delta", "paused"]
        assert (said(memory.saver(), on("ann")), memory.store().list_namespaces()) == (script(3), [ANN, (*ANN, "deep")])
        with counting(saver) as tally:
            talk(saver, on("ann", user_id="ann"), 1, start=3)
        assert tally.kinds == A_TURN

        report = migrate(old_url, memory.url)
        assert (report.threads, report.items, report.copied, report.skipped) == (4, 3, 6 + 1, {})
        assert (said(memory.saver(), on("bob")), said(saver, on("ann"))) == (script(2), script(4))
        assert (everything(old), everything(new)[1], saver.verify().problems) == (at_first, at_first[1], [])


@pytest.mark.parametrize("copied_first", [False, True])
def test_what_was_removed_stays_gone(old_url, memory, copied_first):
    if copied_first:
        migrate(old_url, memory.url)
    with open_persistence(memory.url, fallback=old_url) as new:
        report = new.erase("ann", [ANN])
        assert sum("fallback" in note for note in report.unreached) == 2
        new.checkpointer.delete_thread("paused")
        new.checkpointer.prune(["bob"])
        new.store.delete(("facts", "bob"), "home")
    for _ in range(2):
        memory.pass_time(8 * DAY)
        memory.saver().sweep()
        memory.store().sweep_ttl()
        with pytest.warns(UserWarning, match="stay gone"):
            assert migrate(old_url, memory.url).skipped == {}
        with open_persistence(memory.url, fallback=old_url) as new:
            threads, items = everything(new)
        assert ({name: len(rows) for name, rows in threads.items()}, items) == (
            {"ann": 0, "bob": 1, "paused": 0, "delta": 3},
            {},
        )
    assert [key for key in memory.keys() if "ann" in key or "paused" in key] == []


def test_deleted_runs_and_expired_threads_stay_gone(memory):
    old = InMemorySaver()
    for turn in range(2):
        talk(old, on("t", run_id=f"run-{turn}"), 1, start=turn)
    saver = memory.saver(fallback=old)
    saver.delete_for_runs(["run-1"])
    migrate(old, memory.url)
    assert said(memory.saver(), on("t")) == script(1)
    memory.pass_time(DAY)
    assert saver.sweep(HOUR, grace_seconds=0).threads == ["t"]
    migrate(old, memory.url)
    assert memory.saver(fallback=old).get_tuple(on("t")) is None


def test_a_stale_copy_is_brought_up_to_date_and_a_late_write_is_named(old_url, memory):
    migrate(old_url, memory.url)
    with open_persistence(old_url) as old, open_persistence(memory.url, fallback=old_url) as new:
        time.sleep(1.01 * old_url.startswith("sqlite"))
        talk(old.checkpointer, on("ann", user_id="ann"), 1, start=2)
        old.store.put(ANN, "home", {"text": "moved"})
        assert (said(new.checkpointer, on("ann")), new.store.get(ANN, "home").value) == (script(3), {"text": "moved"})
        for name, turn in (("ann", 3), ("bob", 2)):
            talk(old.checkpointer, on(name, user_id=name), 1, start=turn)
        with pytest.raises(ConflictError, match=r"1 thread.*\['ann'\].*Stop what writes there"):
            migrate(old_url, memory.url)
        assert (said(memory.saver(), on("bob")), new.checkpointer.verify().problems) == (script(3), [])


def test_a_backup_can_be_restored_after_a_fallback(memory, make_backend):
    old, old_store, backup = InMemorySaver(), InMemoryStore(), make_backend("memory").url
    old_store.put(ANN, "home", {"text": "Leeds"})
    for name in ("ann", "bob"):
        talk(old, on(name), 1)
        talk(memory.saver(fallback=old), on(name), 1, start=1)
    assert memory.store(fallback=old_store).get(ANN, "home")
    migrate(memory.url, backup)
    talk(saver := memory.saver(), on("ann"), 1, start=2)
    saver.delete_thread("bob")
    memory.store().delete(ANN, "home")
    with pytest.raises(ConflictError, match=r"1 thread.*\['ann'\].*folder moved/"), pytest.warns(match="stay gone"):
        migrate(backup, memory.url)
    with pytest.raises(ConflictError, match=r"'bob'.*was removed.*folder moved/"):
        migrate(backup, memory.url, thread_ids=["bob"])
    with pytest.raises(ConflictError, match="folder moved/"):
        migrate(backup, memory.url, replace=True)
    memory.delete(*memory.keys("moved/"))
    assert migrate(backup, memory.url, replace=True).skipped == {}
    assert [said(memory.saver(), on(name)) for name in ("ann", "bob")] == [script(2)] * 2
    assert memory.store().get(ANN, "home").value == {"text": "Leeds"}


def test_an_erasure_as_a_large_thread_starts_to_move(monkeypatch):
    old, world = InMemorySaver(), World()
    talk(old, on("t", user_id="ann"), 1)
    monkeypatch.setattr(staging, "BATCH_BYTES", 1)
    erase = partial(world.open(TigrisSaver, fallback=old).erase, "ann")
    before(monkeypatch, world, lambda request: isinstance(request, Put) and "threads/t/" in request.key, erase)
    with pytest.warns(UserWarning, match="stay gone"):
        migrate(old, world.open(TigrisSaver))
    assert dump(world.open(TigrisSaver), "t") == []


def test_a_constructor_refuses_the_setting_that_it_cannot_obey(memory, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_FALLBACK_URL", "postgresql://me:hunter2@host/db")
    for construct in (TigrisSaver, TigrisStore):
        with pytest.raises(ConfigurationError, match=r"FALLBACK_URL is set.*pass fallback=") as raised:
            construct(memory.url)
        assert "hunter2" not in str(raised.value)
        assert construct(memory.url, fallback=None).url == memory.url


def test_a_pass_with_nothing_new_reads_no_history(old_url, memory):
    first, target = migrate(old_url, memory.url, thread_ids=["ann", "bob", "paused", "delta"]), memory.saver()
    with counting(checked(target)) as tally:
        again = migrate(old_url, target, thread_ids=["ann", "bob", "paused", "delta"])
    assert (again.checkpoints, again.writes, again.copied) == (first.checkpoints, first.writes, 0)
    assert tally.kinds == {"List": 2 * 4}


def test_many_who_touch_at_once(memory):
    old, old_store, words = InMemorySaver(), InMemoryStore(), Words()
    talk(old, on("t"), 5)
    old_store.put(ANN, "k", {"text": "tea"})

    def touch(_):
        saver = memory.saver(fallback=old, serde=encrypted())
        return said(saver, on("t")), saver.store(index=words.index, fallback=old_store).get(ANN, "k").value

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(touch, range(6))) == [(script(5), {"text": "tea"})] * 6
    assert (sum("manifest" in key for key in memory.keys()), len(words.embedded), memory.keys("moving/")) == (15, 1, [])


@pytest.mark.slow
@pytest.mark.parametrize("copied_first", [False, True])
def test_every_crash_point_of_a_move(copied_first):
    old, start = InMemorySaver(), World()
    talk(old, on("t", user_id="ann"), 1)
    if copied_first:
        migrate(old, start.open(TigrisSaver))
    talk(old, on("t", user_id="ann"), 1, start=1)
    said(driven((clean := start.clone()).open(TigrisSaver, fallback=old), counted := Stepping(clean.bucket)), on("t"))
    for stop in some(stops(counted.count)):
        world = start.clone()
        with suppress(stop[2]):
            said(driven(world.open(TigrisSaver, fallback=old), Stepping(world.bucket, stop=stop)), on("t"))
        assert said(world.open(TigrisSaver), on("t")) in (script(copied_first), script(2)), stop
        talk(saver := world.open(TigrisSaver, fallback=old), on("t"), 1, start=2)
        for _ in range(2):
            world.now += GRACE_SECONDS + 1
            saver.sweep()
        assert (said(saver, on("t")), len(dump(saver, "t")), saver.verify().problems) == (script(3), 9, []), stop


def test_an_old_side_that_fails_is_never_an_empty_thread(memory, monkeypatch):
    old = InMemorySaver()
    talk(old, on("t"), 1)
    with monkeypatch.context() as patch:
        patch.setattr(old, "get_tuple", lambda config: (_ for _ in ()).throw(UnavailableError("Down.")))
        with pytest.raises(UnavailableError):
            memory.saver(fallback=old).get_tuple(on("t"))
    assert said(memory.saver(fallback=old), on("t")) == script(1)


def test_what_does_not_go_with_a_fallback(memory, make_database, tmp_path):
    saver = memory.saver(fallback=InMemorySaver())
    for call in (saver.fork, saver.snapshot, saver.restore):
        with pytest.raises(UnsupportedError, match="yet to move over"):
            call("exp")
    with pytest.raises(InvalidArgumentError, match="Only open_persistence takes a URL"):
        memory.saver(fallback="postgresql://user:secret@host/db")
    with pytest.raises(UnsupportedError), open_persistence(make_database("sqlite"), fallback=memory.url):
        pass
    with (
        pytest.raises(ConfigurationError, match="does not exist"),
        open_persistence(memory.url, fallback=tmp_path / "typo"),
    ):
        pass


def test_the_setting_async_and_the_command(old_url, memory, monkeypatch, capsys):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_FALLBACK_URL", old_url)
    sh = Shell(memory, monkeypatch, capsys)
    assert "fallback" in sh("erase", "bob", "--namespace", "facts.bob", "-y", code=6).out
    assert all("yet to move over" in sh(command, "exp", code=1).err for command in ("fork", "snapshot"))

    async def main():
        async with aio.open_persistence(memory.url) as new:
            graph = chat(new.checkpointer)
            states = await asyncio.gather(*(graph.aget_state(on(name)) for name in ("ann", "ann", "bob")))
            return [len(each.values.get("messages", ())) for each in states], await new.store.alist_namespaces()

    assert asyncio.run(main()) == ([4, 4, 0], [ANN, (*ANN, "deep")])


THREADS = [f"thread-{number}" for number in range(12)]


def serve(url, options, mine, ledger, switch, stop):
    """A pod's traffic. It is on PostgreSQL until it is told to switch, and any error ends it."""
    for opening, until in ((open_persistence(url), switch), (open_persistence(**options, fallback=url), stop)):
        with opening as persistence:
            graph = chat(persistence.checkpointer)
            while not until.wait(0.1):
                thread_id, text = random.choice(mine), str(time.time_ns())
                graph.invoke({"messages": [("user", text)]}, on(thread_id, user_id=thread_id))
                persistence.store.put(("said", thread_id), text, {})
                with open(ledger / thread_id, "a") as file:
                    print(text, file=file)


def test_a_cutover_under_traffic(minio, postgres_server, make_database, tmp_path):
    with open_persistence(url := make_database("postgres")) as old:
        talk(old.checkpointer, on("idle"), 3)
    context, options = multiprocessing.get_context("forkserver"), {"url": minio.url, **minio.options}
    context.set_forkserver_preload([__name__])
    switches, stop = [context.Event(), context.Event()], context.Event()
    pods = [
        context.Process(target=serve, args=(url, options, THREADS[n::2], tmp_path, switches[n], stop)) for n in (0, 1)
    ]

    def more_turns(count):
        def turns():
            return sum(len(path.read_text().split()) for path in tmp_path.glob("thread-*"))

        until = turns() + count
        while turns() < until:
            assert all(pod.is_alive() for pod in pods)
            time.sleep(0.02)

    try:
        for pod in pods:
            pod.start()
        more_turns(20)
        migrate(url, minio.url, **minio.options)
        for switch in switches:
            more_turns(10)
            switch.set()
        more_turns(10)
        assert migrate(url, minio.url, **minio.options).skipped == {}
        more_turns(20)
        stop.set()
        assert [pod.join(60) or pod.exitcode for pod in pods] == [0, 0]
    finally:
        for pod in pods:
            pod.kill()
    saver = minio.saver()
    for path in tmp_path.glob("thread-*"):
        acknowledged = path.read_text().split()
        assert said(saver, on(path.name))[::2] == acknowledged
        assert sorted(item.key for item in saver.store().search(("said", path.name), limit=1000)) == acknowledged
    assert (said(saver, on("idle")), saver.verify().ok) == (script(3), True)
