"""A source that hides some of what it holds is refused, by `migrate` and by a fallback alike."""

import asyncio
import uuid

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore

from langgraph_tigris import (
    ConfigurationError,
    DamagedObjectError,
    EncryptionError,
    UnsupportedError,
    aio,
    migrate,
    open_persistence,
)
from langgraph_tigris._databases import databases
from tests.migrate.test_databases import as_reader, run
from tests.support.graphs import encrypted, on, put, said, script, talk
from tests.support.models import Words
from tests.support.planting import plant_legacy

N = ("n",)
ELSEWHERE = "alter schema public rename to agents; create schema public;"


def filled(url):
    with open_persistence(url) as old:
        talk(old.checkpointer, on("é"), 1)
        old.store.put(N, "é", {"text": "red"})
    return url


def touch(saver, store, what):
    if what == "thread":
        talk(saver, on("é"), 1, start=1)
    else:
        store.put(N, "new", {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "touched", "says"),
    [
        (ELSEWHERE, ["thread", "item"], "options=-csearch_path%3Dagents"),
        ("create schema s; alter table store set schema s;", ["item"], "`store` is in the schema 's'"),
        ("create schema s; alter table checkpoints set schema s;", ["thread"], "`checkpoints` is in the schema 's'"),
        ("alter table checkpoints enable row level security;", ["thread"], "`checkpoints` has row-level"),
        ("alter table checkpoint_blobs enable row level security;", ["thread"], "`checkpoint_blobs` has row-level"),
        ("alter table checkpoint_writes enable row level security;", ["thread"], "`checkpoint_writes` has row-level"),
        ("alter table store enable row level security;", ["item"], "`store` has row-level"),
        ("drop table checkpoints, store;", ["thread", "item"], "none of LangGraph's tables"),
    ],
)
def test_every_way_in_is_refused_before_anything_is_written(make_database, memory, change, touched, says):
    run(url := filled(make_database("postgres")), change)
    url = as_reader(url)
    with pytest.raises(ConfigurationError, match=says):
        migrate(url, memory.url)
    with (
        open_persistence(memory.url, fallback=url) as new,
        PostgresSaver.from_conn_string(url) as saver,
        PostgresStore.from_conn_string(url) as store,
    ):
        for ends in ((new.checkpointer, new.store), (memory.saver(fallback=saver), memory.store(fallback=store))):
            # Twice, since a check that failed must not count as done.
            for what in touched * 2:
                with pytest.raises(ConfigurationError, match=says):
                    touch(*ends, what)
    assert [key for area in ("moved/", "threads/", "items/") for key in memory.keys(area)] == []


@pytest.mark.slow
def test_async_objects_beside_the_empty_tables_of_a_stray_setup(make_database, memory):
    run(url := filled(make_database("postgres")), ELSEWHERE)

    async def use(url):
        async with AsyncPostgresSaver.from_conn_string(url) as old, AsyncPostgresStore.from_conn_string(url) as items:
            await old.setup()
            await items.setup()
            saver = aio.AsyncTigrisSaver(memory.url, fallback=old)
            calls = saver.aget_tuple(on("é")), saver.store(fallback=items).aget(N, "é")
            return await asyncio.gather(*calls, return_exceptions=True)

    assert ["search_path%3Dagents" in str(error) for error in asyncio.run(use(url))] == [True, True]
    saved, item = asyncio.run(use(f"{url}?options=-csearch_path%3Dagents"))
    assert (len(saved.checkpoint["channel_values"]["messages"]), item.value) == (2, {"text": "red"})


@pytest.mark.slow
def test_another_application_s_schema_is_no_obstacle(make_database, memory):
    run(url := filled(make_database("postgres")), ELSEWHERE)
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        talk(saver, on("ours"), 1)
    assert migrate(url, memory.url).threads == 1


def test_a_fallback_with_nothing_that_it_could_read(make_database, memory, make_backend):
    run(other := make_database("sqlite"), "create table other (id int)")
    for url, says in ((other, "none of LangGraph's tables"), (make_backend("memory").url + "/typo", "URL and prefix")):
        with open_persistence(memory.url, fallback=url) as new:
            for what in ("thread", "item"):
                with pytest.raises(ConfigurationError, match=says):
                    touch(new.checkpointer, new.store, what)
    assert memory.keys("moved/") == []


