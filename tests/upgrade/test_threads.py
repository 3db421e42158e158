"""Threads that 0.1 and 0.2 left, through the view and after the migration, and when the migration starts."""

import threading
import time

import pytest

from langgraph_tigris import DamagedObjectError, TigrisSaver
from langgraph_tigris._format import names, seqs
from langgraph_tigris._index import status
from langgraph_tigris._io.requests import Copy, Delete, Put
from langgraph_tigris._upgrade.upgrades import Upgrades
from tests.support.backends import counting, wait_for_the_background
from tests.support.graphs import counter, nested, on, put, said, script, talk, thread_ids
from tests.support.planting import manifests


def as_release_2(backend, saver):
    saver._driver.settle()
    backend.delete(backend.prefix + "upgraded/3")
    backend.write(backend.prefix + "upgraded/threads", b"")


def as_release_1(backend):
    backend.delete(backend.prefix + "upgraded/3", *(key for key in backend.keys() if "recent" in key))


def cut_off(backend, thread_id, tombstone=True):
    """A delete of release 0.2 has taken all of the thread but its newest manifest, which landed late."""
    late = manifests(backend, thread_id)[0]
    taken = [key for key in backend.keys(f"threads/{thread_id}/") if key != late and "!recent" not in key]
    backend.delete(*taken)
    if tombstone:
        backend.write(f"{backend.prefix}deleted/{names.digest(thread_id)}.{max(map(seqs.of_key, taken))}", b"")


def found(saver, *filters):
    return [row.thread_id for row in saver.search_threads(*filters)]


def writes(tally):
    return [request for request in tally.requests if isinstance(request, Put | Copy | Delete)]


@pytest.fixture
def with_cut_off(judged):
    saver = judged.saver()
    talk(saver, on("chat"), 2)
    talk(saver, on("whole"), 1)
    for _ in range(2):
        counter(saver).invoke({"log": []}, on("delta"))
    as_release_2(judged, saver)
    cut_off(judged, "chat")
    cut_off(judged, "delta")
    return judged


def assert_deleted(saver):
    assert [saver.get_tuple(on(name)) for name in ("chat", "delta")] == [None, None]
    assert counter(saver).get_state(on("delta")).values == {}
    assert (thread_ids(saver), found(saver), list(saver.list(on("chat")))) == ({"whole"}, ["whole"], [])


def test_cut_off_checkpoints_read_as_deleted_before_the_migration_and_after(with_cut_off):
    with counting(reader := with_cut_off.saver()) as tally:
        assert_deleted(reader)
    assert writes(tally) == []
    talk(with_cut_off.saver(), on("whole"), 1, start=1)
    wait_for_the_background()
    assert with_cut_off.keys("deleted/") == []
    assert_deleted(with_cut_off.saver())
    assert with_cut_off.saver().verify().problems == []


def test_a_copy_and_a_restore_from_an_old_snapshot_leave_them_out(with_cut_off, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Upgrades, "_is_due", lambda *_: False)
        saver = with_cut_off.saver()
        saver.snapshot("old")
        saver.copy_thread("chat", "copy")
        assert saver.get_tuple(on("copy")) is None
        talk(saver, on("chat"), 1)
        saver.copy_thread("chat", "copy")
        assert said(with_cut_off.saver(), on("copy")) == script(1)
    saver.upgrade()
    saver.restore("old")
    assert_deleted(with_cut_off.saver())
    assert_deleted(saver.fork("exp", snapshot="old"))


def test_more_tombstones_than_a_page_holds(memory):
    talk(memory.saver(), on("chat"), 2)
    cut_off(memory, "chat")
    for number in range(1001):
        memory.write(f"deleted/{number:032x}.{0:022x}", b"")
    assert memory.saver().get_tuple(on("chat")) is None


