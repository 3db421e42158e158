"""Sweeping idle threads, and what crashes left."""

import os
import threading
from datetime import timedelta

import pytest

from langgraph_tigris import ConfigurationError, TigrisSaver
from langgraph_tigris._format.keys import Tag
from tests.support.backends import DAY, HOUR, counting
from tests.support.graphs import dump, encrypted, nested, on, prose, put, said, script, talk, values


def test_a_sweep_takes_whole_idle_threads_and_nothing_from_live_ones(judged):
    saver = judged.saver()
    nested(saver).invoke({"text": "a"}, on("idle", user_id="ann"))
    config = put(saver, on("live"), {"a": prose(1), "b": 0})
    put(saver, on("sub"))
    judged.pass_time(8 * DAY)
    put(saver, config, {"a": prose(1), "b": 1})
    put(saver, on("sub", checkpoint_ns="call:1"))
    idle, before = saver.get_tuple(on("idle")).config, judged.keys()

    assert saver.sweep(timedelta(days=7), dry_run=True).threads == ["idle"]
    assert judged.keys() == before
    assert saver.sweep(timedelta(days=7)).threads == ["idle"]
    assert (saver.get_tuple(on("idle")), saver.get_tuple(idle), dump(saver, "idle")) == (None, None, [])
    judged.pass_time(HOUR)
    saver.sweep(timedelta(days=7))
    assert judged.keys() == [key for key in before if "idle" not in key]
    assert values(judged.saver(), on("live")) == {"a": prose(1), "b": 1}


def test_an_expired_thread_id_starts_afresh(memory):
    saver = memory.saver()
    talk(saver, on("t", user_id="ann"), 3)
    memory.pass_time(DAY)
    saver.sweep(HOUR)
    talk(saver, on("t", user_id="bob"), 1)
    memory.pass_time(HOUR)
    saver.sweep()
    assert (said(memory.saver(), on("t")), list(saver.threads(user_id="ann"))) == (script(1), [])
    # Five objects of the turn, bob's tag and entry, and the activity with its two entries.
    assert len(memory.keys()) == 10


@pytest.mark.parametrize("kind", ["memory", "folder"])
def test_a_sweep_frees_what_crashes_left_once_it_is_old(make_backend, kind):
    backend = make_backend(kind)
    saver = backend.saver()
    put(saver, on("t"), {"x": 1}, "1")
    before, layout = backend.keys(), saver._ctx.keys
    saver.put_writes(on("t", checkpoint_id="2"), [("x", 2)], "task")
    for key in (
        f"{layout.thread('t')}values/{'0' * 22}",
        f"{layout.thread('t')}root/.tmp-1",
        layout.entry("gone", Tag.of("user_id", "ann", "0" * 22)),
        f"{layout.prefix}forked/exp.0123abcd/!started",
    ):
        backend.write(key, b"")
    assert saver.sweep().objects == 0
    backend.pass_time(HOUR)
    assert [problem.kind for problem in saver.verify().problems] == ["orphaned"] * 3
    assert saver.sweep().objects == 5
    assert backend.keys() == before


def test_the_background_sweeper(memory, monkeypatch):
    put(memory.saver(), on("idle"))
    memory.pass_time(DAY)
    put(memory.saver(), on("live"))
    swept, real = threading.Event(), TigrisSaver._sweep_ttl

    def sweep_ttl(self):
        yield from real(self)
        swept.set()

    monkeypatch.setattr(TigrisSaver, "_sweep_ttl", sweep_ttl)
    with memory.saver(ttl={"default_ttl": 60, "sweep_interval_minutes": 1}) as saver:
        running = saver.start_ttl_sweeper()
        assert swept.wait(60)
        assert [thread.thread_id for thread in saver.threads()] == ["live"]
    assert running.done()
    assert saver.stop_ttl_sweeper()


def test_a_sweep_leaves_alone_a_thread_that_it_cannot_read(memory):
    put(memory.saver(serde=encrypted()), on("t"), {"large": os.urandom(300_000)})
    before = memory.keys()
    assert "is encrypted" in memory.saver().sweep(grace_seconds=0).skipped["t"]
    assert memory.keys() == before


def pruned_threads(backend, count):
    saver = backend.saver()
    for thread in range(count):
        put(saver, put(saver, on(thread), {"x": 1}, run_id="first"), {"x": 2})
    saver.prune(range(count))
    backend.pass_time(HOUR)
    return saver


@pytest.mark.parametrize("free", [TigrisSaver.sweep, lambda saver: saver.prune(range(100))])
def test_threads_share_their_delete_calls(memory, free):
    with counting(saver := pruned_threads(memory, 100)) as tally:
        assert free(saver).objects == 300
    # Manifests, index entries, tags and markers.
    assert tally.kinds["Delete"] == 4
    assert [values(memory.saver(), on(thread)) for thread in range(100)] == [{"x": 2}] * len(memory.bodies())
    # Each has its manifest, its activity and one entry.
    assert len(memory.keys()) == 300


def test_a_refused_key_keeps_only_its_own_thread_from_being_freed(memory, monkeypatch):
    saver, bucket = pruned_threads(memory, 3), memory.connection.driver.bucket
    refused = memory.keys("threads/1/")

    def remove(keys):
        type(bucket).remove(bucket, [key for key in keys if key not in refused])
        if set(keys) & set(refused):
            raise ConfigurationError("Refused.")

    monkeypatch.setattr(bucket, "remove", remove)
    with pytest.raises(ConfigurationError, match=r"1 were skipped, among them \['1'\]"):
        saver.sweep()
    assert [len(memory.keys(f"threads/{thread}/")) for thread in range(3)] == [2, len(refused), 2]
