"""Databases as old releases left them, and as operators set them up."""

import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Send

from langgraph_tigris import ConfigurationError, InvalidArgumentError, UnsupportedError, migrate, open_persistence
from tests.fixtures.make_databases import trip
from tests.support.graphs import on, put, values

DUMPS = Path(__file__).parents[1] / "fixtures" / "databases"
RELEASES = [("sqlite", f"sqlite-{release}") for release in ("0.2.14", "0.2.60", "0.6.11")]
RELEASES += [("postgres", path.stem) for path in sorted(DUMPS.iterdir()) if "sqlite" not in path.name]


def run(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(script)


@pytest.fixture
def restore(make_database):
    def restore(name, then=""):
        url = make_database("sqlite" if "sqlite" in name else "postgres")
        run(url, (DUMPS / f"{name}.sql").read_text() + then)
        return url

    return restore


def as_reader(url, tables="all tables in schema public"):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    run(url, f"create role {role} login; grant select on {tables} to {role}")
    return url.replace("postgres@", f"{role}@")


def threads(backend):
    return [thread.thread_id for thread in backend.saver().threads()]


@pytest.mark.parametrize(("kind", "name"), RELEASES)
def test_a_run_that_an_old_release_paused_goes_on(restore, memory, kind, name):
    url = restore(name)
    url = as_reader(url) if kind == "postgres" else url
    report = migrate(url, memory.url)
    has_store = name in ("postgres-0.2.60", "postgres-0.6.11", "sqlite-0.6.11")
    assert (report.threads, report.checkpoints, report.items) == (1, 1 if "shallow" in name else 3, has_store)
    assert migrate(url, memory.url).copied == 0
    saver = memory.saver()
    state = trip(saver, Send).invoke(None, on("trip"))
    assert [message.content for message in state["messages"]] == ["Plan a trip", "Two stops"]
    assert state["stops"] == ["Leeds", "York"]
    assert [item.value for item in memory.store().search(("users",))] == [{"city": "Leeds"}] * has_store


def test_tables_from_before_langgraph_0_2_are_refused_with_the_cause(restore, memory):
    with pytest.raises(UnsupportedError, match=r"In the source.*thread_ts.*before LangGraph 0\.2"):
        migrate(restore("sqlite-0.1.19"), memory.url)


def test_an_old_file_is_not_altered_through_its_saver_object(restore, memory):
    path = Path(restore("sqlite-0.2.60").removeprefix("sqlite:///"))
    before = path.read_bytes()
    with SqliteSaver.from_conn_string(str(path)) as saver:
        assert migrate(saver, memory.url).threads == 1
    assert path.read_bytes() == before


def test_what_is_still_in_the_write_ahead_log_moves(make_database, memory):
    with open_persistence(url := make_database("sqlite")) as running:
        put(running.checkpointer, on("t"), {"x": 1})
        assert Path(url.removeprefix("sqlite:///") + "-wal").stat().st_size
        migrate(url, memory.url)
    assert values(memory.saver(), on("t")) == {"x": 1}


def test_a_pickled_checkpoint_needs_its_serializer(make_database, memory):
    serde = JsonPlusSerializer(pickle_fallback=True)
    with open_persistence(url := make_database("sqlite"), serde=serde) as source:
        put(source.checkpointer, on("pickled"), {"x": range(3)})
        put(source.checkpointer, on("plain"), {"x": 1})
    with pytest.raises(UnsupportedError, match=r"'pickled'.*your own serializer"):
        migrate(url, memory.url)
    assert threads(memory) == ["plain"]
    migrate(url, memory.url, serde=serde)
    assert values(memory.saver(serde=serde), on("pickled")) == {"x": range(3)}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_odd_ids_move_and_an_overlong_one_is_named(make_database, memory, kind):
    ids = ["", " ", "007", "A", "a", "%s?", "é/\n", str(uuid.uuid4())]
    with open_persistence(url := make_database(kind)) as source:
        for thread_id in ["0" * 400, *ids]:
            put(source.checkpointer, on(thread_id), {"x": [thread_id]})
    with pytest.raises(InvalidArgumentError, match=r"1 thread.*In the target"):
        migrate(url, memory.url)
    assert {each: values(memory.saver(), on(each))["x"][0] for each in threads(memory)} == {each: each for each in ids}


@pytest.mark.slow
def test_uuid_columns_and_another_collation(restore, memory, monkeypatch):
    monkeypatch.setattr("langgraph_tigris._migrate.readers.sql._PAGE", 1)
    thread_id = str(uuid.uuid4())
    changes = [
        f"alter table {table} alter thread_id type uuid using '{thread_id}';"
        for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
    ]
    changes += [
        f"alter table {table} alter {column} type uuid using {column}::uuid;"
        for table, column in [("checkpoints", "checkpoint_id"), ("checkpoints", "parent_checkpoint_id")]
        + [("checkpoint_writes", column) for column in ("checkpoint_id", "task_id")]
    ]
    changes += [
        'alter table store alter key type text collate "und-x-icu";',
        "insert into store select 'n', key, '{}' from unnest(array['a', 'B', 'b', '_', 'É']) key;",
    ]
    report = migrate(restore("postgres-0.6.11", "".join(changes)), memory.url)
    assert (threads(memory), report.items) == ([thread_id], 6)
    assert trip(memory.saver(), Send).invoke(None, on(thread_id))["stops"] == ["Leeds", "York"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_odd_rows_of_a_store_that_has_no_threads_beside_it(restore, sh, kind):
    never = "'infinity'" if kind == "postgres" else "null"
    rows = f"""
        drop table checkpoints;
        insert into store (prefix, key, value, created_at, updated_at, expires_at) values
            ('n', '', '{{"a": 1}}', null, null, {never}), ('n', 'expired', '{{}}', null, null, '2020-01-01'),
            ('n', 'list', '["secret"]', null, null, null), ('n..m', 'k', '{{}}', null, null, null);"""
    done = sh("migrate", restore(f"{kind}-0.6.11", rows), sh.backend.url, code=5)
    assert "2 items" in done.out
    assert "Skipped item 'n/list'. In the source: Its row's value is not a JSON object" in done.out
    assert "Skipped item 'n..m/k'. Namespace labels cannot be empty" in done.out
    assert "secret" not in done.out + done.err
    assert sh.backend.store().get(("n",), "").updated_at == datetime.fromtimestamp(0, UTC)


def test_an_application_s_own_table_named_store_is_passed_over(restore, memory):
    assert migrate(restore("sqlite-0.2.60", "create table store (id, address);"), memory.url).threads == 1


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_empty_tables_are_migrated_and_missing_ones_are_an_error(make_database, sh, kind):
    run(url := make_database(kind), "create table other (id int)")
    assert "none of LangGraph's tables" in sh("migrate", url, sh.backend.url, code=3).err
    with open_persistence(url):
        pass
    assert "nothing was migrated" in sh("migrate", url, sh.backend.url).err


@pytest.mark.slow
def test_tables_in_another_schema(restore, sh):
    url = restore("postgres-0.6.11", "alter schema public rename to agents; create schema public;")
    for _ in ("with no tables in public", "with empty ones"):
        error = sh("migrate", url, sh.backend.url, code=3).err
        assert "'agents'" in error
        assert "options=-csearch_path%3Dagents" in error
        with open_persistence(url):
            pass
    assert sh.json("migrate", f"{url}?options=-csearch_path%3Dagents", sh.backend.url)["threads"] == 1


@pytest.mark.slow
def test_an_error_names_the_side_and_the_cause(restore, make_database, memory, tmp_path):
    url, text = restore("postgres-0.6.11"), tmp_path / "notes.db"
    text.write_text("Not a database at all. " * 10)
    put(memory.saver(), on("t"), {"x": 1})
    for source, target, message in [
        (as_reader(url, "checkpoints"), make_database("sqlite"), "source: The database postgresql.*permission denied"),
        (f"sqlite:///{text}", url, "source: The database sqlite.*not a database"),
        (url + "typo", memory.url, "source.*database \\*+ does not exist"),
        (memory.url, url.replace("postgres@", "nobody:secret@"), "target.*role \\*+ does not exist"),
        (memory.url, as_reader(url), "target.*permission denied"),
    ]:
        with pytest.raises(ConfigurationError, match=f"^In the {message}") as raised:
            migrate(source, target)
        assert "secret" not in str(raised.value)
