"""The bucket that a fork's record names, and forks beside records or objects that are bad."""

import pytest

from langgraph_tigris import ConfigurationError, ConflictError, DamagedObjectError, TigrisError
from langgraph_tigris._forks import tigris
from langgraph_tigris._io.requests import Copy, CreateBucket, Get
from langgraph_tigris._io.waves import one
from tests.support.graphs import on, put, values
from tests.support.shell import Shell


def bucket_of(saver):
    return saver._connection.address.name


def test_a_native_fork_made_again_is_a_new_bucket_in_its_sources_location(make_backend):
    backend = make_backend("emulator")
    saver = backend.saver()
    first = saver.fork("exp")
    saver.drop_fork("exp")
    second = saver.fork("exp")
    assert first.url != second.url == saver.open_fork("exp").url
    assert backend.s3.get_bucket_location(Bucket=bucket_of(second))["LocationConstraint"] == "iad"
    # A drop that crashed before it deleted the record.
    backend.run(tigris.drop(backend.name, bucket_of(second), "exp"))
    assert saver.fork("exp").url not in (first.url, second.url)


def test_a_native_fork_of_the_first_release_opens_and_drops(make_backend):
    backend = make_backend("emulator")
    saver = backend.saver()
    put(saver, on("t"), {"x": 1})
    records = saver._forking().records
    backend.run(records.claim(records.new("native", "exp")._replace(source=backend.name)))
    backend.run(one(CreateBucket(records.bucket_name("exp"), {tigris.SOURCE: backend.name})))
    assert values(saver.open_fork("exp"), on("t")) == {"x": 1}
    saver.drop_fork("exp")
    assert saver.forks() == []


def test_two_processes_that_make_one_native_fork_leave_one_bucket(make_backend):
    backend = make_backend("emulator")
    saver, bucket = backend.saver(), backend.connection.driver.bucket
    perform, won = bucket.perform, []

    def overtaken(request):
        if isinstance(request, CreateBucket):
            del bucket.perform
            won.append(backend.saver(max_connections=2).fork("exp"))
        return perform(request)

    bucket.perform = overtaken
    with pytest.raises(ConflictError, match="already a fork"):
        saver.fork("exp")
    made = [each["Name"] for each in backend.s3.list_buckets()["Buckets"] if f"{backend.name}-" in each["Name"]]
    assert made == [bucket_of(won[0])] == [bucket_of(saver.open_fork("exp"))]


def test_a_damaged_or_stray_record_stops_no_other_fork(memory, monkeypatch, capsys):
    saver, sh = memory.saver(), Shell(memory, monkeypatch, capsys)
    put(saver, on("t"), {"x": 1})
    for name in ("bad", "good"):
        saver.fork(name, mode="copy")
    for key in ("forks/bad", "forks/README.txt", "forked/cut", "forked/cut.0123abcd/threads/x"):
        memory.write(key, b"junk")
    with pytest.warns(UserWarning, match="'bad' is left out"):
        assert saver.forks() == ["good"]
    assert sh.json("fork", code=5) == ["good"]
    assert any("'bad'" in note for note in saver.erase("ann").unreached)
    assert list(saver.sweep(grace_seconds=0).skipped) == ["forks/bad"]
    assert (memory.keys("forked/cut"), bool(memory.keys("forked/bad."))) == (["forked/cut"], True)
    sh("fork", "bad", "--drop", "--yes")
    assert (saver.forks(), memory.keys("forked/bad.")) == (["good"], [])


def test_dropping_a_native_fork_whose_record_is_damaged_names_what_remains(make_backend):
    backend = make_backend("emulator")
    bucket = bucket_of(backend.saver().fork("exp"))
    backend.write("app/forks/exp", b"junk")
    with pytest.raises(DamagedObjectError, match=f"may remain.*{bucket[:-11]}"):
        backend.saver().drop_fork("exp")
    assert backend.saver().forks() == []


def test_a_fork_names_what_it_could_not_copy_and_holds_the_rest(memory, monkeypatch):
    saver, bucket = memory.saver(), memory.connection.driver.bucket
    for name in ("bad", "good"):
        put(saver, on(name), {"x": 1})
        saver.store().put((name,), name, {})
    saver, perform = memory.saver(cache_bytes=0), bucket.perform

    def refusing(request):
        if isinstance(request, Copy | Get) and "/bad" in getattr(request, "source", request.key):
            raise ConfigurationError("denied")
        return perform(request)

    monkeypatch.setattr(bucket, "perform", refusing)
    with pytest.raises(TigrisError, match=r"made without .*'bad': denied.*items/bad/"):
        saver.fork("exp", mode="copy")
    fork = saver.open_fork("exp")
    assert [each.thread_id for each in fork.threads()] == [each.key for each in fork.store().search(())] == ["good"]
