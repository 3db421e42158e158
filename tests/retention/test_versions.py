"""Purging the old versions of what is deleted."""

import pytest

from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import ListVersions, ObjectMeta, Page
from langgraph_tigris._retention import versions
from tests.support.backends import every_version, versioned
from tests.support.graphs import on, put, values
from tests.support.shell import Shell


@pytest.mark.parametrize("kind", ["emulator", "minio"])
def test_a_sweep_purges_what_is_deleted_and_nothing_else(make_backend, monkeypatch, capsys, kind):
    backend = versioned(make_backend(kind))
    saver, store, sh = backend.saver(), backend.store(), Shell(backend, monkeypatch, capsys)
    for thread_id in ("gone", "kept"):
        put(saver, on(thread_id, user_id="ann"), {"x": 1})
    saver.delete_thread("gone")
    store.put(("n",), "back", {"v": 1})
    store.delete(("n",), "back")
    # Its scrub runs in the background, and beside the sweep it would leave objects for the command's sweep.
    store._driver.settle()
    store.put(("n",), "back", {"v": 2})
    store.sweep_ttl()
    backend.write("app/theirs", b"x")
    backend.delete("app/theirs")

    assert saver.sweep(grace_seconds=0).versions == 0
    before = every_version(backend)
    planned = saver.sweep(grace_seconds=0, dry_run=True, purge_versions=True).versions
    assert every_version(backend) == before
    assert sh.json("sweep", "--grace", "0", "--purge-versions", "--yes")["versions"] == planned > 0
    notes = [meta.key for meta in backend.run(Pager("app/due/").rest())]
    assert set(every_version(backend)) == {*backend.keys(), *notes, "app/theirs"}
    assert (values(backend.saver(), on("kept")), backend.store().get(("n",), "back").value) == ({"x": 1}, {"v": 2})


def test_versions_that_a_native_fork_shares_are_not_purged(make_backend):
    saver = make_backend("emulator").saver()
    for each in (saver, saver.fork("exp")):
        assert "native fork" in each.sweep(purge_versions=True).skipped["old versions"]


def test_a_marker_outlives_its_versions_on_the_next_page():
    pages = {
        None: Page([ObjectMeta("k", 0, "", 0, "marker", True), ObjectMeta("k", 1, "e", 0, "new")], "more", 0),
        "more": Page([ObjectMeta("k", 1, "e", 0, "old")], None, 0),
    }
    op, answer, deleted = versions._purge_area("", lambda marker: True, False), None, []
    with pytest.raises(StopIteration):  # noqa: PT012
        while True:
            (request,) = op.send(answer)
            answer = [pages[request.token] if isinstance(request, ListVersions) else deleted.append(request.versions)]
    assert deleted == [["new", "old"], ["marker"]]
