import asyncio
import traceback
from contextlib import contextmanager
from datetime import datetime

import pytest
from langgraph.types import Command

from langgraph_tigris import ConfigurationError, UnsupportedError, aio, migrate, open_graph, open_persistence
from tests.databases.conftest import PASSWORD
from tests.support import command
from tests.support.graphs import chat, counter, encrypted, nested, on, said, script, talk

pytestmark = pytest.mark.slow
VALUE = {"text": "tea", "big": 2**40, "list": [1.5, None, {"a": True}]}


@contextmanager
def database(url):
    from pymongo import MongoClient

    with MongoClient(url) as client:
        yield client.get_default_database()


def contents(url):
    with database(url) as db:
        return {name: (db[name].index_information(), list(db[name].find())) for name in db.list_collection_names()}


def fill(saver, store):
    talk(saver, on("chat"), 2)
    assert nested(saver).invoke({"text": "a"}, on("paused"))["__interrupt__"]
    for _ in range(3):
        counter(saver, 2).invoke({"log": []}, on("delta"))
    store.put(("users", "ann"), "likes", VALUE)


def goes_on(url):
    with open_persistence(url) as persistence:
        saver = persistence.checkpointer
        talk(saver, on("chat"), 1, start=2)
        assert said(saver, on("chat")) == script(3)
        assert nested(saver).invoke(Command(resume="yes"), on("paused"))["answer"] == "yes"
        assert counter(saver, 2).invoke({"log": []}, on("delta"))["log"] == [0, 1, 2, 3]
        assert persistence.store.get(("users", "ann"), "likes").value == VALUE