def test_a_fallback_is_not_decrypted_unless_that_is_asked_for(memory, make_backend):
    old = make_backend("memory").saver(serde=encrypted())
    talk(old, on("é"), 1)
    old.store().put(N, "é", {"text": "red"})
    for what in ("thread", "item"):
        with pytest.raises(EncryptionError, match=r"plain text.*allow_unencrypted"):
            touch(memory.saver(fallback=old), memory.store(fallback=old.store()), what)
    assert [key for area in ("moved/", "threads/", "items/") for key in memory.keys(area)] == []
    saver = memory.saver(fallback=old, allow_unencrypted=True)
    assert said(saver, on("é")) == script(1)
    assert saver.store(fallback=old.store()).get(N, "é").value == {"text": "red"}


def test_a_fallback_that_the_published_tigris_saver_wrote(minio, memory):
    plant_legacy(minio)
    with pytest.raises(ConfigurationError, match="only migrate reads"):
        memory.saver(fallback=minio.saver()).get_tuple(on("paused"))


@pytest.mark.slow
def test_a_sql_ascii_database(postgres_server, memory, make_backend):
    name = f"test_{uuid.uuid4().hex[:12]}"
    run(f"{postgres_server}/postgres", f"create database {name} encoding 'SQL_ASCII' locale 'C' template template0")
    url = filled(f"{postgres_server}/{name}")
    migrate(f"{url}?connect_timeout=10", memory.url)
    with open_persistence(make_backend("memory").url, fallback=url) as new:
        for saver, store in ((memory.saver(), memory.store()), (new.checkpointer, new.store)):
            assert (said(saver, on("é")), store.get(N, "é").value) == (script(1), {"text": "red"})
    with PostgresSaver.from_conn_string(url) as saver, PostgresStore.from_conn_string(url) as store:
        for call in (
            lambda: migrate(saver, memory.url),
            lambda: migrate(memory.url, saver, thread_ids=["é"]),
            lambda: memory.saver(fallback=saver).get_tuple(on("é")),
            lambda: memory.store(fallback=store).get(N, "é"),
        ):
            with pytest.raises(ConfigurationError, match=r"SQL_ASCII.*client_encoding=utf8"):
                call()
    run(url, r"update store set key = E'\xe9'")
    with pytest.raises(DamagedObjectError, match='invalid byte sequence for encoding "UTF8"'):
        migrate(url, memory.url)
    with open_persistence(f"{url}?client_encoding=latin1") as old:
        assert [item.key for item in old.store.search(N)] == ["é"]


@pytest.mark.slow
def test_a_refusal_comes_with_the_database_s_reason_and_no_secret(make_database, memory):
    with open_persistence(url := make_database("postgres")):
        run(url, "alter table store add constraint no_items check (false)")
    memory.store().put(N, "k", {"text": "xylophone"})
    with pytest.raises(UnsupportedError, match='violates check constraint "no_items"') as raised:
        migrate(memory.url, url)
    assert "xylophone" not in str(raised.value)
    with psycopg.connect(url) as connection, pytest.raises(psycopg.DataError) as refused:
        connection.execute("select 'xylophone'::uuid")
    assert databases.reason(url, refused.value) == 'PostgreSQL says: invalid input syntax for type uuid: "***".'
    reader = as_reader(url).replace("@", ":hunter2@")
    run(url, f"alter role {reader.split('//')[1].split(':')[0]} connection limit 0")
    with pytest.raises(ConfigurationError, match="too many connections") as raised:
        migrate(reader, memory.url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_database_s_vectors_come_along_when_no_index_could_compute_them(make_database, make_backend, kind):
    model, url = Words(), make_database(kind)
    with open_persistence(url, index=model.index if kind == "sqlite" else None) as old:
        put(old.checkpointer, on("t"), {"x": 1})
        for word in ("red", "green"):
            old.store.put(N, word, {"text": word})
    if kind == "postgres":
        # The test server has no pgvector, whose type prints as this text does.
        run(url, "create table store_vectors (prefix text, key text, field_name text, embedding text)")
        for word in ("red", "green"):
            vector = [float(number) for number in model.embed_query(word)]
            run(url, f"insert into store_vectors values ('n', '{word}', '$', '{vector}')")
    migrated, moved = make_backend("memory"), make_backend("memory")
    migrate(url, migrated.url)
    with open_persistence(moved.url, fallback=url) as new:
        new.store.get(N, "red")
    for backend in (migrated, moved):
        for word in ("red", "green"):
            best, other = backend.store(model.index).search(N, query=word)
            assert (best.key, best.score > other.score) == (word, True)
