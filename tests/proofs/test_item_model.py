"""Random calls through three stores on one bucket, against a plain dict."""

import random
from dataclasses import dataclass

import pytest
from langgraph.store.base import PutOp

from langgraph_tigris import TigrisSaver
from langgraph_tigris._format import packs
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._store import listing, merge, pack
from langgraph_tigris._upgrade import items
from tests.support.graphs import encrypted, prose
from tests.support.items import put_old, stored_values
from tests.support.simulation import LONG, World

SEQUENCES, STEPS = (300 if LONG else 8), 60
NAMESPACES = [("a",), ("a", "b"), ("a-",), ("A0z",), ("é" * 40,)]
INDEX = {"dims": 2, "embed": lambda texts: [[int(text), 50] for text in texts], "fields": ["n"], "distance_type": "l2"}
# Time passes in steps that leave no expiry, and no worthwhile refresh, to the last millisecond.
TTL_SECONDS, WAITS = 6000, [700, GRACE_SECONDS + 100]


@dataclass
class Held:
    value: dict
    created_at: float
    updated_at: float
    expires_at: float


class Model:
    def __init__(self, seed):
        self.world, self.random, self.held, self.count = World(seed), random.Random(seed), {}, 0
        self.serde, self.prefix = self.random.choice([None, encrypted()]), ""
        self.stores = [self.open() for _ in range(3)]
        if self.random.random() < 0.6:
            self.stores[0].setup()
            return
        for key in "01":
            self.note((NAMESPACES[0], key), value := self.new_value(), None)
            put_old(self.stores[0], NAMESPACES[0], key, value, vectors=[self.stores[0]._index._pack([self.count, 50])])

    def saver(self):
        options = {"serde": self.serde, "cache_bytes": self.random.choice([0, 3000, 1 << 20]), "prefix": self.prefix}
        return self.world.open(TigrisSaver, **options)

    def open(self):
        return self.saver().store(index=INDEX)

    def live(self):
        return {name: held for name, held in self.held.items() if held.expires_at > self.world.now}

    def new_value(self):
        self.count += 1
        return {"n": self.count, "odd": self.count % 2}

    def note(self, name, value, ttl):
        old, now = self.live().get(name), self.world.now
        self.held.pop(name, None)
        if value:
            self.held[name] = Held(value, old.created_at if old else now, now, now + (ttl * 60 if ttl else 1e9))

    def name(self):
        return self.random.choice(NAMESPACES + NAMESPACES[:1] * 5), str(self.random.randrange(8))

    def write(self, store):
        ops = []
        for name in dict.fromkeys(self.name() for _ in range(self.random.choice([1, 1, 6]))):
            value = self.new_value() if self.random.random() < 0.75 else None
            ops.append(PutOp(*name, value, ttl=self.random.choice([None, TTL_SECONDS / 60])))
            self.note(name, value, ops[-1].ttl)
        store.batch(ops)

    def get(self, store):
        item, held = store.get(*(name := self.name())), self.live().get(name)
        assert (item and item.value) == (held and held.value)
        if held and held.expires_at < self.world.now + 1e8:
            held.expires_at = self.world.now + TTL_SECONDS

    def wait(self, store):
        self.world.now += self.random.choice(WAITS)

    def sweep(self, store):
        store.sweep_ttl()
        assert sorted(v["n"] for v in stored_values(store)) == sorted(
            held.value["n"] for held in self.live().values() if held.value["n"] > self.old_ones()
        )

    def old_ones(self):
        """The first two values may be in objects of format 1."""
        return 2 * bool(self.world.keys(f"{self.prefix}store/"))

    def erase(self, store):
        store._run((erasure := Erasure(store._ctx)).items([namespace := self.random.choice(NAMESPACES)], False))
        doomed = [name for name in self.held if name[0][: len(namespace)] == namespace]
        assert erasure.report.items == len(self.live().keys() & doomed)
        gone = [self.held.pop(name).value for name in doomed]
        assert [value for value in stored_values(store) if value in gone] == []

    def upgrade(self, store):
        assert store.upgrade().skipped == {}

    def fork(self, store):
        if not self.prefix:
            self.prefix = self.saver().fork("exp", mode="copy")._ctx.keys.prefix
            self.stores = [self.open() for _ in range(3)]

    def reopen(self, store):
        self.stores[self.stores.index(store)] = self.open()

    def compare(self, store):
        prefix, offset = self.random.choice([(), *NAMESPACES]), self.random.choice([0, 2])
        held = [(name, each) for name, each in reversed(self.live().items()) if name[0][: len(prefix)] == prefix]
        found = store.search(prefix, limit=99, refresh_ttl=False)
        assert [((item.namespace, item.key), item.value) for item in found] == [(name, h.value) for name, h in held]
        times = [moment.timestamp() for item in found for moment in (item.created_at, item.updated_at)]
        assert times == pytest.approx([at for _, h in held for at in (h.created_at, h.updated_at)], abs=0.1, rel=0)
        odd, target = [each.value for _, each in held if each.value["odd"]], self.random.randrange(self.count + 1)
        options = {"filter": {"odd": 1}, "limit": 3, "offset": offset, "refresh_ttl": False}
        assert [item.value for item in store.search(prefix, **options)] == odd[offset:][:3]
        nearest = sorted(-abs(value["n"] - target) for value in odd)[::-1][offset:][:3]
        scores = [item.score for item in store.search(prefix, query=str(target), **options)]
        assert scores == pytest.approx(nearest, abs=0.01)
        depth = self.random.choice([None, 1])
        namespaces = sorted({namespace[:depth] for namespace, _ in self.live()})
        assert store.list_namespaces(limit=2, offset=offset, max_depth=depth) == namespaces[offset:][:2]

    def run(self):
        steps = {self.write: 12, self.get: 4, self.wait: 3, self.sweep: 1, self.reopen: 1}
        steps |= {self.erase: 0.4, self.upgrade: 0.4, self.fork: 0.2}
        for step in self.random.choices(list(steps), steps.values(), k=STEPS):
            step(self.random.choice(self.stores))
            if self.random.random() < 0.3:
                self.compare(self.random.choice(self.stores))
        self.compare(self.open())
        assert self.saver().verify().problems == []