def test_graphs_go_on_after_reopening(mongodb, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_SWEEP_INTERVAL_MINUTES", "5")
    with open_persistence(mongodb) as persistence:
        fill(persistence.checkpointer, persistence.store)
        with pytest.raises(NotImplementedError, match="TTL"):
            persistence.store.put(("a",), "k", {}, ttl=5)
    goes_on(mongodb)
    assert [len(indexes) for indexes, _ in contents(mongodb).values()] == [2, 2, 2]


def test_open_graph_pauses_in_sync_code_and_resumes_in_async_code(mongodb):
    with open_graph(nested(None), mongodb) as graph:
        graph.invoke({"text": "a"}, on("1"))

    async def resume():
        async with aio.open_graph(nested(None), mongodb) as graph:
            await graph.store.aput(("a",), "k", VALUE)
            return await graph.ainvoke(Command(resume="yes"), on("1")), await graph.store.asearch(("a",))

    state, (item,) = asyncio.run(resume())
    assert (state["answer"], item.value) == ("yes", VALUE)


@pytest.mark.parametrize("target", ["{}/bucket", "sqlite:///{}/state.db"])
def test_what_langgraphs_own_classes_wrote_moves_out_and_back(mongodb, tmp_path, target):
    from langgraph.checkpoint.mongodb import MongoDBSaver
    from langgraph.store.mongodb import MongoDBStore

    with database(mongodb) as db:
        fill(MongoDBSaver(db.client, db.name), MongoDBStore(db["persistent-store"]))
    target, back = target.format(tmp_path), mongodb.replace("/test_", "/back_")
    report = migrate(mongodb, target)
    assert (report.threads, report.items) == (3, 1)
    assert migrate(mongodb, target).copied == 0
    assert migrate(target, back).checkpoints == report.checkpoints
    assert migrate(target, back).copied == 0
    goes_on(target)
    goes_on(back)


def test_a_buckets_threads_move_in(mongodb, memory):
    with open_persistence(memory.url) as persistence:
        fill(persistence.checkpointer, persistence.store)
        persistence.store.put(("a",), "brief", {}, ttl=5)
    with pytest.raises(UnsupportedError, match="has no TTL"):
        migrate(memory.url, mongodb)
    goes_on(mongodb)


def test_branches_that_share_version_numbers_stay_apart(mongodb, memory):
    with open_persistence(mongodb) as persistence:
        graph = chat(persistence.checkpointer)
        talk(persistence.checkpointer, on("1"), 1)
        root = graph.get_state(on("1")).config
        tips = [graph.update_state(root, {"messages": [("user", word)]}) for word in ("left", "right")]
    migrate(mongodb, memory.url)
    assert [said(memory.saver(), tip)[-1] for tip in tips] == ["left", "right"]


@pytest.mark.parametrize("user", ["root", "reader"])
def test_a_source_is_only_read(mongodb, memory, user):
    with open_persistence(mongodb, setup=False) as persistence:
        assert contents(mongodb) == {}
        fill(persistence.checkpointer, persistence.store)
        # As in earlier releases. The store's constructor would add the field again.
        persistence.store.collection.update_many({}, {"$unset": {"namespace_str": True}})
    before = contents(mongodb)
    report = migrate(mongodb.replace("root", user), memory.url)
    assert (report.threads, report.items) == (3, 1)
    assert contents(mongodb) == before


def test_a_mistyped_database_is_refused_and_not_created(mongodb, memory):
    with pytest.raises(ConfigurationError, match="none of LangGraph's collections"):
        migrate(mongodb, memory.url)
    assert contents(mongodb) == {}


@pytest.mark.parametrize(
    ("collection", "thread_id", "says"), [("checkpoints_aio", "2", "checkpoints_aio"), ("checkpoints", 2, "not text")]
)
def test_threads_that_would_not_be_read_are_refused(mongodb, memory, collection, thread_id, says):
    with open_persistence(mongodb) as old:
        talk(old.checkpointer, on("1"), 1)
        old.checkpointer.db[collection].insert_one({"thread_id": thread_id})
    with pytest.raises(ConfigurationError, match=says):
        migrate(mongodb, memory.url)
    with open_persistence(memory.url, fallback=mongodb) as new, pytest.raises(ConfigurationError, match=says):
        talk(new.checkpointer, on("2"), 1)
    assert memory.keys("moved/") == []


def test_what_it_deleted_is_deleted(mongodb, memory):
    source = mongodb.replace("root", "reader")
    with open_persistence(mongodb) as old:
        for name in ("kept", "gone"):
            talk(old.checkpointer, on(name), 1)
            old.store.put(("n",), name, {})
        migrate(source, memory.url)
        old.checkpointer.delete_thread("gone")
        old.store.delete(("n",), "gone")
    report = migrate(source, memory.url, delete=True)
    assert (report.deleted, report.deleted_items, report.threads, report.items) == (["gone"], ["n/gone"], 1, 1)


def test_items_keep_their_dates_and_ttl_past_a_damaged_one(mongodb, memory):
    from langgraph.store.base import PutOp
    from langgraph.store.mongodb import MongoDBStore

    from langgraph_tigris import DamagedObjectError, UnsupportedError
    from langgraph_tigris._migrate.items import read

    value = {"on": datetime(2024, 5, 6)}
    with database(mongodb) as db:
        store = MongoDBStore(db["persistent-store"], {"default_ttl": 3600, "refresh_on_read": False})
        store.batch([PutOp(("a",), str(number), value) for number in range(250)])
        store.collection.insert_one({"_id": "junk", "embedding": [1.0]})
    with pytest.raises(UnsupportedError, match="vectors"):
        migrate(mongodb, memory.url)
    with pytest.raises(DamagedObjectError, match="junk"):
        migrate(mongodb, memory.url, index={})
    with open_persistence(memory.url) as persistence:
        assert [(each.item.value, each.ttl_seconds) for each in read(persistence.store)] == [(value, 3600)] * 250


def test_threads_are_encrypted_beside_a_store_in_a_bucket(mongodb, memory):
    with open_persistence(mongodb, store_url=memory.url, serde=encrypted()) as persistence:
        chat(persistence.checkpointer).invoke({"messages": [("user", "xylophone")]}, on("1"))
        assert said(persistence.checkpointer, on("1"))[0] == "xylophone"
    assert "xylophone" not in str(contents(mongodb))


def test_erase_reaches_the_store(mongodb, memory):
    with open_persistence(memory.url, store_url=mongodb) as persistence:
        for namespace in [("users", "ann"), ("users", "ann", "notes"), ("users", "anna")]:
            persistence.store.put(namespace, "k", VALUE)
        assert persistence.erase("ann").unreached
        assert persistence.erase("ann", [("users", "ann")], dry_run=True).items == 2
        assert persistence.erase("ann", [("users", "ann")]).items == 2
        assert persistence.store.list_namespaces() == [("users", "anna")]


def test_a_wrong_password_is_named_and_not_shown(mongodb, tmp_path):
    url = mongodb.replace(PASSWORD, f"{PASSWORD}x")
    with pytest.raises(ConfigurationError, match="refused the user") as caught, open_persistence(url):
        pass
    result = command.spawn("migrate", url, tmp_path)
    assert result.returncode == 3
    assert PASSWORD not in "".join([*traceback.format_exception(caught.value), result.stdout, result.stderr])
