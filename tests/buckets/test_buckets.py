"""The contract that every kind of bucket keeps, through both drivers."""

import asyncio
import heapq
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from langgraph_tigris import DamagedObjectError
from langgraph_tigris._buckets.folder import FolderBucket
from langgraph_tigris._format import limits
from langgraph_tigris._format.keys import MANIFEST, Keys, Tag, namespace, part
from langgraph_tigris._io.pager import Pager, delete_under
from langgraph_tigris._io.requests import PAGE, Body, Copy, Delete, Get, Head, List, Put
from langgraph_tigris._io.waves import delete, each, one
from langgraph_tigris.aio import AsyncTigrisSaver


@pytest.fixture(params=["sync", "async"])
def run(request, backend):
    if request.param == "sync":
        yield backend.run
        return
    saver = backend.open(AsyncTigrisSaver)
    with asyncio.Runner() as runner:
        runner.run(saver.__aenter__())
        yield lambda op: runner.run(saver._arun(op))
        runner.run(saver.__aexit__())


def test_objects_are_written_read_copied_and_deleted(backend, run):
    a, b, empty, absent = (backend.prefix + name for name in ("x/a", "y/b", "empty", "x/absent"))
    etag, _ = run(each([Put(a, b"one"), Put(empty)]))
    assert run(each([Get(a), Get(absent), Head(a), Head(absent)])) == [Body(b"one", etag), None, True, False]
    assert run(one(Get(empty))).data == b""
    assert run(each([Copy(a, b), Copy(absent, b + "2")])) == [True, False]
    assert run(one(Put(a, b"two"))) != etag
    assert [body.data for body in run(each([Get(a), Get(b)]))] == [b"two", b"one"]
    run(delete([a, b, absent]))
    assert backend.keys() == [empty]


def test_a_conditional_put_does_not_overwrite(backend, run):
    key = backend.prefix + "claim"
    assert run(one(Put(key, b"first", if_absent=True)))
    assert run(one(Put(key, b"second", if_absent=True))) is None
    assert backend.read(key) == b"first"


def test_an_immutable_or_empty_put_leaves_what_is_there(backend, run):
    key, marker = backend.prefix + "value", backend.prefix + "marker"
    assert all(run(each([Put(key, b"first", immutable=True), Put(marker)])))
    before = backend.objects()
    assert run(each([Put(key, b"second", immutable=True), Put(key), Put(marker)])) == [None] * 3
    assert (backend.objects(), backend.read(key)) == (before, b"first")


def test_a_span_gives_the_bytes_that_there_are(backend, run):
    key, empty, data = backend.prefix + "digits", backend.prefix + "empty", b"0123456789"
    etag, _ = run(each([Put(key, data), Put(empty)]))
    spans = [(0, 1), (2, 5), (0, 10), (7, 99), (10, 12), (50, 60), (3, 3), (0, 0)]
    bodies = run(each(Get(key, span) for span in spans))
    assert [body.data for body in bodies] == [data[start:end] for start, end in spans]
    assert {body.etag for body in bodies if body.data} == {etag}
    assert run(one(Get(empty, (0, 5)))).data == b""
    assert run(one(Get(backend.prefix + "absent", (0, 5)))) is None


@pytest.mark.parametrize("backend", ["folder", "minio"], indirect=True)
def test_the_size_limit_is_on_the_span(backend, run, monkeypatch):
    backend.write(key := backend.prefix + "digits", b"0123456789")
    monkeypatch.setattr(limits, "OBJECT_BYTES", 4)
    assert run(one(Get(key, (5, 9)))).data == b"5678"
    for span in (None, (0, 5)):
        with pytest.raises(DamagedObjectError, match="larger than any of ours"):
            run(one(Get(key, span)))


def test_listings_are_in_byte_order_and_paged(backend, run):
    run(delete_under(backend.prefix + "upgraded/"))
    names = ["a!", "a-1/x", "a.b", "a/x", "a/y/z", "a0", "a_", "ab", "b c+d", "é"]
    keys = [backend.prefix + name for name in names]
    etags = run(each(Put(key, key.encode()) for key in keys))
    listed = run(Pager(backend.prefix, limit=2).rest())
    assert [(s.key, s.size, s.etag) for s in listed] == [
        (k, len(k.encode()), e) for k, e in zip(keys, etags, strict=True)
    ]
    assert [s.key for s in run(Pager(backend.prefix + "a", keys[3]).rest())] == keys[4:8]
    assert run(Pager(backend.prefix + "nothing/").rest()) == []
    page = run(one(List(backend.prefix, limit=3)))
    assert len(page.objects) <= 3
    assert page.token
    assert page.now == pytest.approx(page.objects[0].modified, abs=60)
    assert page.now == pytest.approx(time.time(), abs=900)


