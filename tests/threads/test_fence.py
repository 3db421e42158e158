"""After an erasure or a fenced delete, a run in flight cannot bring its thread back."""

import asyncio

import pytest

from langgraph_tigris import ConflictError, TigrisSaver, migrate
from langgraph_tigris._format.limits import GRACE_SECONDS
from tests.proofs.test_named_races import before, puts_a_manifest
from tests.support.backends import HOUR, every_version, versioned
from tests.support.graphs import Review, counter, line, nested, on, put, said, script, talk, values
from tests.support.simulation import World

ANN = on("t", user_id="ann")
REMOVALS = {"erase": lambda saver: saver.erase("ann"), "delete": lambda saver: saver.delete_thread("t", fence=True)}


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
    assert memory.keys() == memory.remains()


@pytest.mark.slow
def test_async_on_a_versioned_bucket(minio):
    saver = versioned(minio).saver()
    graph = graph_with(saver, lambda: minio.saver().erase("ann"), "in a subgraph")
    with pytest.raises(ConflictError):
        asyncio.run(graph.ainvoke({"text": "a"}, ANN, durability="sync"))
    saver.sweep()
    assert every_version(minio) == []
    saver.sweep(grace_seconds=0)
    assert "threads/" not in str(minio.s3.list_object_versions(Bucket=minio.name))


@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_a_late_manifest_that_needs_no_base_is_never_read(monkeypatch, earlier):
    world = World()
    saver, config = world.open(TigrisSaver), on("t", checkpoint_ns="")
    for _ in range(earlier):
        config = put(saver, config, {"x": 1})
    # The put's look for a delete is answered first, and its PUT lands after the delete has finished.
    saver._driver.backwards = True
    before(monkeypatch, world, puts_a_manifest, lambda: world.open(TigrisSaver).delete_thread("t", fence=True))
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
    saver.delete_thread("t", fence=True)
    new = put(saver, on("t"), {"x": "new"})
    with pytest.raises(ConflictError):
        put(saver, old, {"x": "old again"})
    assert values(saver, put(memory.saver(), new, {"x": "newer"})) == {"x": "newer"}
    assert len(list(saver.list(on("t")))) == 2


def test_a_plain_delete_still_lets_a_run_carry_on(memory):
    saver = memory.saver()
    saver.delete_thread("t", fence=True)
    graph = graph_with(saver, lambda: memory.saver().delete_thread("t"), "in a node")
    assert graph.invoke({"text": "a"}, ANN, durability="sync")["answer"] == values(memory.saver(), ANN)["answer"]


def test_a_fenced_id_takes_a_copy_a_migration_and_a_delta_channel(memory, make_backend):
    saver, backup = memory.saver(), make_backend("memory")
    talk(saver, ANN, 2)
    saver.copy_thread("t", "u")
    migrate(memory.url, backup.url)
    saver.erase("ann")
    migrate(backup.url, memory.url, thread_ids=["t"])
    saver.copy_thread("t", "u")
    saver.delete_thread("d", fence=True)
    for _ in range(3):
        log = counter(memory.saver(cache_bytes=0)).invoke({"log": []}, on("d"))["log"]
    saver.sweep()
    assert (said(memory.saver(), on("t")), said(memory.saver(), on("u")), log) == (script(2), script(2), [0, 1, 2])
    assert saver.verify().problems == []
    assert saver.erase("ann").threads == ["t", "u"]
