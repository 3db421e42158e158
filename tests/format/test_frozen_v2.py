"""The frozen bucket of format 2, as the library reads it, and as a reader that has only docs/format.md does."""

import ast
import json
import sys
from pathlib import Path

import pytest
import xxhash

from langgraph_tigris import FormatVersionError
from langgraph_tigris._buckets import memory as memory_buckets
from tests.fixtures import frozen_files
from tests.fixtures import make_frozen as frozen
from tests.fixtures import make_frozen_v2 as v2
from tests.fixtures.make_frozen_contents import second_reading
from tests.format import reader
from tests.format.key_shapes import shape_of, shapes_after
from tests.format.reader.bodies import load_typed
from tests.format.test_frozen import carry_on
from tests.support.graphs import on, put, values

OBJECTS = frozen_files.load(v2.FOLDER)
EXPECTED = json.loads((v2.FOLDER / "expected.json").read_text())
NOW = EXPECTED["now"]


def thaw(objects=OBJECTS):
    return frozen_files.thaw(objects)


def read(prefix, objects=OBJECTS, now=NOW):
    return reader.read(objects, f"{prefix}/", now, [v2.AES_KEY])


def test_the_library_reads_it_whole():
    assert v2.read_all(thaw(), NOW) == EXPECTED["prefixes"]


@pytest.mark.parametrize("prefix", v2.PREFIXES)
def test_the_second_reader_reads_it_whole(prefix):
    assert second_reading(read(prefix)) == EXPECTED["prefixes"][prefix]


def test_the_two_agree_on_a_bucket_written_today(memory):
    v2.fill(memory)
    objects = frozen_files.objects_of(memory)
    now = max(listed_at for _, listed_at in objects.values())
    assert {prefix: second_reading(read(prefix, objects, now)) for prefix in v2.PREFIXES} == v2.read_all(memory, now)


def latest(held):
    """The value of `x` in each thread that has one."""
    newest = {
        thread_id: [row for row in rows if not row["checkpoint_ns"]][-1]
        for thread_id, rows in held["checkpoints"].items()
    }
    return {thread_id: row["checkpoint"]["channel_values"].get("x") for thread_id, row in newest.items()}


def test_what_is_expected_is_what_was_written():
    check_what_was_written(EXPECTED["prefixes"])
    vectors = {item[1]: item[-1] for item in EXPECTED["prefixes"]["old"]["items"]}
    assert vectors == {"stamped": [], "kept": [[1, 2]], "overwritten": [[3, 0]]}


def check_what_was_written(prefixes):
    """By `fill_all_but_old_items`."""
    plain, secret, removed, store, _, imported, source = map(prefixes.get, v2.PREFIXES)
    assert plain["held"] == ["copied"]
    assert plain["status"] == {"busy": ["pruned"], "error": ["edited", "failed"], "interrupted": ["branched", "paused"]}
    assert plain["indexed"] == {"user_id=Bob": ["copied", "failed", v2.LONG_THREAD], "run_id=run-1": ["chat"]}
    assert [row["listed"] for row in plain["checkpoints"]["unlisted"]] == [False, False, True]
    assert [write[2] for write in plain["checkpoints"]["edited"][-1]["pending_writes"]] == ["last", "a0", "b0", "b1"]
    assert [value for _, value in plain["cache"]] == [[1, 2], {"n": 1}]
    assert sorted(secret["checkpoints"]) == ["chat", "rekeyed", "rekeyed-large"]
    assert latest(removed) == {"fenced": None, "put-again": "second", "retired": None}
    assert removed["checkpoints"]["put-again"][0]["pending_writes"] == [["task-b", "x", "pending"]]
    assert imported["last_written"] == {"migrated": 1704164645, "moved": 1704164645}

    # Whether each item was created when it was last put.
    is_new = {
        key: created == updated
        for (label, *_), key, _, created, updated, *_ in store["items"]
        if label in ("floor", "ttl")
    }
    assert is_new == {
        "kept": True,
        "overwritten": False,
        "put-again": True,
        "put-after-expiry": True,
        "refreshed": True,
    }

    overlay, original = source["forks"]["overlay"], dict.fromkeys(("a", "b", "c", "restored", "drafted"), "original")
    for held, changed, deleted in [
        (source, {"shared": "source", "drafted": "changed"}, "a"),
        (overlay, {"shared": "overlay, later"}, "bc"),
        (overlay["forks"]["nested"], {"shared": "overlay"}, "b"),
        (source["forks"]["at-before"], {"shared": "original"}, ""),
    ]:
        assert latest(held) == {name: text for name, text in original.items() if name not in set(deleted)} | changed
        assert {item[1] for item in held["items"]} == latest(held).keys()


def test_a_snapshot_holds_what_a_fork_of_it_does():
    assert second_reading(read("source").open("Before")) == EXPECTED["prefixes"]["source"]["forks"]["at-before"]