def test_a_missing_object_without_a_tombstone_stays_an_error(memory):
    talk(memory.saver(), on("chat"), 2)
    cut_off(memory, "chat", tombstone=False)
    memory.saver().upgrade()
    with pytest.raises(DamagedObjectError):
        memory.saver().get_tuple(on("chat"))


def test_erase_finds_a_thread_whose_index_entry_a_delete_took(memory):
    put(memory.saver(), on("t"), {"x": 1}, user_id="ann")
    taken = memory.keys("index/") + memory.keys("threads/t/tags/")
    memory.delete(*taken)
    memory.write(f"deleted/{names.digest('t')}.{max(map(seqs.of_key, taken))}", b"")
    assert memory.saver().erase("ann").threads == ["t"]


def test_threads_without_entries_are_found_by_a_scan_until_the_first_write(memory):
    nested(memory.saver()).invoke({"text": "a"}, on("waits", user_id="ann"))
    put(memory.saver(), on("done"), user_id="ann")
    as_release_1(memory)
    saver, searches = memory.saver(), ([], [{"user_id": "ann"}], [None, "interrupted"])
    with counting(saver) as tally:
        before = [saver.search_threads(*filters) for filters in searches]
    assert [[row.thread_id for row in rows] for rows in before] == [["done", "waits"], ["done", "waits"], ["waits"]]
    assert writes(tally) == []
    saver.put_writes(before[0][0].config, [("x", 1)], "task")
    wait_for_the_background()
    with counting(saver := memory.saver()) as tally:
        assert [saver.search_threads(*filters) for filters in searches] == before
    assert "threads/" not in [getattr(request, "prefix", "") for request in tally.requests]


def test_a_turn_does_not_wait_for_the_migration_and_closing_stops_it(memory, monkeypatch):
    for number in range(40):
        put(memory.saver(), on(f"old-{number}"))
    as_release_1(memory)
    has_begun, enter = threading.Event(), status.enter

    def held_up(*args):
        has_begun.set()
        while any(job.is_wanted for job in saver._connection.upgrades._jobs.values()):
            time.sleep(0.01)
        return enter(*args)

    monkeypatch.setattr(status, "enter", held_up)
    with memory.open(TigrisSaver) as saver:
        talk(saver, on("t"), 2)
        assert said(saver, on("t")) == script(2)
        assert has_begun.wait(30)
    wait_for_the_background()
    assert len(memory.keys("recent/written/all/")) == 16 + 1
    assert len(memory.saver().search_threads(limit=100)) == memory.saver().upgrade().threads == 41


def test_entries_that_land_after_an_erasure_are_taken_back(memory, monkeypatch):
    put(memory.saver(), on("t"), user_id="ann")
    as_release_1(memory)
    entering_for = status.entering_for

    def after_an_erasure(*args):
        monkeypatch.setattr(status, "entering_for", entering_for)
        memory.saver().erase("ann")
        return entering_for(*args)

    monkeypatch.setattr(status, "entering_for", after_an_erasure)
    memory.saver().upgrade()
    assert memory.remains() == []


def test_a_new_prefix_needs_no_setup(make_backend, caplog):
    def requests(calls_setup):
        backend = make_backend("memory")
        saver = backend.saver()
        if calls_setup:
            saver.setup()
        talk(saver, on("t"), 1)
        with counting(saver := backend.saver()) as tally:
            talk(saver, on("t"), 1, start=1)
            saver.store().put(("n",), "k", {})
            assert (found(saver), len(saver.store().search(()))) == (["t"], 1)
        assert "threads/" not in [getattr(request, "prefix", "") for request in tally.requests]
        return tally.kinds

    assert requests(calls_setup=False) == requests(calls_setup=True)
    assert caplog.text == ""


def test_erase_names_the_threads_that_release_1_indexed_without_a_nul(memory):
    put(memory.saver(), on("t"), user_id="ann")
    report = memory.saver().erase("a\0nn")
    assert (report.threads, ["NUL" in note for note in report.unreached]) == ([], [True])