@pytest.mark.parametrize("part", range(2))
def test_the_store_agrees_with_a_dict(part, monkeypatch):
    # So that a few items take every path of many: several blocks, ranged GETs, quantized vectors and merges.
    monkeypatch.setattr(packs, "_BLOCK_ENTRIES", 2)
    monkeypatch.setattr(packs, "_QUANTIZED_FROM_BYTES", 0)
    monkeypatch.setattr(merge, "FEWEST", 4)
    monkeypatch.setattr(merge, "_GROWTH", 2)
    for name in ("_WHOLE_FOR_GET", "_WHOLE_FOR_SEARCH", "_GAP_BYTES"):
        monkeypatch.setattr(pack, name, 300 * part)
    # The simulator runs a background migration at once, and its wait would put off the write that started it.
    monkeypatch.setattr(items, "_WAIT_SECONDS", 0)
    for seed in range(part, SEQUENCES, 2):
        try:
            Model(seed).run()
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.parametrize("is_deleted", [True, False])
def test_created_at_when_a_merge_leaves_out_the_log_between_two_puts(is_deleted, monkeypatch):
    # A delete would merge a small namespace whole.
    monkeypatch.setattr(listing, "SMALL_BYTES", 0)
    world = World()
    (store := world.open(TigrisSaver).store()).setup()
    store.put(("a",), "k", {"n": 1})
    first, world.now = world.now, world.now + 100
    # This log is too large to be merged with the others.
    large = PutOp(("a",), "large", {"text": prose(1, 20_000)})
    store.batch([large, PutOp(("a",), "k", None if is_deleted else {"n": 2})])
    for _ in range(merge.FEWEST - 1):
        store.put(("a",), "k", {"n": 3})
    assert len(world.keys("items/")) == 2
    created_at = world.open(TigrisSaver).store().get(("a",), "k").created_at.timestamp()
    assert created_at == pytest.approx(first + 100 * is_deleted, abs=0.1, rel=0)
