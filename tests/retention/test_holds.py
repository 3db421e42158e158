"""Threads that expiry must leave alone."""

import pytest
from langgraph.types import Command

from langgraph_tigris import InvalidArgumentError, TigrisSaver, migrate, open_persistence
from tests.proofs.test_named_races import before
from tests.support.backends import DAY, HOUR
from tests.support.graphs import nested, on, put
from tests.support.shell import Shell
from tests.support.simulation import World


@pytest.fixture
def saver(memory):
    saver = memory.saver()
    for name in ("approved", "held", "waits"):
        nested(saver).invoke({"text": "a"}, on(name))
    nested(saver).invoke(Command(resume="yes"), on("approved"))
    saver.hold("held")
    saver.hold("held")
    memory.pass_time(DAY)
    return saver


@pytest.mark.parametrize("grace", [0, HOUR])
def test_a_sweep_counts_the_interrupted_threads_that_went(memory, saver, grace):
    report = saver.sweep(HOUR, grace_seconds=grace)
    assert (report.threads, report.interrupted, report.spared) == (["approved", "waits"], 1, 1)
    saver.release("held")
    assert saver.sweep(HOUR, grace_seconds=grace).threads == ["held"]
    saver.sweep(grace_seconds=0)
    assert memory.keys() == []


def test_spare_interrupted(memory, saver):
    report = saver.sweep(HOUR, spare_interrupted=True, dry_run=True)
    assert (report.threads, report.interrupted, report.spared) == (["approved"], 0, 2)
    assert memory.saver(ttl={"default_ttl": 60, "spare_interrupted": True}).sweep_ttl() == 1
    assert nested(saver).invoke(Command(resume="yes"), on("waits"))["answer"] == "yes"


def test_the_setting_and_the_flag(memory, saver, monkeypatch, capsys):
    sh = Shell(memory, monkeypatch, capsys)
    assert "1 of them wait at an interrupt" in sh("sweep", "--older-than", "1h", "--dry-run").out
    assert sh.json("sweep", "--older-than", "1h", "--dry-run", "--spare-interrupted")["threads"] == ["approved"]
    monkeypatch.setenv("LANGGRAPH_TIGRIS_THREAD_TTL_MINUTES", "60")
    monkeypatch.setenv("LANGGRAPH_TIGRIS_SPARE_INTERRUPTED", "true")
    with open_persistence(memory.url) as persistence:
        assert persistence.checkpointer.sweep_ttl() == 1


def test_a_hold_goes_with_a_fork_and_a_backup_but_not_with_a_copy(memory, saver, make_backend):
    saver.copy_thread("held", "copy")
    migrate(memory.url, (backup := make_backend("memory")).url)
    for place in (saver.fork("exp", mode="copy"), backup.saver(), saver):
        assert place.sweep(0).threads == ["approved", "copy", "waits"]


def test_there_must_be_a_thread_to_hold(memory):
    with pytest.raises(InvalidArgumentError, match="no thread 'typo'"):
        memory.saver().hold("typo")
    assert memory.keys() == []


def test_a_hold_that_returns_beats_an_expiry_under_way(monkeypatch):
    world = World()
    put(saver := world.open(TigrisSaver), on("t"))
    before(monkeypatch, world, lambda request: "!hidden" in getattr(request, "key", ""), lambda: saver.hold("t"))
    assert world.open(TigrisSaver).sweep(0).threads == []
    assert saver.get_tuple(on("t"))
