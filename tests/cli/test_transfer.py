"""The commands that copy: fork, branch, copy and migrate."""

from tests.support.graphs import dump, on, said, script, talk


def test_fork_branch_and_copy(sh):
    saver = sh.backend.saver()
    talk(saver, on("t"), 2)
    made = sh.json("fork", "exp")
    assert (sh("fork").out, len(sh.json("threads", "--url", made["url"] + "/"))) == ("exp\n", 1)
    assert "already a fork" in sh("fork", "exp", code=1).err
    assert made["url"] in sh("fork", "exp", "--drop", "--dry-run").out
    sh("fork", "exp", "--drop", typed="n\n", code=1)
    sh("fork", "exp", "--drop", typed="y\n")
    assert saver.forks() == []
    assert "snapshots enabled" in sh("snapshot", "s", code=1).err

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
