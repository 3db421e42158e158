"""Objects that pass the checksum and are still wrong. tests/fuzz.py searches for more."""

import itertools
import multiprocessing
import random
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import pytest
import zstandard
from langgraph.checkpoint.base import empty_checkpoint

from langgraph_tigris import DamagedObjectError, EncryptionError, InvalidArgumentError, TigrisSaver
from langgraph_tigris._checkpoints import delta_channel
from langgraph_tigris._format import deltas, limits
from langgraph_tigris._format.records import Link, Value
from tests import fuzz
from tests.support.backends import unchecked
from tests.support.graphs import counter, encrypted, on, prose, put, said, script, talk
from tests.support.planting import manifests, plant, rewrite
from tests.support.simulation import LONG, World


@pytest.mark.parametrize("name", fuzz.TARGETS)
@pytest.mark.slow
def test_the_fuzz_targets_on_a_seeded_sample(name):
    (target, corpus), generator = fuzz.TARGETS[name], random.Random(0)
    samples = corpus()
    assert samples
    for data in itertools.islice(itertools.cycle(samples), 400 if LONG else 50):
        at = generator.randrange(len(data))
        changed = data[:at] + generator.randbytes(1) + data[at + 1 :]
        is_record = name in ("manifests", "items") or (name == "packs" and data[0] < 3)
        target(fuzz.mutate(data, generator) if is_record and at % 4 else changed)


@pytest.mark.parametrize("serde", [None, encrypted()], ids=["plain", "encrypted"])
def test_any_two_objects_swapped_within_a_thread(serde):
    start = World()
    talk(start.open(TigrisSaver, serde=serde), on("t"), 2)
    for pair in itertools.combinations([key for key in start.keys() if start.bucket.read(key).data], 2):
        world = start.clone()
        for key, other in (pair, pair[::-1]):
            world.bucket.write(key, start.bucket.read(other).data, False)
        with pytest.raises((DamagedObjectError, EncryptionError), match="another object key"):
            list(world.open(TigrisSaver, serde=serde).list(on("t")))


def test_a_flip_of_any_byte():
    start = World()
    config = put(start.open(TigrisSaver), on("t"), {"x": 1})
    start.open(TigrisSaver).put_writes(config, [("x", 2)], "task")
    for key in start.keys():
        body = start.bucket.read(key).data
        for at in range(len(body)):
            world = start.clone()
            world.bucket.write(key, body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :], False)
            with pytest.raises(DamagedObjectError) as raised:
                world.open(TigrisSaver).get_tuple(config)
            assert raised.value.object_key == key


def test_unencrypted_objects_planted_in_an_encrypted_bucket():
    world = World()
    talk(world.open(TigrisSaver, serde=encrypted()), on("t"), 1)
    talk(world.open(TigrisSaver, serde=encrypted()), on("u"), 1)
    planter, strict = unchecked(world.open(TigrisSaver)), world.open(TigrisSaver, serde=encrypted())
    planter.put_writes(strict.get_tuple(on("u")).config, [("messages", "planted")], "task")
    put(planter, on("t"), {"messages": []})
    planter.store().put(("n",), "k", {"planted": True})
    planter.cache().set({(("n",), "k"): ("planted", None)})
    reads = [
        lambda saver: saver.get_tuple(on("t")),
        lambda saver: saver.get_tuple(on("u")),
        lambda saver: saver.store().get(("n",), "k"),
        lambda saver: saver.store().search(("n",)),
    ]
    # A cache can always do without an entry.
    assert strict.cache().get([(("n",), "k")]) == {}
    assert world.open(TigrisSaver, serde=encrypted(), allow_unencrypted=True).cache().get([(("n",), "k")])
    for read in reads:
        with pytest.raises(EncryptionError, match="allow_unencrypted"):
            read(strict)
        assert read(world.open(TigrisSaver, serde=encrypted(), allow_unencrypted=True))


@cache
def zeros(size, stated):
    compressor = zstandard.ZstdCompressor().compressobj(size if stated else -1)
    return b"".join(compressor.compress(bytes(1 << 20)) for _ in range(size >> 20)) + compressor.flush()


def with_value(world, key, value, channels=1):
    rewrite(world.bucket, key, lambda old: {"values": {f"x{n}": value(old, key[-22:]) for n in range(channels)}})


def piece(frame, size, links=1):
    return lambda old, seq: Value(1, "bytes", frame, b"", 0, (Link(old.checkpoint_id, seq, len(frame), size),) * links)


