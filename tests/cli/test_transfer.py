"""The commands that copy: fork, branch, copy and migrate."""

import pytest

from langgraph_tigris import open_persistence
from tests.support.graphs import dump, on, said, script, talk


def test_fork_branch_and_copy(sh):
    saver = sh.backend.saver()
    talk(saver, on("t"), 2)
    made = sh.json("fork", "exp")
    assert (sh.json("fork"), len(sh.json("threads", "--url", made["url"] + "/"))) == (["exp"], 1)
    assert sh("fork").out.splitlines()[1].split() == ["exp", made["kind"], made["url"]]
    assert "already a fork" in sh("fork", "exp", code=1).err
    assert made["url"] in sh("fork", "exp", "--drop", "--dry-run").out
    sh("fork", "exp", "--drop", typed="n\n", code=1)
    sh("fork", "exp", "--drop", typed="y\n")
    assert saver.forks() == []
    assert sh.json("snapshot", "s") == sh.json("snapshot")

    sh("copy", "t", "copy")
    sh("branch", "t", "branch", "--checkpoint", dump(saver, "t")[2][1])
    assert (dump(saver, "copy"), said(saver, on("branch"))) == (dump(saver, "t"), script(1))
    sh("copy", "typo", "other", code=2)


def test_migrate_and_reading_a_database(sh, make_database):
    talk(sh.backend.saver(), on("t"), 2)
    database = make_database("sqlite")
    assert sh("migrate", sh.backend.url, database).out.startswith("Verified 1 thread, 6 checkpoints")
    assert sh.json("migrate", sh.backend.url, database)["copied"] == 0
    assert sh("show", "t", "--url", database).out == sh("show", "t").out
    assert "needs a bucket" in sh("du", "--url", database, code=1).err


@pytest.mark.parametrize(
    "args",
    [
        ("fork", "--mode", "copy"),
        ("fork", "exp", "--drop", "--yes", "--snapshot", "s"),
        ("fork", "new", "--yes"),
        ("copy", "t", "t"),
        ("branch", "t", "u", "--checkpoint", ""),
    ],
)
def test_what_would_be_ignored_is_refused(memory, shell_on, args):
    talk(memory.saver(), on("t"), 1)
    memory.saver().fork("exp", mode="copy")
    before = memory.keys()
    shell_on(memory)(*args, code=2)
    assert memory.keys() == before


def test_a_store_that_is_elsewhere_is_not_passed_over(make_backend, memory, shell_on, monkeypatch):
    sh = shell_on(make_backend("emulator"))
    assert "store" not in sh("snapshot", "together").err
    monkeypatch.setenv("LANGGRAPH_TIGRIS_STORE_URL", memory.url)
    sh("snapshot", "apart")
    assert [each.name for each in memory.saver().snapshots()] == ["apart"]
    assert sh.json("fork", "exp")["store_url"].startswith(f"{memory.url}/overlaid/")


def test_a_snapshot_that_would_lack_the_store_is_refused(memory, shell_on, make_database, monkeypatch):
    with open_persistence(database := make_database("sqlite")):
        sh = shell_on(memory)
    monkeypatch.setenv("LANGGRAPH_TIGRIS_STORE_URL", database)
    assert "would lack its items" in sh("snapshot", "s", code=1).err
    assert memory.saver().snapshots() == []
    sh("snapshot", "s", "--url", memory.url)
    assert [each["name"] for each in sh.json("snapshot")] == ["s"]
