"""After an erasure, a delete or a restore, a run in flight cannot bring its thread back."""

import asyncio
import time
from contextvars import Context

import pytest
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError, InvalidArgumentError, TigrisSaver, migrate
from langgraph_tigris._format.limits import GRACE_SECONDS
from tests.proofs.test_named_races import before, puts_a_manifest
from tests.support.backends import HOUR, every_version, set_clock, versioned
from tests.support.graphs import Review, counter, line, nested, on, put, said, script, talk, values
from tests.support.simulation import World

ANN = on("t", user_id="ann")
REMOVALS = {"erase": lambda saver: saver.erase("ann"), "delete": lambda saver: saver.delete_thread("t")}


def graph_with(saver, action, where):
    acts = ("acts", lambda state: action() and None)
    secret = ("secret", lambda state: {"answer": "secret"})
    if where == "in a subgraph":
        return line(Review, ("outer", line(Review, acts, secret).compile())).compile(saver)
    if where == "before a subgraph":
        inner = line(Review, secret).compile()
        return line(Review, ("outer", lambda state: (action(), inner.invoke(state))[1])).compile(saver)
    return line(Review, acts, secret).compile(saver)


@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
@pytest.mark.parametrize("where", ["in a node", "in a subgraph", "before a subgraph"])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("by", ["the same saver", "another"])
def test_a_run_in_flight_is_stopped(memory, remove, where, durability, by):
    saver = memory.saver()
    graph_with(saver, lambda: None, where).invoke({"text": "a"}, ANN)
    graph = graph_with(saver, lambda: remove(saver if by == "the same saver" else memory.saver()), where)
    with pytest.raises(ConflictError, match="while this run was under way"):
        graph.invoke({"text": "b"}, ANN, durability=durability)
    reader = memory.saver()
    assert (reader.get_tuple(ANN), list(reader.list(None)), reader.search_threads()) == (None, [], [])
    reader.sweep()
    assert memory.remains() == []

    assert nested(saver, pause=False).invoke({"text": "c"}, ANN, durability=durability)["answer"] == "auto"
    everything = list(reader.list(None))
    for _ in range(2):
        reader.sweep()
        memory.pass_time(HOUR)
    assert (list(memory.saver().list(None)), reader.verify().problems) == (everything, [])
    # A thread that lives keeps its one fence.
    assert len(memory.keys()) == len(memory.remains()) + 1


@pytest.mark.slow
def test_async_on_a_versioned_bucket(minio):
    saver = versioned(minio).saver()
    graph = graph_with(saver, lambda: minio.saver().erase("ann"), "in a subgraph")
    with pytest.raises(ConflictError):
        asyncio.run(graph.ainvoke({"text": "a"}, ANN, durability="sync"))
    saver.sweep()
    assert every_version(minio) == []
    saver.sweep(grace_seconds=0)
    assert f"{minio.prefix}threads/" not in str(minio.s3.list_object_versions(Bucket=minio.name))


@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_a_late_manifest_that_needs_no_base_is_never_read(monkeypatch, earlier):
    world = World()
    saver, config = world.open(TigrisSaver), on("t", checkpoint_ns="")
    for _ in range(earlier):
        config = put(saver, config, {"x": 1})
    # The put's look for a delete is answered first, and its PUT lands after the delete has finished.
    saver._driver.backwards = True
    before(monkeypatch, world, puts_a_manifest, lambda: world.open(TigrisSaver).delete_thread("t"))
    config = put(saver, config, {"x": "late"})
    reader = world.open(TigrisSaver)
    assert (reader.get_tuple(on("t")), reader.get_tuple(config), list(reader.list(None))) == (None, None, [])
    with pytest.raises(ConflictError):
        put(saver, config, {"x": "later"})
    assert [key for key in world.keys() if "manifest" in key] == []
    world.now += GRACE_SECONDS + 1
    reader.sweep()
    assert world.keys() == []