def test_the_replay_log_names_the_ancestors_and_their_writes():
    newest, *older = read("plain").threads()["unlisted"].checkpoints()
    assert [line.checkpoint_id for line in newest["replay_log"]] == [row["checkpoint_id"] for row in reversed(older)]
    logged = [write for line in newest["replay_log"] for _, _, writes in line.writes.values() for write in writes]
    assert [load_typed(typed) for _, channel, *typed in logged if channel == "log"] == [[], [0]]


def test_the_second_reader_needs_the_newest_key_only():
    with pytest.raises(reader.Unreadable, match="no key decrypts"):
        reader.read(OBJECTS, "encrypted/", NOW, [v2.OLD_AES_KEY]).store()


def test_it_has_every_kind_of_key_of_its_format_and_no_other():
    of_runs = ("!indexed", "!meta", ".next", ".run")
    new_in_3 = (*of_runs, "kept/late", "encryption", "upgraded/3", "due/", "origins", "moved/databases")
    never_frozen = ("doctor/", "!unconverted")
    shapes = shapes_after("## Keys") + shapes_after("## Older data")
    expected = {shape for shape in shapes if not any(part in shape for part in new_in_3 + never_frozen)}
    assert {shape_of(key.partition("/")[2]) for key in OBJECTS} == expected


def test_the_library_finds_no_damage():
    backend = thaw()
    memory_buckets.named(backend.name).clock = lambda: NOW
    problems = [problem for prefix in v2.PREFIXES for problem in v2.open_prefix(backend, prefix, NOW).verify().problems]
    # The delete took that thread's entry under recent/, and its manifest landed afterwards.
    assert [problem for problem in problems if problem.thread_id != "cut-off"] == []


def test_a_search_through_quantized_vectors_is_exact():
    store = thaw().store(index=frozen.INDEX | {"distance_type": "inner_product"}, prefix="store", cache_bytes=0)
    assert [(item.key[0], item.score) for item in store.search(("many",), query="a", limit=6)] == [("8", 8)] * 5 + [
        ("7", 7)
    ]


def test_the_library_carries_on():
    backend = thaw()
    plain, secret, removed, _, _, imported, source = (v2.open_prefix(backend, prefix) for prefix in v2.PREFIXES)
    carry_on(plain, secret)
    for saver, thread_id in [(secret, "rekeyed"), (removed, "fenced")]:
        frozen.talk(saver, thread_id, [1])
        assert [each.content for each in values(saver, on(thread_id))["messages"]] == list(map(frozen.text, range(4)))
    overlay = source.open_fork("overlay")
    for saver, thread_id in [(imported, "moved"), (source, "restored"), (source, "drafted"), (overlay, "a")]:
        put(saver, saver.get_tuple(on(thread_id)).config, {"x": "new"})
        assert values(saver, on(thread_id)) == {"x": "new"}
    source.restore("Before", thread_ids=["a"])
    assert values(source, on("a")) == {"x": "original"}
    for prefix, namespace in [("store", ("floor",)), ("old", ("users",))]:
        store = v2.open_prefix(backend, prefix).store()
        store.put(namespace, "new", {})
        store.delete(namespace, "overwritten")
        store.sweep_ttl()
        assert {item.key for item in store.search(namespace)} - {"put-again"} == {"kept", "new"}


def test_a_later_version_stops_the_library():
    def as_later(body):
        rest = b"\x03" + body[13:]
        return body[:4] + xxhash.xxh3_64_digest(rest) + rest

    manifest = min(key for key in OBJECTS if key.startswith("plain/threads/chat/") and "manifest" in key)
    log = max(key for key in OBJECTS if key.startswith("store/items/ttl/") and "0-log" in key)
    head_end = int(log.rpartition(".")[2].partition("-")[0], 16)
    later = {
        manifest: as_later(OBJECTS[manifest][0]),
        log: as_later(OBJECTS[log][0][:head_end]) + OBJECTS[log][0][head_end:],
    }
    backend = thaw(OBJECTS | {key: (body, NOW) for key, body in later.items()})
    saver, store = backend.saver(prefix="plain"), backend.store(prefix="store")
    for call in (lambda: frozen.talk(saver, "chat", [5]), lambda: store.get(("ttl",), "any"), lambda: store.search(())):
        with pytest.raises(FormatVersionError):
            call()
    saver.verify(repair=True)
    store.sweep_ttl()
    backend.saver(prefix="store").verify(repair=True)
    assert {key: backend.read(key) for key in later} == later
    with pytest.raises(FormatVersionError):
        saver.get_tuple(on("chat"))


def test_it_is_never_written_again():
    with pytest.raises(SystemExit, match="exists"):
        v2.main()


def test_the_second_reader_imports_nothing_of_the_library():
    imported = set()
    for path in Path(reader.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add("." * node.level + (node.module or ""))
    others = {name for name in imported if name not in sys.stdlib_module_names - {"importlib"}}
    assert others == {"Crypto.Cipher", "langgraph.checkpoint.serde.jsonplus", "ormsgpack", "xxhash", "zstandard"}
