"""The frozen bucket of format 3, as the library reads it, and as a reader that has only docs/format.md does."""

import json
import time

import pytest
from langgraph.types import Command

from langgraph_tigris import EncryptionError
from langgraph_tigris._buckets import memory as memory_buckets
from langgraph_tigris._forks.records import ForkRecords
from tests.fixtures import frozen_files
from tests.fixtures import make_frozen_v2 as v2
from tests.fixtures import make_frozen_v3 as v3
from tests.format import reader
from tests.format.key_shapes import shape_of, shapes_after
from tests.format.test_frozen import carry_on
from tests.format.test_frozen_v2 import check_what_was_written, latest
from tests.support.graphs import encrypted, on, put, said, values
from tests.upgrade import old_buckets

OBJECTS = frozen_files.load(v3.FOLDER)
NOW, EXPECTED = map(json.loads((v3.FOLDER / "expected.json").read_text()).get, ("now", "prefixes"))


@pytest.fixture
def thawed():
    return frozen_files.thaw(OBJECTS)


def shapes(keys):
    return {shape_of(key.partition("/")[2]) for key in keys}


def test_the_library_reads_it_whole(thawed):
    assert v3.read_all(thawed, NOW) == EXPECTED


def test_the_second_reader_reads_it_whole():
    assert v3.read_all_by_the_page(OBJECTS, NOW) == EXPECTED


def test_what_is_expected_is_what_was_written():
    check_what_was_written(EXPECTED)
    for held in (EXPECTED["runs"], EXPECTED["sealed"]):
        titled, approved = held["summaries"]["titled"], held["summaries"]["approved"]
        assert titled["metadata"] == {
            **{"source": "loop", "step": 1, "parents": {}},
            **{"title": "Zoë's refund", "labels": ["a", {"b": 1.5}], "user_id": "Bob"},
        }
        assert (titled["preview"], approved["preview"]) == ("You said hello.", "Refunded.")
        # Its one checkpoint is the guest's, so only the headline has the owner and the start.
        (last,) = held["checkpoints"]["approved"]
        assert (last["metadata"]["user_id"], approved["metadata"]["user_id"]) == ("Bob", "ann")
        assert approved["created"] < last["checkpoint"]["ts"]
        assert (held["of_ann"], held["indexed"]["user_id=Bob"]) == (["approved"], ["titled"])
        assert ([item[2] for item in held["items"]], held["cache"][0][1]) == ([{"text": "formal"}], "cached")
    statuses = {"titled": "idle", "approved": "idle", "running": "busy", "killed": "unfinished"}
    pauses = {"cancelled": "unfinished", "static": "interrupted", "joined": "interrupted"}
    for prefix, written in [("sealed", statuses), ("runs", statuses | pauses)]:
        assert {name: row["status"] for name, row in EXPECTED[prefix]["summaries"].items()} == written
    assert latest(EXPECTED["promoted"]) == {"shared": "promoted", "slow": "slow"}
    assert EXPECTED["promoted"]["summaries"]["shared"]["metadata"] == {"title": "Promoted"}
    assert EXPECTED["database"]["last_written"] == {"migrated": 1704164645}
    assert [item[:3] for item in EXPECTED["database"]["items"]] == [[["users", "Ann"], "migrated", {"n": 1}]]


def test_it_has_every_kind_of_key_on_the_page_and_no_other():
    assert shapes(OBJECTS) == set(shapes_after("## Keys"))
    reasons = {body.decode() for key, (body, _) in OBJECTS.items() if "!fence" in key}
    assert reasons == {"deleted", "erased", "restored", "promoted", "copied", "imported"}


@pytest.mark.slow
def test_a_bucket_written_today_has_the_same_kinds_of_key_and_the_two_agree_on_it(memory):
    v3.fill(memory)
    objects = frozen_files.objects_of(memory)
    now = max(listed_at for _, listed_at in objects.values())
    assert shapes(objects) == shapes(OBJECTS)
    assert v3.read_all_by_the_page(objects, now) == v3.read_all(memory, now)


@pytest.mark.long
def test_work_on_a_server_leaves_no_other_kind_of_key(minio, background):
    with minio.saver() as saver:
        old_buckets.fill(saver)
        v3.fill_records(saver)
        old_buckets.snapshot(saver, "before")
        old_buckets.fork(saver, "overlay")
        old_buckets.use_what_release_2_added(saver)
    pages = minio.s3.get_paginator("list_objects_v2").paginate(Bucket=minio.name)
    assert shapes(each["Key"] for page in pages for each in page["Contents"]) <= shapes(OBJECTS)


