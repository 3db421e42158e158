"""Writers, readers, two mergers, a sweep, an erase, an upgrade and a rekey on one namespace, request by request.

Clocks are skewed, pages are short, PUTs land twice, and hours pass under any request. No schedule is excused.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import PutOp

from langgraph_tigris import ConflictError, KeyRing, UnavailableError
from langgraph_tigris._format import pack_keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._store import merge
from langgraph_tigris._store.listing import list_folder, steadily
from langgraph_tigris.aio import AsyncTigrisStore
from tests.support.items import put_old, stored_values
from tests.support.simulation import NEW, OLD, World, parts, schedules, sleep

NEVER = float("inf")
NAMESPACE, KEYS = ("n",), "abc"
TTL_MINUTES, MOST_SKEW = 200, 2 * GRACE_SECONDS


@dataclass
class Write:
    """A put, or with no value a delete. Its start and end are steps, and one that raised never ends."""

    key: str
    value: dict | None
    started: int
    ended: float = NEVER
    may_expire_at: float = NEVER


class Race:
    def __init__(self, seed, rekeys=False):
        self.world, self.seen = World(seed), Counter()
        self.random = self.world.random
        self.writes = [Write(key, None, -2, -2) for key in KEYS]
        self.erased_before = -NEVER
        # The encryption keys that a pod may get.
        self.rings, self.is_rekeyed = [(OLD,)] if rekeys else [], False

    def open(self, *ring):
        skew = self.random.choice([0, 5, -5, 100, -100, MOST_SKEW, -MOST_SKEW])
        keys = {"serde": EncryptedSerializer(KeyRing(*ring or self.random.choice(self.rings)))} if self.rings else {}
        return self.world.open(AsyncTigrisStore, skew=skew, cache_bytes=self.random.choice([0, 1 << 20]), **keys)

    def run(self):
        world, upgrades = self.world, self.random.random() < 0.3
        if upgrades:
            for key in KEYS[:2]:
                put_old(self.open(), NAMESPACE, key, value := {"old": key})
                self.writes.append(Write(key, value, -1, -1))
        else:
            world.race(self.open().setup())
        world.race(self.writer(self.random.randint(0, 4)), self.hours())
        world.duplicates, world.delete_failures = self.random.choice([0, 0.3]), self.random.choice([0, 0, 0.1])
        actors = [self.writer(3), self.writer(3), self.reader(), self.reader(), self.merger(), self.merger()]
        actors += [self.sweeper(), self.hours(), *([self.upgrader()] if upgrades else [])]
        if self.rings:
            # In some, pods that still write with the old key are among the others.
            self.rings = [(NEW, OLD), *[(OLD, NEW)] * (self.random.random() < 0.3)]
            actors.append(self.rekeyer())
        world.race(*actors, *([self.eraser()] if self.random.random() < 0.4 else []))
        if not world.delete_failures:
            self.check_bytes(packs_only=True)
        world.duplicates = world.delete_failures = 0
        if self.rings:
            if not (self.is_rekeyed and len(self.rings) == 1):
                world.race(self.rekeyer())
            self.rings = [(NEW,)]
            # Opens every object, even those under a floor.
            stored_values(self.open())
        world.race(self.afterwards())
        self.check_bytes(packs_only=False)
        return self.seen

    async def hours(self):
        for _ in range(4):
            for _ in range(self.random.randint(1, 6)):
                await sleep(0)
            self.world.now += self.random.choice([0, 2, GRACE_SECONDS + 1, 3 * GRACE_SECONDS])

    async def writer(self, count):
        store = self.open()
        for _ in range(count):
            ops, mine = [], []
            for key in self.random.sample(KEYS, self.random.randint(1, 2)):
                value = {"number": len(self.writes) + len(mine)} if self.random.random() < 0.65 else None
                ttl = TTL_MINUTES if value and self.random.random() < 0.25 else None
                ops.append(PutOp(NAMESPACE, key, value, ttl=ttl))
                expiry = self.world.now + ttl * 60 - 2 * MOST_SKEW if ttl else NEVER
                mine.append(Write(key, value, self.world.step, may_expire_at=expiry))
            self.writes += mine
            await store.abatch(ops)
            for write in mine:
                write.ended = self.world.step

    def check(self, key, value, since):
        """The read began at that step. It must give a write that no other had wholly followed by then."""
        writes = [write for write in self.writes if write.key == key]
        last_start = max(write.started for write in writes if write.ended <= since)
        possible = [write for write in writes if write.ended > last_start or write.started == last_start]
        expired = any(write.may_expire_at <= self.world.now for write in possible)
        assert value in [write.value for write in possible] or (value is None and expired), (key, value, possible)
        self.seen["items read"] += value is not None

    async def read(self, store):
        since, key = self.world.step, self.random.choice(KEYS)
        item = await store.aget(NAMESPACE, key)
        self.check(key, item and item.value, since)
        since = self.world.step
        by_key = {item.key: item.value for item in await store.asearch(self.random.choice([(), NAMESPACE]))}
        for key in KEYS:
            self.check(key, by_key.get(key), since)
        since = self.world.step
        if not await store.alist_namespaces():
            for key in KEYS:
                self.check(key, None, since)

    async def reader(self):
        store = self.open()
        for _ in range(2):
            await self.read(store)

    async def merger(self):
        """Merges in any grouping, which a writer's own choice would not try."""

        def some(ctx):
            listing = yield from list_folder(ctx, pack_keys.folder("", NAMESPACE))
            yield from steadily(listing, lambda listing: merge.merge(listing, choose(listing)))

        def choose(listing):
            return [pack for pack in listing.active if everything or self.random.random() < 0.6]

        store = self.open()
        for _ in range(2):
            everything = self.random.random() < 0.5
            with suppress(UnavailableError):
                await store._arun(some(store._ctx))
        self.seen["floors"] += any(pack_keys.split(key)[1].floor for key in self.world.keys("items/"))

    async def sweeper(self):
        store = self.open()
        for _ in range(2):
            with suppress(UnavailableError):
                self.seen["items expired"] += await store.sweep_ttl()

    async def upgrader(self):
        with suppress(UnavailableError):
            self.seen["items upgraded"] += (await self.open().upgrade()).items

    async def rekeyer(self):
        with suppress(UnavailableError):
            report = await self.open(NEW, OLD).rekey()
            self.is_rekeyed = not (report.skipped or report.unreached)
            self.seen["objects rekeyed"] += report.objects

    async def eraser(self):
        await sleep(0)
        store, mine = self.open(), [Write(key, None, self.world.step) for key in KEYS]
        self.writes += mine
        with suppress(UnavailableError, ConflictError):
            await store._arun((erasure := Erasure(store._ctx)).items([NAMESPACE], False))
            if not erasure.report.unreached:
                self.erased_before = mine[0].started
                self.seen["erasures"] += 1
                for write in mine:
                    write.ended = self.world.step

    def check_bytes(self, packs_only):
        erased = [write.value for write in self.writes if write.value and write.ended < self.erased_before]
        assert [value for value in stored_values(self.open(), packs_only) if value in erased] == []

    async def afterwards(self):
        for _ in range(2):
            for key in KEYS:
                since, item = self.world.step, await self.open().aget(NAMESPACE, key)
                self.check(key, item and item.value, since)
            self.world.now += GRACE_SECONDS + 1
            await self.open().sweep_ttl()


@pytest.fixture(autouse=True)
def _writers_merge_often(monkeypatch):
    monkeypatch.setattr(merge, "FEWEST", 3)
    monkeypatch.setattr(merge, "_GROWTH", 2)


@pytest.mark.parametrize("seeds", parts(80, 30_000), ids=str)
def test_races_on_a_namespace(seeds):
    seen = schedules(lambda seed: Race(seed).run(), seeds)
    assert seen.keys() >= {"items read", "floors", "items expired", "items upgraded", "erasures"}


@pytest.mark.parametrize("seeds", parts(30, 5000), ids=str)
def test_races_beside_a_rekey(seeds):
    seen = schedules(lambda seed: Race(seed, rekeys=True).run(), seeds)
    assert seen.keys() >= {"items read", "floors", "items expired", "erasures", "objects rekeyed"}
