"""restore, changes and promote."""

import time

import pytest
from langgraph.types import Command

from langgraph_tigris import ConflictError, InvalidArgumentError, open_persistence
from tests.conftest import in_the_long_form
from tests.forks.test_overlays import change_everything, everything, fill
from tests.support.backends import HOUR, counting, set_clock
from tests.support.graphs import Review, counter, encrypted, line, nested, on, put, said, script, talk
from tests.support.models import Words
from tests.support.shell import Shell

ANN = ("facts", "ann")


def keys_of(pairs):
    return sorted(int(key) for _, key in pairs)


@pytest.mark.parametrize("kind", ["memory", "minio", *in_the_long_form("folder", "emulator")])
def test_restore_everything(make_backend, kind):
    backend = make_backend(kind)
    fill(saver := backend.saver(serde=encrypted()))
    before, _ = everything(saver), saver.snapshot("nightly")
    change_everything(saver)
    after, plan = everything(saver), saver.restore("nightly", dry_run=True)
    assert everything(saver) == after
    assert saver.restore("nightly") == plan
    assert vars(plan.threads) == {"added": ["large"], "changed": ["chat", "delta", "paused"], "deleted": ["new"]}
    assert [keys_of(pairs) for pairs in vars(plan.items).values()] == [[1], [2, 3, 4, 5, 6], [7, 8, 9, 10, 11]]
    cold = backend.saver(serde=encrypted())
    assert (everything(cold), cold.verify().problems, cold.forks()) == (before, [], [])
    assert cold.restore("nightly") == type(plan)()

    cold.drop_snapshot("nightly")
    assert cold.snapshots() == []
    assert counter(cold).invoke({"log": []}, on("delta"))["log"] == [0, 1, 1, 3, 4]
    assert nested(cold).invoke(Command(resume="no"), on("paused"))["answer"] == "no"
    cold.sweep(grace_seconds=0)
    talk(cold, on("chat"), 1, start=3)
    assert (said(saver, on("chat")), saver.erase("ann").threads) == (script(4), ["chat"])


@pytest.mark.parametrize("kind", ["folder", "emulator"])
def test_restore_a_thread_and_an_item(make_backend, kind):
    put(saver := make_backend(kind).saver(), on("t"), {"text": "good"})
    saver.store().put(ANN, "home", {"text": "Leeds"})
    saver.snapshot("s")
    saver.delete_thread("t")
    saver.store().delete(ANN, "home")
    assert saver.restore("s").threads.added == ["t"]
    assert saver.get(on("t"))["channel_values"] == {"text": "good"}
    assert saver.store().get(ANN, "home").value == {"text": "Leeds"}


def test_restore_what_is_chosen(memory):
    fill(saver := memory.saver())
    before, _ = everything(saver), saver.snapshot("nightly")
    change_everything(saver)
    saver.hold("chat")
    after, report = everything(saver), saver.restore("nightly", thread_ids=["chat", "typo"])
    assert (report.threads.changed, list(report.skipped)) == (["chat"], ["typo"])
    assert everything(saver)[:2] == (after[0] | {"chat": before[0]["chat"]}, after[1])
    saver.restore("nightly", namespaces=[("facts",)])
    assert everything(saver)[1] == before[1]
    assert "chat" not in saver.sweep(0).threads
    with pytest.raises(InvalidArgumentError, match="list of tuples"):
        saver.restore("nightly", namespaces=["facts"])


def test_an_item_comes_back_with_its_vectors_times_and_ttl(memory):
    skew = [0]
    saver = set_clock(memory.saver(), lambda: time.time() + skew[0])
    store = saver.store(index=Words().index)
    store.put(ANN, "tea", {"text": "green tea"}, ttl=1)
    store.put(ANN, "home", {"text": "Leeds"})
    before, _ = store.search(ANN, query="tea", refresh_ttl=False), saver.snapshot("s")
    store.put(ANN, "home", {"text": "tea"})
    skew[0] = HOUR
    saver.restore("s")
    assert [each.dict() for each in store.search(ANN, query="tea")] == [each.dict() for each in before]


def test_a_restore_stops_a_run_in_flight(memory):
    put(saver := memory.saver(), on("t"), {"text": "good"}, step=0)
    saver.snapshot("s")
    graph = line(Review, ("bad", lambda state: memory.saver().restore("s") and {"text": "bad"})).compile(saver)
    with pytest.raises(ConflictError, match="while this run was under way"):
        graph.invoke({"answer": "a"}, on("t"), durability="sync")
    assert [saved.checkpoint["channel_values"] for saved in saver.list(on("t"))] == [{"text": "good"}]


def test_a_damaged_thread_in_the_snapshot_replaces_nothing_and_stops_no_other(memory):
    saver = memory.saver()
    for name in "ab":
        talk(saver, on(name), 2)
    saver.snapshot("s")
    for name in "ab":
        saver.delete_thread(name)
        talk(saver, on(name), 1)
    memory.delete(*[key for key in memory.bodies("kept/threads/a/") if "manifest" in key][1:])
    before, report = memory.keys("threads/a/"), saver.restore("s")
    assert (report.threads.changed, list(report.skipped)) == (["b"], ["a"])
    assert (memory.keys("threads/a/"), said(saver, on("b"))) == (before, script(2))