def test_the_encryption_markers_hold(thawed):
    def writable(prefix, *keys):
        return reader.read(OBJECTS, f"{prefix}/", NOW, keys).writable_parts()

    assert writable("runs") == writable("sealed", v2.AES_KEY) == ["cache", "store", "threads"]
    assert writable("sealed") == writable("encrypted", v2.OLD_AES_KEY) == []
    for prefix, serde in [("sealed", None), ("encrypted", encrypted(v2.OLD_AES_KEY)), ("runs", encrypted())]:
        with pytest.raises(EncryptionError):
            put(thawed.saver(prefix=prefix, serde=serde), on("new"), {"x": 1})
    hidden = b"".join(body for key, (body, _) in OBJECTS.items() if key.startswith("sealed/threads/"))
    assert hidden.count(b"LGTG") == hidden.count(b"\x01\x03aes") > 0


def test_a_native_fork_keeps_the_name_of_its_bucket(thawed):
    record = reader.read(OBJECTS, f"{v3.NATIVE}/", NOW).records()["Exp 1"]
    forks, _ = thawed.run(ForkRecords(v3.open_prefix(thawed, v3.NATIVE)._ctx, "prod").scan())
    assert forks["Exp 1"].bucket == reader.bucket_of(record, f"{v3.NATIVE}/")


def test_a_straggler_is_not_the_latest(thawed):
    thread = reader.read(OBJECTS, f"{v3.STRAGGLER}/", NOW).threads()["t"]
    listed = {row["checkpoint_id"]: row["listed"] for row in thread.checkpoints()}
    assert listed == {"3": False, "2": True, "1": True}
    assert [each.checkpoint["id"] for each in v3.open_prefix(thawed, v3.STRAGGLER).list(on("t"))] == ["2", "1"]
    assert thread.state() == values(v3.open_prefix(thawed, v3.STRAGGLER), on("t")) == {"x": "acknowledged"}


def test_a_prune_a_branch_and_an_update_pass_over_a_straggler(thawed):
    saver = v3.open_prefix(thawed, v3.STRAGGLER)
    assert values(saver, saver.branch(on("t"), "branched")) == {"x": "acknowledged"}
    saver.prune(["t"])
    assert values(saver, on("t")) == {"x": "acknowledged"}

    saver = v3.open_prefix(frozen_files.thaw(OBJECTS), v3.STRAGGLER)
    put(saver, saver.get_tuple(on("t")).config, {"x": "updated"}, "4")
    assert [each.checkpoint["id"] for each in saver.list(on("t"))] == ["4", "2", "1"]


def test_the_library_finds_no_damage(thawed):
    memory_buckets.named(thawed.name).clock = lambda: NOW
    assert [each for prefix in v3.PREFIXES for each in v3.open_prefix(thawed, prefix, NOW).verify().problems] == []


def test_the_library_carries_on(thawed):
    # The tickets of the fixture's last seconds have lapsed, however new it is.
    memory_buckets.named(thawed.name).clock = lambda: time.time() + 700
    opened = {prefix: v3.open_prefix(thawed, prefix) for prefix in v3.PREFIXES}
    carry_on(opened["plain"], opened["encrypted"])
    for prefix in ("runs", "sealed"):
        saver = opened[prefix]
        for thread_id in ("running", "killed"):
            assert saver.get_thread(thread_id).status == "unfinished"
            v3.desk(saver).invoke(None, on(thread_id))
            assert said(saver, on(thread_id)) == ["hello", "You said\nhello."]
        v3.say(v3.desk(saver), "refund", "titled")
        v3.desk(saver).invoke(Command(resume="No."), on("titled"))
        saver.update_thread("titled", {"labels": None})
        (row,) = saver.search_threads({"user_id": "Bob"})
        assert (row.metadata["title"], "labels" in row.metadata, row.last_message) == ("Zoë's refund", False, "No.")
        assert row.created_at.isoformat() == EXPECTED[prefix]["summaries"]["titled"]["created"]
        assert saver.erase("Bob").threads == ["titled"]
    assert v3.joined(opened["runs"]).invoke(None, on("joined")) == {"log": ["a", "b", "c"]}

    source = opened["source"]
    source.restore("Before", thread_ids=["a"])
    assert values(source, on("a")) == {"x": "original"}
    for saver, thread_id in [
        (source, "drafted"),
        (source.open_fork("overlay"), "a"),
        (opened["promoted"], "shared"),
        (opened["database"], "migrated"),
        (opened["removed"], "put-again"),
    ]:
        put(saver, saver.get_tuple(on(thread_id)).config, {"x": "new"})
        saver.sweep(grace_seconds=0)
        assert values(saver, on(thread_id)) == {"x": "new"}
    store = opened["store"].store()
    store.delete(("floor",), "overwritten")
    store.sweep_ttl()
    assert {item.key for item in store.search(("floor",))} == {"kept", "put-again"}


def test_it_is_never_written_again():
    with pytest.raises(SystemExit, match="exists"):
        v3.main()