def test_a_new_run_and_the_old_one_in_one_process(memory):
    saver = memory.saver()
    old = put(saver, put(saver, on("t"), {"x": "old"}), {"x": "old"})
    saver.delete_thread("t")
    new = put(saver, on("t"), {"x": "new"})
    with pytest.raises(ConflictError):
        put(saver, old, {"x": "old again"})
    assert values(saver, put(memory.saver(), new, {"x": "newer"})) == {"x": "newer"}
    assert len(list(saver.list(on("t")))) == 2


def test_a_delete_cannot_be_asked_to_let_a_run_carry_on(memory):
    put(saver := memory.saver(), on("t"))
    with pytest.raises(InvalidArgumentError, match="always stops"):
        saver.delete_thread("t", fence=False)
    saver.delete_thread("t", fence=True)
    assert saver.get_tuple(on("t")) is None


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("cache_bytes", [0, None])
@pytest.mark.parametrize("then", ["nothing", "get_state", "a sweep"])
def test_a_restore_beside_a_resume_leaves_the_snapshots_state(judged, durability, cache_bytes, then):
    def ask(state):
        answer = interrupt("ok?")
        if answer == "too late":
            saver.restore("paused")
            if then == "get_state":
                Context().run(graph.get_state, on("t"))
            if then == "a sweep":
                saver.sweep(grace_seconds=0)
        return {"answer": answer}

    saver = judged.saver(cache_bytes=cache_bytes)
    graph = line(Review, ("ask", ask)).compile(saver)
    graph.invoke({"text": "a"}, ANN)
    saver.snapshot("paused")
    paused = graph.get_state(on("t"))
    with pytest.raises(ConflictError, match="was restored while"):
        graph.invoke(Command(resume="too late"), ANN, durability=durability)
    assert graph.get_state(on("t")) == graph.copy({"checkpointer": judged.saver()}).get_state(on("t")) == paused
    assert graph.invoke(Command(resume="yes"), ANN)["answer"] == "yes"


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("seconds", [0, 2 * HOUR])
@pytest.mark.parametrize("where", ["in a node", "in a subgraph"])
def test_a_run_that_slept_until_a_sweep_took_the_fence_is_stopped(memory, durability, seconds, where):
    def delete_and_sleep():
        memory.saver().delete_thread("t")
        memory.saver().sweep(grace_seconds=0)
        assert memory.keys() == []
        slept.append(seconds)

    slept = []
    saver = set_clock(memory.saver(), lambda: time.time() + sum(slept))
    graph_with(saver, lambda: None, where).invoke({"text": "a"}, ANN)
    with pytest.raises(ConflictError, match="was deleted while"):
        graph_with(saver, delete_and_sleep, where).invoke({"text": "b"}, ANN, durability=durability)
    assert (list(saver.list(None)), saver.search_threads()) == ([], [])


def test_a_run_that_ends_at_an_interrupt_is_stopped_too(memory):
    ask = ("ask", lambda state: (memory.saver().delete_thread("t"), interrupt("ok?")))
    with pytest.raises(ConflictError, match="was deleted while"):
        line(Review, ask).compile(memory.saver()).invoke({"text": "a"}, ANN, durability="sync")
    assert memory.remains() == []


def test_a_fenced_id_takes_a_copy_a_migration_and_a_delta_channel(memory, make_backend):
    saver, backup = memory.saver(), make_backend("memory")
    talk(saver, ANN, 2)
    saver.copy_thread("t", "u")
    migrate(memory.url, backup.url)
    saver.erase("ann")
    migrate(backup.url, memory.url, thread_ids=["t"])
    saver.copy_thread("t", "u")
    saver.delete_thread("d")
    for _ in range(3):
        log = counter(memory.saver(cache_bytes=0)).invoke({"log": []}, on("d"))["log"]
    saver.sweep()
    assert (said(memory.saver(), on("t")), said(memory.saver(), on("u")), log) == (script(2), script(2), [0, 1, 2])
    assert saver.verify().problems == []
    assert saver.erase("ann").threads == ["t", "u"]
