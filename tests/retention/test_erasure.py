"""Erasing all that one user left."""

import os
import uuid
from dataclasses import dataclass
from enum import Enum

import pytest

from langgraph_tigris import InvalidArgumentError, TigrisError
from langgraph_tigris._retention.erase import Erasure
from tests.support.backends import every_version, versioned
from tests.support.graphs import chat, nested, on, put, said, script, talk
from tests.support.relay import Relay
from tests.support.shell import Shell


def fill(saver):
    for run in range(2):
        nested(saver, pause=False).invoke({"text": "a"}, on("ann-1", user_id="ann", run_id=str(run)))
    put(saver, saver.get_tuple(on("ann-1")).config, {"large": os.urandom(300_000)})
    saver.prune(["ann-1"], grace_seconds=0)
    saver.copy_thread("ann-1", "ann-copy")
    saver.branch(on("ann-1"), "ann-branch")
    talk(saver, on("bob", user_id="bob"), 1)


def test_erasure_finds_pruned_copied_and_branched_threads(judged):
    saver = judged.saver()
    fill(saver)
    before = judged.keys()
    assert saver.erase("ann", dry_run=True).threads == ["ann-1", "ann-branch", "ann-copy"]
    assert judged.keys() == before
    report = saver.erase("ann")
    assert (report.threads, report.unreached if judged.kind != "live" else []) == (
        ["ann-1", "ann-branch", "ann-copy"],
        [],
    )
    assert judged.remains() == [key for key in before if "ann" not in key]
    assert not any("ann" in key for key in saver._ctx.cache._entries)
    assert said(saver, on("bob")) == script(1)


def test_the_next_erasure_finds_a_run_that_began_beside_this_one(judged, monkeypatch):
    talk(saver := versioned(judged).saver(), on("t", user_id="ann"), 1)
    clear_tickets = Erasure._tickets

    def beside_a_run(erasure, thread_id):
        monkeypatch.setattr(Erasure, "_tickets", clear_tickets)
        talk(judged.saver(), on("t", user_id="ann"), 1)
        return clear_tickets(erasure, thread_id)

    monkeypatch.setattr(Erasure, "_tickets", beside_a_run)
    saver.erase("ann")
    assert said(saver, on("t")) == script(1)
    assert (saver.erase("ann").threads, said(saver, on("t"))) == (["t"], [])


@pytest.mark.parametrize("kind", ["minio", "emulator"])
@pytest.mark.slow
def test_only_erasure_removes_old_versions(make_backend, kind):
    backend = versioned(make_backend(kind))
    saver = backend.saver()
    fill(saver)
    saver.delete_thread("ann-copy")
    talk(saver, on("deleted", user_id="bob"), 1)
    saver.delete_thread("deleted")
    before = every_version(backend)
    assert any("ann-copy" in key for key in before)
    report = saver.erase("ann")
    assert report.threads == ["ann-1", "ann-branch", "ann-copy"]
    assert report.versions > 0
    assert sorted(every_version(backend)) == sorted(key for key in before if "ann" not in key)


@pytest.mark.parametrize("kind", ["folder", "emulator"])
def test_erasure_reports_native_forks_and_sources(make_backend, kind):
    saver = make_backend(kind).saver()
    put(saver, on("t", user_id="ann"), {"x": 1})
    fork = saver.fork("exp")
    assert ("Fork 'exp'" in str(saver.erase("ann").unreached)) == (kind == "emulator")
    assert (fork.get_tuple(on("t")) is not None) == (kind == "emulator")
    assert any("source" in note or "forked from" in note for note in fork.erase("ann").unreached)


def test_a_scan_finds_what_the_index_lacks(memory):
    saver, user = memory.saver(), uuid.uuid4()
    put(saver, on("uuid", user_id=user))
    put(saver, on("lost", user_id="ann"))
    put(saver, on("unindexed", customer="acme"))
    memory.delete(*(key for key in memory.keys() if "lost." in key or "lost/tags" in key))
    assert saver.erase(str(user)).threads == ["uuid"]
    assert saver.erase("ann").threads == []
    assert saver.erase("ann", scan=True).threads == ["lost"]
    with pytest.raises(InvalidArgumentError, match="not indexed"):
        saver.erase("acme", field="customer")
    assert saver.erase("acme", field="customer", scan=True).threads == ["unindexed"]
    assert memory.remains() == []


def test_a_failure_inside_a_200_is_an_error(minio):
    put(minio.saver(), on("t", user_id="ann"))
    with (
        Relay(minio.options["endpoint_url"], lambda request: request.command == "POST" and "error in 200") as relay,
        pytest.raises(TigrisError, match="InternalError"),
    ):
        minio.saver(endpoint_url=relay.url).erase("ann")
    assert minio.saver().erase("ann").threads == ["t"]
    assert minio.remains() == []


def test_versions_that_cannot_be_listed_are_reported(minio):
    put(minio.saver(), on("t", user_id="ann"))
    with Relay(minio.options["endpoint_url"], lambda request: "?versions" in request.path and "403") as relay:
        (note,) = minio.saver(endpoint_url=relay.url).erase("ann").unreached
    assert "s3:ListBucketVersions" in note
    assert minio.remains() == []


@dataclass
class Caller:
    user_id: str


class Staff(Enum):
    ANN = "ann"


@pytest.mark.parametrize("context", [{"user_id": "ann"}, Caller("ann")])
def test_a_user_in_the_context_is_indexed(judged, context):
    chat(judged.saver()).invoke({"messages": [("user", "hi")]}, on("t"), context=context)
    assert (judged.saver().erase("ann").threads, judged.remains()) == (["t"], [])


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        (b"ann", b"ann"),
        (b"ann", "ann"),
        (b"\xff", b"\xff"),
        ("a\0nn", "a\0nn"),
        (Staff.ANN, "ann"),
        (["bob", "ann"], "ann"),
    ],
)
def test_a_user_id_of_any_kind_is_found(memory, given, asked):
    saver = memory.saver()
    talk(saver, on("t", user_id=given), 1)
    assert [thread.thread_id for thread in saver.threads(user_id=asked)] == saver.erase(asked).threads == ["t"]


def test_a_nul_does_not_make_one_user_another(memory):
    saver = memory.saver()
    for user_id in ("ann", "ann\0"):
        talk(saver, on(len(user_id), user_id=user_id), 1)
    assert saver.erase("ann", scan=True, dry_run=True).threads == ["3"]
    report = saver.erase("ann\0", scan=True)
    assert (report.threads, ["NUL" in note for note in report.unreached]) == (["4"], [True])
    with pytest.raises(InvalidArgumentError, match="one value at a time"):
        saver.erase(["ann", "bob"])


def test_threads_that_name_no_user_are_reported(memory, monkeypatch, capsys):
    shell = Shell(memory, monkeypatch, capsys)
    talk(memory.saver(), on("nobody's"), 1)
    assert "none is indexed by user_id" in shell("erase", "ann", "-y", code=6).out
    talk(memory.saver(), on("t", user_id="ann"), 1)
    assert "1 thread(s) have no user_id" in shell("erase", "ann", "--scan", "-y", code=6).out
    assert [thread.thread_id for thread in memory.saver().threads()] == ["nobody's"]
