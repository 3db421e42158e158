"""One bad object does not stop the work on the others, and what was skipped is named."""

import os
import threading
import time

import pytest
import xxhash
from langgraph.store.base import PutOp

from langgraph_tigris import ConfigurationError, TigrisSaver, UnavailableError
from langgraph_tigris._format import limits
from tests.support.backends import counting, set_clock, unchecked
from tests.support.graphs import encrypted, on, put
from tests.support.shell import Shell


def flip(body):
    return body[:-1] + bytes([body[-1] ^ 1])


def newer_format(body):
    rest = b"\x09" + body[13:]
    return b"LGTG" + xxhash.xxh3_64_digest(rest) + rest


def fill(backend, harm):
    """Three threads of two checkpoints. The middle one is bad."""
    for name in "abc":
        saver = unchecked(backend.saver(serde=encrypted() if (name, harm) == ("b", "another key") else None))
        config = put(saver, on(name, user_id=name, run_id="1"), {"large": os.urandom(300_000)})
        put(saver, on(**config["configurable"], user_id=name, run_id="2"), {"x": 1})
    for key in backend.bodies("threads/b/root/") if callable(harm) else ():
        backend.write(key, harm(backend.read(key)))


harms = pytest.mark.parametrize("harm", [flip, newer_format, "another key"])


@harms
@pytest.mark.parametrize("remove", [lambda s: s.prune([*"abc"]), lambda s: s.delete_for_runs(["1"])])
def test_pruning(memory, harm, remove, caplog):
    fill(memory, harm)
    assert list(remove(memory.saver()).skipped) == ["b"]
    assert [thread.checkpoints for thread in memory.saver().threads()] == [1, 2, 1]
    assert "Skipped 'b'" in caplog.text


@harms
def test_sweeping_and_verifying(memory, harm, monkeypatch, capsys):
    fill(memory, harm)
    memory.saver().prune(["a", "c"])
    shell = Shell(memory, monkeypatch, capsys)
    assert "Skipped 'b'" in shell("sweep", "--grace", "0", "-y", code=5).out
    assert [len(memory.keys(f"threads/{name}/values/")) for name in "abc"] == [0, 1, 0]
    assert list(shell.json("prune", "--all", "-y", code=5)["skipped"]) == ["b"]
    report = memory.saver().verify()
    kind = "damaged" if harm is flip else "unreadable"
    assert (report.ok, report.threads, {(p.kind, p.thread_id) for p in report.problems}) == (False, 3, {(kind, "b")})
    before = memory.keys()
    assert memory.saver().verify(repair=True).ok == (harm is flip)
    assert harm is flip or memory.keys() == before


@harms
def test_erasing_with_a_scan(memory, harm):
    fill(memory, harm)
    report = memory.saver().erase("c", scan=True)
    assert (report.threads, [note[:11] for note in report.unreached]) == (["c"], ["Thread 'b'."])
    report = memory.saver().erase("b", scan=True)
    assert (report.threads, report.unreached) == (["b"], [])


def test_a_prune_of_an_impossible_thread_id(memory):
    fill(memory, None)
    assert list(memory.saver().prune(["x" * 999, "a"]).skipped) == ["x" * 999]
    assert next(memory.saver().threads()).checkpoints == 1


@pytest.mark.parametrize("error", [ConfigurationError, UnavailableError])
def test_a_request_that_fails_for_one_thread_is_raised_when_the_rest_is_done(memory, monkeypatch, error):
    fill(memory, None)
    bucket = memory.connection.driver.bucket

    def remove(keys):
        if keys[0].startswith("threads/a/"):
            raise error("Refused.")
        type(bucket).remove(bucket, keys)

    monkeypatch.setattr(bucket, "remove", remove)
    with pytest.raises(error, match=r"Refused\. 1 were skipped, among them \['a'\]"):
        memory.saver().sweep(0, grace_seconds=0)
    assert memory.keys("threads/") == memory.keys("threads/a/")


def test_an_outage_ends_the_walk_early(memory, monkeypatch):
    def fail(request):
        raise UnavailableError("Down.")

    monkeypatch.setattr(memory.connection.driver.bucket, "page", fail)
    with counting(saver := memory.saver()) as tally, pytest.raises(UnavailableError):
        saver.prune(range(1000))
    assert len(tally.requests) <= 32


def test_the_background_sweeper_logs_what_it_skipped(memory, caplog, monkeypatch):
    fill(memory, flip)
    memory.pass_time(4000)
    swept, real = threading.Event(), TigrisSaver._sweep_ttl

    def sweep_ttl(self):
        yield from real(self)
        swept.set()

    monkeypatch.setattr(TigrisSaver, "_sweep_ttl", sweep_ttl)
    with memory.saver(ttl={"sweep_interval_minutes": 1}):
        assert swept.wait(60)
    assert "Skipped 'b'" in caplog.text


@pytest.mark.parametrize("harm", [flip, "another key"])
def test_one_bad_item_among_500_expired(memory, harm, caplog, monkeypatch, capsys):
    def earlier(**options):
        return set_clock(unchecked(memory.store(**options)), lambda: time.time() - 600)

    earlier().batch([PutOp(("n",), str(number), {}, ttl=1) for number in range(500)])
    earlier(serde=None if harm is flip else encrypted()).put(("n",), "k", {}, ttl=1)
    key = min(memory.objects(), key=lambda meta: meta.size).key
    if harm is flip:
        memory.write(key, flip(memory.read(key)))
    assert memory.store().sweep_ttl() == 500
    assert key in caplog.text
    assert list(Shell(memory, monkeypatch, capsys).json("sweep", "-y", code=5)["skipped"]) == [key]
    assert [problem.object_key for problem in memory.saver().verify().problems] == [key]
    memory.store().put(("n",), "k", {"mended": True})
    assert memory.store().get(("n",), "k").value == {"mended": True}


def test_verify_goes_on_past_objects_over_the_size_limit(make_backend, monkeypatch):
    saver = make_backend("folder").saver()
    for name, size in (("large", 3000), ("small", 1)):
        saver.store().put((name,), "k", {"x": os.urandom(size)})
        put(saver, on(name), {"x": os.urandom(size)})
    monkeypatch.setattr(limits, "OBJECT_BYTES", 2000)
    report = saver.verify()
    assert (report.threads, report.items, [p.kind for p in report.problems]) == (2, 1, ["damaged"] * 2)
    assert all("/large/" in problem.object_key for problem in report.problems)
    assert saver.verify(repair=True).problems[0].repaired


@harms
def test_a_bad_cache_entry_is_a_miss(memory, harm):
    good, bad = (("n",), "good"), (("n",), "bad")
    memory.saver(serde=None if callable(harm) else encrypted()).cache().set({bad: (1, None)})
    if callable(harm):
        memory.write(key := memory.keys()[0], harm(memory.read(key)))
    cache = unchecked(memory.saver()).cache()
    cache.set({good: (2, None), (("n",), "expired"): (3, 0)})
    assert cache.get([bad, good]) == {good: 2}
    assert cache.sweep_ttl() == 1 + (harm is flip)
    cache.set({bad: (4, None)})
    assert cache.get([bad]) == {bad: 4}
