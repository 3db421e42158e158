import sys
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_tigris import (
    ConfigurationError,
    ConflictError,
    DamagedObjectError,
    InvalidArgumentError,
    UnavailableError,
    UnsupportedError,
    migrate,
    open_persistence,
)
from langgraph_tigris._migrate.readers.threads import Threads
from tests.support.backends import set_clock
from tests.support.graphs import (
    chat,
    counter,
    delta_state,
    dump,
    encrypted,
    nested,
    on,
    put,
    said,
    script,
    talk,
    values,
)
from tests.support.models import Words
from tests.support.planting import plant_legacy


def parallel(saver):
    """Eight nodes write one DeltaChannel in one step, and one of them pauses first."""
    builder = StateGraph(delta_state(3))
    for name in "abcdefgh":
        builder.add_node(name, lambda _, name=name: {"log": [interrupt("?") if name == "d" else name]})
        builder.add_edge(START, name)
    return builder.compile(saver)


GRAPHS = {"paused": nested, "delta": lambda saver: counter(saver, 4), "parallel": parallel, "chat": chat}


def fill(saver):
    nested(saver).invoke({"text": "trip"}, on("paused", user_id="ann"))
    for _ in range(6):
        counter(saver, 4).invoke({"log": []}, on("delta"))
    parallel(saver).invoke({"log": []}, on("parallel"))
    talk(saver, on("chat"), 3)


def histories(saver):
    """What an application sees."""
    return {
        thread_id: [
            (state.config, state.parent_config, state.values, state.next, state.interrupts, state.created_at)
            for state in graph(saver).get_state_history(on(thread_id))
        ]
        for thread_id, graph in GRAPHS.items()
    }


def resume(saver, turn):
    assert nested(saver).invoke(Command(resume=turn), on("paused"))["answer"] == turn
    nested(saver).invoke({"text": "again"}, on("paused"))
    assert parallel(saver).invoke(Command(resume="d"), on("parallel"))["log"] == [*"abcdefgh"] * turn
    assert parallel(saver).get_state(on("parallel")).values["log"] == [*"abcdefgh"] * turn
    parallel(saver).invoke({"log": []}, on("parallel"))
    assert counter(saver, 4).invoke({"log": []}, on("delta"))["log"] == list(range(6 + turn))


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_from_a_database_to_minio_and_back(make_database, minio, kind):
    places = [make_database(kind), minio.url, make_database(kind)]
    with open_persistence(places[0]) as first:
        fill(first.checkpointer)
        first.store.put(("users", "ann"), "home", {"city": "Leeds"})
        first.store.put(("users", "ann", "brief"), "note", {"n": 1.5}, ttl=60)
    for turn, (source, target) in enumerate(pairwise(places), 1):
        report = migrate(source, target, **minio.options)
        assert (report.threads, report.items, report.copied) == (4, 2, report.checkpoints + 2)
        assert migrate(source, target, **minio.options).copied == 0
        with open_persistence(source, **minio.options) as old, open_persistence(target, **minio.options) as new:
            assert histories(new.checkpointer) == histories(old.checkpointer)
            assert new.store.get(("users", "ann"), "home").value == {"city": "Leeds"}
            resume(new.checkpointer, turn)
    assert [thread.thread_id for thread in minio.saver().threads(user_id="ann")] == ["paused"]
    assert len(set_clock(minio.store(), lambda: time.time() + 7200).search(())) == 1


@pytest.mark.slow
def test_bucket_to_folder_and_back_is_the_backup(make_backend):
    bucket, folder, restored = (make_backend(kind) for kind in ("minio", "folder", "minio"))
    model, serde = Words(), encrypted()
    saver, store = bucket.saver(serde=serde), bucket.store(model.index, serde=serde)
    fill(saver)
    nested(saver).invoke(Command(resume="no"), on("paused"))
    nested(saver).invoke({"text": "again"}, on("paused"))
    saver.prune(GRAPHS, grace_seconds=0)
    for word in ("red", "green", "blue", "red"):
        store.put(("n",), word, {"text": word, "at": datetime.now(UTC)}, index=["text"])
    before = bucket.objects()
    migrate(bucket.url, folder.url, serde=serde, **bucket.options)
    migrate(folder.url, restored.url, serde=serde, **bucket.options)
    assert bucket.objects() == before

    copy = restored.saver(serde=serde)
    assert all(dump(copy, thread_id) == dump(saver, thread_id) for thread_id in GRAPHS)
    for query in (None, "green"):
        found = [
            [item.dict() for item in each.search(("n",), query=query)]
            for each in (store, copy.store(index=model.index))
        ]
        assert found[0] == found[1]
    assert len(model.embedded) == 4
    resume(copy, 1)
    assert copy.erase("ann").threads == ["paused"]


def test_between_any_two_saver_objects(memory):
    class Plain(InMemorySaver):
        """Stands for a saver whose task paths we cannot see."""

    source, target = InMemorySaver(), Plain(serde=JsonPlusSerializer(pickle_fallback=True))
    fill(source)
    migrate(source, memory.saver())
    migrate(memory.saver(), target)
    assert histories(target) == histories(source)
    resume(target, 1)


def test_the_order_of_writes_survives_a_saver_that_hides_its_paths(memory, monkeypatch):
    monkeypatch.setattr(Threads, "_task_paths", lambda *_: {})
    source = InMemorySaver()
    fill(source)
    migrate(source, memory.saver())
    assert memory.saver().get_tuple(on("parallel")).pending_writes == source.get_tuple(on("parallel")).pending_writes