BOMBS = {
    "a manifest of 2 GiB": lambda world, key: plant(world.bucket, key, zeros(2 << 30, True)),
    "a manifest of no stated size": lambda world, key: plant(world.bucket, key, zeros(2 << 30, False)),
    "an array of 4 billion": lambda world, key: plant(world.bucket, key, deltas.compress(b"\xdd\xff\xff\xff\xff")),
    "arrays a million deep": lambda world, key: plant(world.bucket, key, deltas.compress(b"\x91" * 10**6)),
    "a piece larger than its link": lambda world, key: with_value(world, key, piece(zeros(2 << 30, True), 1000)),
    "a link past the limit": lambda world, key: with_value(world, key, piece(zeros(2 << 30, True), 2 << 30)),
    "100 values at the limit": lambda world, key: with_value(world, key, piece(zeros(1 << 28, True), 1 << 28), 100),
    "a chain that loops": lambda world, key: with_value(world, key, piece(deltas.compress(b"x"), 1, 2)),
    "an endless chain": lambda world, key: with_value(world, key, piece(deltas.compress(b"x"), 1, 10**5)),
    "a checkpoint that is no mapping": lambda world, key: rewrite(
        world.bucket, key, lambda old: {"checkpoint": ("msgpack", b"\x01")}
    ),
    "metadata that is no mapping": lambda world, key: rewrite(
        world.bucket, key, lambda old: {"metadata": ("msgpack", b"\x01")}
    ),
}


def read_under_a_cap(folder):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
    outcomes = {}
    for name in [*BOMBS, "a file of 4 GiB"]:
        with pytest.raises(DamagedObjectError) as raised:
            TigrisSaver(folder / name).get_tuple(on("t"))
        outcomes[name] = raised.value.object_key
    return outcomes


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="the cap needs Linux")
@pytest.mark.slow
def test_bombs_are_refused_within_200_mb(tmp_path):
    start = World()
    put(start.open(TigrisSaver), on("t"), {"x": 1})
    (key,) = manifests(start, "t")
    for name, bomb in [*BOMBS.items(), ("a file of 4 GiB", lambda world, key: None)]:
        bomb(world := start.clone(), key)
        (path := tmp_path / name / key).parent.mkdir(parents=True)
        path.write_bytes(world.bucket.read(key).data)
    with path.open("r+b") as file:
        file.truncate(4 << 30)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        named = pool.submit(read_under_a_cap, tmp_path).result()
    assert [name for name, start in named.items() if not (start and key.startswith(start))] == []


def test_an_oversized_object_is_not_downloaded(minio, monkeypatch):
    put(minio.saver(), on("t"), {"x": prose(1, 2000)})
    monkeypatch.setattr(limits, "OBJECT_BYTES", 1000)
    with pytest.raises(DamagedObjectError, match="larger than any of ours"):
        minio.saver().get_tuple(on("t"))


def test_a_checkpoint_that_could_not_be_read_back_is_not_stored(memory, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_BYTES", 10_000)
    saver, values = memory.saver(), {"a": bytes(6000)}
    config, before = put(saver, on("t"), values), memory.keys()
    checkpoint = saver.get(config) | {"id": empty_checkpoint()["id"], "channel_values": values | {"b": bytes(6000)}}
    with pytest.raises(InvalidArgumentError, match="over the limit of 10,000"):
        saver.put(config, checkpoint, {}, {"b": 1})
    assert memory.keys() == before


def test_parents_that_loop():
    world = World()
    for _ in range(2):
        counter(world.open(TigrisSaver)).invoke({"log": [0]}, on("t"))
    saver, (*_, older, _) = world.open(TigrisSaver), manifests(world, "t")
    latest = saver.get_tuple(on("t")).checkpoint["id"]
    for key in manifests(world, "t"):
        rewrite(world.bucket, key, lambda old, key=key: {"log": None} | ({"parent_id": latest} if key == older else {}))
    with pytest.raises(DamagedObjectError):
        counter(world.open(TigrisSaver)).get_state(on("t"))
    assert not saver.verify().ok
    world.open(TigrisSaver).prune(["t"], grace_seconds=0)
    talk(saver, on("other"), 1)
    assert said(saver, on("other")) == script(1)


def test_the_replay_log_keeps_to_its_bound(monkeypatch):
    monkeypatch.setattr(delta_channel, "_LOG_BYTES", 2000)
    world = World()
    saver = world.open(TigrisSaver)
    for _ in range(20):
        counter(saver).invoke({"log": []}, on("t"))
    assert saver._ctx.cache.get(manifests(world, "t")[0]).content.log.chain[-1].size <= 2000
    assert counter(world.open(TigrisSaver)).get_state(on("t")).values == {"log": list(range(20))}