def test_the_longest_keys(backend, run):
    layout = Keys(backend.prefix + "p" * (limits.PREFIX_BYTES - len(backend.prefix)))
    thread_id, seq = "É" * (limits.THREAD_ID_BYTES // 2), "0" * 22
    folder = namespace(layout.thread(thread_id), "n" * 72)
    entry = layout.entry(thread_id, Tag.of("f" * 72, "v", seq))
    manifest = part(folder, "i" * limits.CHECKPOINT_ID_BYTES, MANIFEST, seq)
    run(one(Put(manifest, b"long")))
    assert run(one(Copy(manifest, entry)))
    assert (backend.keys(), run(one(Get(entry))).data) == ([entry, manifest], b"long")
    run(delete([entry, manifest]))
    assert backend.keys() == []


def test_a_large_body_is_read_and_copied_whole(backend, run):
    key, copy, data = backend.prefix + "large", backend.prefix + "copy", os.urandom(3 << 20)
    run(one(Put(key, data)))
    assert run(one(Copy(key, copy)))
    assert [body.data == data for body in run(each([Get(key), Get(copy)]))] == [True, True]
    assert [meta.size for meta in backend.objects()] == [len(data)] * 2


def test_a_put_a_read_and_a_listing_agree_on_the_etag_after_an_overwrite(backend, run):
    key = backend.prefix + "item"
    for data in (b"one", b"two"):
        etag = run(one(Put(key, data)))
        assert [meta.etag for meta in backend.objects()] == [etag] == [run(one(Get(key))).etag]


def test_a_listing_carries_on_past_keys_that_were_deleted_under_it(backend, run):
    run(delete_under(backend.prefix + "upgraded/"))
    keys = [f"{backend.prefix}{folder}/{number}" for folder in "abc" for number in range(3)]
    run(each(map(Put, keys)))
    pager = Pager(backend.prefix, limit=3)
    first = [meta.key for meta in run(pager.next())]
    run(delete(first))
    assert first + [meta.key for meta in run(pager.rest())] == keys


def test_a_full_batch_deletes_its_keys_and_no_others(backend, run):
    keys = [f"{backend.prefix}batch/{number:04}" for number in range(PAGE)]
    kept = [backend.prefix + name for name in ("batch.x", "batch/00000", "batch0/0000")]
    run(each(map(Put, [*keys[::100], keys[-1], *kept])))
    run(one(Delete(keys)))
    assert backend.keys() == kept


def _churn(root, name):
    bucket, whole = FolderBucket(root), True
    for turn in range(150):
        bucket.write("deep/er/shared", bytes([turn]) * 50_000, False)
        bucket.write(f"deep/er/{name}", b"mine", False)
        body = bucket.read("deep/er/shared")
        whole &= body is None or body.data == body.data[:1] * 50_000
        whole &= bucket.read(f"deep/er/{name}").data == b"mine"
        bucket.remove(["deep/er/shared", f"deep/er/{name}"])
    return whole


@pytest.mark.slow
def test_processes_share_a_folder_and_leave_no_empty_directory(tmp_path):
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        assert all(pool.map(_churn, [str(tmp_path)] * 3, "abc"))
    assert os.listdir(tmp_path) == []


def test_a_folder_write_is_synced_before_and_after_its_rename(tmp_path, monkeypatch):
    events = []
    for name in ("fsync", "replace"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *args, name=name, real=real: (events.append(name), real(*args)))
    FolderBucket(str(tmp_path)).write("new/key", b"data", False)
    assert events == ["fsync", "fsync", "replace", "fsync"]


@pytest.mark.parametrize(
    ("asked", "first"), [(List("", limit=2), 100), (List("", "250", 2), 251), (List("27", limit=2), 270)]
)
def test_a_folder_puts_in_order_only_the_keys_that_a_page_takes(tmp_path, monkeypatch, asked, first):
    for number in range(100, 300):
        (tmp_path / str(number)).touch()
    ordered, pop = [], heapq.heappop
    monkeypatch.setattr(heapq, "heappop", lambda keys: ordered.append(keys[0]) or pop(keys))
    page = FolderBucket(str(tmp_path)).page(asked)
    assert [meta.key for meta in page.objects] == [str(first), str(first + 1)]
    assert page.token in ordered
    assert len(ordered) < 10