def test_no_stored_type_is_imported_or_degraded(make_backend, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(
        "import dataclasses\nThing = dataclasses.make_dataclass('Thing', ['n'])\nThing.__module__ = __name__"
    )
    monkeypatch.syspath_prepend(tmp_path)
    source, target = make_backend("memory"), make_backend("memory")
    put(source.saver(), on("t"), {"x": __import__("planted").Thing(1)})
    del sys.modules["planted"]
    migrate(source.saver(serde=JsonPlusSerializer(allowed_msgpack_modules=None)), target.saver())
    assert "planted" not in sys.modules
    assert values(target.saver(), on("t"))["x"] == sys.modules.pop("planted").Thing(1)


def test_it_finishes_when_run_again_after_an_interruption(make_backend, monkeypatch):
    source = make_backend("memory")
    fill(source.saver())
    for fail_at in (1, 9, 30, 55):
        target, puts = make_backend("memory"), iter(range(1000))
        write = target.connection.driver.bucket.write

        def failing(*args, write=write, puts=puts, fail_at=fail_at):
            if next(puts) >= fail_at:
                raise UnavailableError("cut")
            return write(*args)

        with monkeypatch.context() as patch:
            patch.setattr(target.connection.driver.bucket, "write", failing)
            with pytest.raises(UnavailableError):
                migrate(source.url, target.url)
        migrate(source.url, target.url)
        assert histories(target.saver()) == histories(source.saver())


def test_it_carries_on_what_the_source_has_added_and_spares_a_newer_target(make_backend):
    source, target = make_backend("memory"), make_backend("memory")
    fill(source.saver())
    migrate(source.url, target.url)
    resume(source.saver(), 1)
    migrate(source.url, target.url)
    assert histories(target.saver()) == histories(source.saver())
    talk(source.saver(), on("chat"), 1, start=3)
    talk(target.saver(), on("chat"), 2, start=3)
    with pytest.raises(ConflictError, match="newer turns in the target"):
        migrate(source.url, target.url)
    assert said(target.saver(), on("chat")) == script(5)


def test_verification_catches_a_target_that_loses_writes(memory):
    class Lossy(InMemorySaver):
        def put_writes(self, *_):
            pass

    fill(memory.saver())
    with pytest.raises(ConflictError, match="reads differently"):
        migrate(memory.saver(), Lossy())


def test_one_damaged_thread_does_not_hold_back_the_rest(make_backend):
    source, target = make_backend("memory"), make_backend("memory")
    fill(source.saver())
    source.write(source.keys("threads/chat/")[-1], b"nonsense")
    with pytest.raises(DamagedObjectError, match=r"1 thread.*'chat'"):
        migrate(source.url, target.url)
    assert [thread.thread_id for thread in target.saver().threads()] == ["delta", "parallel", "paused"]


@pytest.mark.slow
def test_bad_ends(memory, make_database, tmp_path):
    with pytest.raises(InvalidArgumentError, match="same place"):
        migrate(memory.url, memory.url + "/")
    for typo in (tmp_path / "typo", f"sqlite:///{tmp_path}/typo"):
        with pytest.raises(ConfigurationError, match="does not exist"):
            migrate(typo, memory.url)
    assert list(tmp_path.iterdir()) == []
    memory.store().put(("n",), "k", {"secret": datetime(2026, 1, 1)})
    with pytest.raises(UnsupportedError, match="JSON columns"):
        migrate(memory.url, make_database("postgres"))


def test_a_sqlite_source_is_not_changed(memory, tmp_path):
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(path := tmp_path / "only-threads.db")) as saver:
        fill(saver)
    before = path.read_bytes()
    assert migrate(f"sqlite:///{path}", memory.url).threads == 4
    assert path.read_bytes() == before


def test_a_bucket_that_the_published_tigris_saver_wrote(minio):
    plant_legacy(minio)
    saver, before = minio.saver(), minio.objects()
    with pytest.raises(ConfigurationError, match="langgraph-tigris migrate URL URL"):
        saver.setup()
    assert migrate(minio.url, minio.url, **minio.options).threads == 3
    assert minio.objects("checkpoints/") == before
    # Not script(1): its words differ between versions of Python.
    question, answer = said(saver, on("Chat 1/é"))
    assert (question, len(answer.split())) == ("hello", 250)
    assert any(answer.encode() in minio.read(key) for key in minio.keys("checkpoints/"))
    assert nested(saver).invoke(Command(resume="yes"), on("paused"))["answer"] == "yes"
    assert counter(saver, 2).invoke({"log": []}, on("delta"))["log"] == [0, 1, 2, 3]
    report = saver.erase("ann")
    assert report.threads == ["Chat 1/é"]
    assert "langgraph-checkpoint-tigris" in report.unreached[0]


def test_an_interrupted_conversion_does_not_lift_the_refusal(minio):
    plant_legacy(minio)
    saver = minio.saver()
    migrate(saver, saver, thread_ids=["paused"])
    for each in (saver, minio.saver()):
        with pytest.raises(ConfigurationError, match="langgraph-tigris migrate URL URL"):
            counter(each, 2).invoke({"log": []}, on("delta"))
    migrate(minio.url, minio.url, **minio.options)
    assert counter(saver, 2).invoke({"log": []}, on("delta"))["log"] == [0, 1, 2, 3]