@pytest.mark.parametrize(
    ("kind", "mode"), [("memory", "overlay"), ("memory", "copy"), ("folder", "auto"), ("emulator", "auto")]
)
def test_changes_and_promote(make_backend, kind, mode):
    fill(saver := make_backend(kind).saver())
    put(saver, on("left alone"))
    # With one new checkpoint and no fence left, a copy could not tell this thread from one that it had missed.
    put(saver, saver.get_tuple(on("large")).config)
    fork = saver.fork("exp", mode=mode)
    assert saver.changes("exp") == saver.promote("exp")
    change_everything(fork)
    fork.store().put(("facts", "bob"), "1", {"n": "fork"})
    counter(saver).invoke({"log": ["source"]}, on("delta"))
    put(saver, on("theirs"))
    saver.delete_thread("left alone")
    saver.store().put(("facts", "bob"), "2", {"n": "source"})

    changes = saver.changes("exp")
    assert vars(changes.threads) == {"added": ["new"], "changed": ["chat", "delta", "paused"], "deleted": ["large"]}
    assert [keys_of(pairs) for pairs in vars(changes.items).values()] == [[1, 7, 8, 9, 10, 11], [2, 3, 4, 5, 6], [1]]
    before = everything(saver)
    assert sorted(saver.promote("exp", dry_run=True).refused) == ["delta", "facts.bob"]
    assert saver.promote("exp", ["paused", "theirs"]).threads.changed == ["paused"]
    assert everything(saver)[0] == before[0] | {"paused": everything(fork)[0]["paused"]}
    with pytest.raises(ConflictError, match=r"\['delta', 'facts.bob'\]"):
        saver.promote("exp")
    wanted = everything(fork)
    saver.drop_fork("exp")
    threads, items, _ = everything(saver)
    kept = {name: before[0][name] for name in ("delta", "theirs")}
    assert threads == {name: wanted[0][name] for name in ("chat", "new", "paused")} | kept
    assert items == {
        key: value
        for place, owner in ((wanted, "ann"), (before, "bob"))
        for key, value in place[1].items()
        if owner in key[0]
    }
    assert saver.verify().ok


def test_a_thread_can_be_promoted_again(memory):
    talk(saver := memory.saver(), on("t"), 1)
    fork = saver.fork("exp", mode="overlay")
    for turn in (1, 2):
        talk(fork, on("t"), 1, start=turn)
        assert saver.promote("exp").threads.changed == ["t"]
    assert said(saver, on("t")) == script(3)


def test_changes_costs_what_the_overlay_wrote(make_backend):
    costs = []
    for size in (1, 300):
        saver = make_backend("memory").saver()
        saver.setup()
        for number in range(size):
            put(saver, on(number))
            saver.store().put((str(number),), "k", {})
        put(fork := saver.fork("exp", mode="overlay"), on(0))
        fork.store().put(("0",), "k", {"v": 1})
        with counting(saver) as tally:
            assert saver.changes("exp").items.changed == [(("0",), "k")]
        costs.append(tally.kinds)
    assert costs[0] == costs[1]


@pytest.mark.parametrize("apart", [False, True])
def test_the_command(make_backend, monkeypatch, capsys, apart):
    sh = Shell(folder := make_backend("folder"), monkeypatch, capsys)
    store_url = make_backend("folder").url if apart else folder.url
    monkeypatch.setenv("LANGGRAPH_TIGRIS_STORE_URL", store_url)
    with open_persistence() as source:
        talk(source.checkpointer, on("t"), 1)
        source.store.put(ANN, "k", {"v": 1})
        assert sh.json("snapshot", "nightly")[0]["name"] == "nightly"
        assert sh.json("fork", "exp", "--mode", "overlay")["kind"] == "overlay"
        fork = source.open_fork("exp")
        talk(fork.checkpointer, on("t"), 1, start=1)
        fork.store.put(ANN, "k", {"v": 2})
        changes = sh.json("changes", "exp")
        assert (changes["threads"]["changed"], changes["items"]["changed"]) == (["t"], [[list(ANN), "k"]])
        assert "  changed item facts.ann/k" in sh("promote", "exp", "--dry-run").out
        assert sh.json("promote", "exp", "--yes") == changes
        assert (said(source.checkpointer, on("t")), source.store.get(ANN, "k").value) == (script(2), {"v": 2})
        assert {each["name"]: each["bytes"] > 0 for each in sh.json("du")["forks"]} == {"exp": True, "nightly": True}
        assert "Restored 0 threads and 1 store item" in sh("restore", "nightly", "--namespace", "facts", "--yes").out
        assert sh.json("restore", "nightly", "--thread", "typo", "--yes", code=5)["skipped"].keys() == {"typo"}
        put(source.checkpointer, on("t"))
        assert "Refused 't'" in sh("promote", "exp", "--thread", "t", "--yes", code=1).out
        assert source.store.get(ANN, "k").value == {"v": 1}
    sh("snapshot", "nightly", "--drop", "--yes")
    assert sh.json("snapshot") == sh.json("snapshot", "--url", store_url) == []
