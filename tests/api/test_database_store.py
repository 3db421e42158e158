"""Threads in a bucket, and the store in PostgreSQL or SQLite."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.store.base import PutOp
from langgraph.store.sqlite.base import VECTOR_MIGRATIONS

from langgraph_tigris import InvalidArgumentError, UnsupportedError, aio, open_persistence
from tests.support.graphs import on, put
from tests.support.shell import Shell

HERS = [("facts", "a_n"), ("facts", "a_n", "old")]
OTHERS = [("facts",), ("facts", "A_N"), ("facts", "a_n-x"), ("facts", "a_n/"), ("facts", "a_na"), ("facts", "ann")]


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, make_database):
    return make_database(request.param)


def left(memory, url):
    with open_persistence(memory.url, store_url=url) as persistence:
        return sorted(item.namespace for item in persistence.store.search((), limit=99))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_erase_reaches_whole_labels_and_expired_rows(memory, url, asynchronous):
    options = {"store_url": url, "store_ttl": {"omit_expired": True}}

    async def aerase(*args, **keywords):
        async with aio.open_persistence(memory.url, **options) as persistence:
            return await persistence.erase("a_n", *args, **keywords)

    with open_persistence(memory.url, **options) as persistence:

        def erase(*args, **keywords):
            if asynchronous:
                return asyncio.run(aerase(*args, **keywords))
            return persistence.erase("a_n", *args, **keywords)

        put(persistence.checkpointer, on("t", user_id="a_n"))
        persistence.store.batch([PutOp(namespace, "k", {}) for namespace in HERS + OTHERS])
        persistence.store.put(HERS[0], "expired", {}, ttl=0.0001)
        time.sleep(0.01)
        with pytest.raises(InvalidArgumentError, match="dot"):
            erase([("facts.ann",)])
        with pytest.raises(UnsupportedError, match="Store cannot fork"):
            persistence.fork("trial")
        assert erase(dry_run=True).unreached == ["The store, since no namespaces were named."]
        for dry_run in (True, False):
            report = erase(HERS, dry_run=dry_run)
            assert (report.threads, report.items, report.unreached) == (["t"], 3, [])
    assert (left(memory, url), [key for key in memory.remains() if key.startswith("threads/")]) == (sorted(OTHERS), [])


def test_erase_leaves_no_vector_or_text_in_sqlite(memory, make_database):
    url = make_database("sqlite")
    with open_persistence(memory.url, store_url=url) as persistence:
        # By hand, since not every Python can load SQLite's vector extension.
        persistence.store.conn.executescript(VECTOR_MIGRATIONS[0])
        for user, key in (("ann", "kept"), ("ann", "deleted"), ("bob", "kept")):
            persistence.store.put((user,), key, {"text": f"secret of {user}"})
            persistence.store.conn.execute(
                "insert into store_vectors (prefix, key, field_name) values (?, ?, '$')", (user, key)
            )
        persistence.store.delete(("ann",), "deleted")
    with open_persistence(memory.url, store_url=url) as persistence:
        assert persistence.erase("ann", [("ann",)]).items == 1
    path = Path(url.removeprefix("sqlite:///"))
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("select prefix from store_vectors").fetchall() == [("bob",)]
    assert b"secret of ann" not in path.read_bytes()


def test_the_command_erases_there_too(memory, url, monkeypatch, capsys):
    with open_persistence(memory.url, store_url=url) as persistence:
        persistence.store.batch([PutOp((user,), "k", {}) for user in ("ann", "bob")])
    sh = Shell(memory, monkeypatch, capsys)
    monkeypatch.setenv("LANGGRAPH_TIGRIS_STORE_URL", url)
    assert sh.json("erase", "ann", "--namespace", "ann", "--yes")["items"] == 1
    assert left(memory, url) == [("bob",)]
    assert "no $and or $or" in sh("store", "search", "--filter", '{"$or": [{"n": 1}]}', code=1).err


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_sweep_interval_starts_the_databases_sweeper(memory, url, asynchronous):
    options = {"store_url": url, "store_ttl": {"sweep_interval_minutes": 0.001}}
    with open_persistence(memory.url, store_url=url) as persistence:
        persistence.store.put(("n",), "k", {}, ttl=0.0001)

    def wait():
        while left(memory, url):
            time.sleep(0.05)

    async def main():
        async with aio.open_persistence(memory.url, **options):
            await asyncio.to_thread(wait)

    if asynchronous:
        asyncio.run(main())
    else:
        with open_persistence(memory.url, **options):
            wait()
    assert left(memory, url) == []
