"""The commands that delete or repair."""

from datetime import timedelta

import pytest

from langgraph_tigris import InvalidArgumentError
from langgraph_tigris._cli import common
from tests.support.graphs import dump, on, put, said, script, talk


@pytest.mark.parametrize(
    ("command", "plan", "left"),
    [
        (["prune", "--all", "--keep", "2"], "0 whole threads and 8 checkpoints", {"a": 2, "b": 2}),
        (["prune", "a", "--delete"], "thread a", {"b": 6}),
        (["sweep", "--older-than", "0", "--grace", "0"], "2 whole threads", {}),
        (["erase", "ann", "--namespace", "users.ann"], "1 thread and 1 store item", {"b": 6}),
    ],
)
def test_what_deletes_says_so_and_asks(sh, command, plan, left):
    saver = sh.backend.saver()
    talk(saver, on("a", user_id="ann"), 2)
    talk(saver, on("b"), 2)
    saver.store().put(("users", "ann"), "k", {})
    before = sh.backend.keys()
    assert plan in sh(*command, "--dry-run").out
    assert sh.json(*command, "--dry-run")
    assert plan in sh(*command, typed="no\n", code=1).out
    sh(*command, code=1)
    assert sh.backend.keys() == before
    assert sh.json(*command, "--yes")
    assert {thread.thread_id: thread.checkpoints for thread in saver.threads()} == left


def test_erase_exits_with_6_when_data_may_remain(sh):
    put(sh.backend.saver(), on("t", user_id="ann"))
    sh.backend.store().put(("facts", "ann"), "diet", {})
    assert "Not reached: The store" in sh("erase", "ann", "-y", code=6).out


def test_verify_and_repair(sh):
    talk(sh.backend.saver(), on("t"), 2)
    assert sh("verify").out == "Read 1 thread, 6 checkpoints, 0 items: all whole.\n"
    sh.backend.write(latest := sh.backend.bodies("threads/")[0], b"nonsense")
    assert f"damaged: {latest}" in sh("verify", "t", code=5).out
    assert latest in sh("show", "t", code=5).err
    assert not sh.json("verify", "--repair", "--dry-run", code=5)["problems"][0]["repaired"]
    assert sh.json("verify", "--repair", "--yes")["ok"]
    assert (len(dump(sh.backend.saver(), "t")), said(sh.backend.saver(), on("t"))) == (5, script(2))


@pytest.mark.parametrize(
    ("typed", "hours"),
    [
        ("7d", 168),
        ("12h", 12),
        ("30 days", 720),
        (" 1 Week ", 168),
        ("1.5H", 1.5),
        ("1d 12h", 36),
        ("90min", 1.5),
        ("0", 0),
    ],
)
def test_durations(typed, hours):
    assert common.duration(typed) == timedelta(hours=hours)


@pytest.mark.parametrize("typed", ["", "7", "6m", "-1d", "1,5h", "2 months", "d", "7d ago", "1e9d"])
def test_ambiguous_durations_are_refused(typed):
    with pytest.raises(InvalidArgumentError, match="not a duration"):
        common.duration(typed)


def test_what_the_removing_commands_say(memory, shell_on):
    sh = shell_on(memory)
    put(memory.saver(), on("t", user_id="ann"))
    assert "Pass --yes" in sh("erase", "ann", code=1).err
    assert "Nothing matched" in sh("erase", "anne", "--yes").out
    assert "no thread 'typo'" in sh("prune", "typo", "--delete", "--yes").err
    assert sh("erase", "ann", "--yes").out.count("thread t") == 1
