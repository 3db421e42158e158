"""An overlay is made, and read, while its source runs on, prunes, merges, deletes and restores."""

from collections import Counter
from contextlib import suppress

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from langgraph_tigris import ConflictError
from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._format.limits import GRACE_SECONDS
from tests.support.graphs import on, prose
from tests.support.simulation import World, parts, schedules, sleep

NS = ("n",)


class Place:
    """One writer's thread and item. Each holds a number that only goes up, so a range says what a read may give."""

    def __init__(self, race, saver):
        self.race, self.saver, self.store = race, saver, saver.store()
        self.sure, self.sent = {"thread": 0, "item": 0}, {"thread": 0, "item": 0}

    async def read(self):
        latest, item = await self.saver.aget_tuple(on("t")), await self.store.aget(NS, "k")
        lines = latest.checkpoint["channel_values"]["lines"] if latest else []
        assert lines == [prose(each, 40) for each in range(len(lines))], "a state is wrong"
        self.race.seen["reads"] += 1
        return {"thread": len(lines), "item": item.value["n"] if item else 0}, latest

    async def write(self):
        now, latest = await self.read()
        self.sent = {what: number + 1 for what, number in now.items()}
        self.race.puts += 1
        checkpoint = empty_checkpoint() | {"id": f"{self.race.puts:04}", "channel_versions": {"lines": self.race.puts}}
        checkpoint["channel_values"] = {"lines": [prose(each, 40) for each in range(self.sent["thread"])]}
        await self.saver.aput(latest.config if latest else on("t", checkpoint_ns=""), checkpoint, {}, {"lines": 1})
        self.sure["thread"] = self.sent["thread"]
        for _ in range(3):
            await self.store.aput(NS, "k", {"n": self.sent["item"]})
            self.sure["item"] = self.sent["item"]


class OverlayRace:
    def __init__(self, seed):
        self.world, self.seen, self.puts = World(seed), Counter(), 0
        self.random = self.world.random
        if self.random.random() < 0.5:
            self.world.bucket.clock = lambda: float(int(self.world.now))
        self.source, self.deleted, self.forks = Place(self, self.world.open()), False, {}

    def run(self):
        self.world.race(self.start())
        self.world.now += GRACE_SECONDS + 1
        self.world.duplicates = self.random.choice([0, 0.3])
        self.world.race(self.production(), self.tidier(), self.experiment("a"), self.experiment("b"))
        self.world.duplicates = 0
        self.world.race(self.afterwards())
        return self.seen

    async def start(self):
        await self.source.saver.setup()
        for _ in range(self.random.randint(1, 3)):
            await self.source.write()
        await self.source.saver.aprune(["t"])

    async def production(self):
        for _ in range(3):
            await self.source.write()
        if self.random.random() < 0.5:
            self.deleted = True
            await self.source.saver.adelete_thread("t", fence=self.random.random() < 0.5)

    async def tidier(self):
        saver = self.world.open()
        for _ in range(2):
            await saver.aprune(["t"])
            await saver.sweep()
            await saver.store().sweep_ttl()

    async def experiment(self, name):
        saver, least = self.world.open(skew=self.random.uniform(-20, 20)), dict(self.source.sure)
        if self.random.random() < 0.5:
            await saver.snapshot(name)
            most = dict(self.source.sent)
            fork = Place(self, await saver.fork(name, snapshot=name))
            await saver.drop_snapshot(name)
        else:
            fork = Place(self, await saver.fork(name, mode="overlay"))
            most = dict(self.source.sent)
        least["thread"] *= not self.deleted
        # A write that was under way at the cut may land in the fork a moment later.
        for _ in range(2):
            held, _ = await fork.read()
            assert all(least[what] <= held[what] <= most[what] for what in held), "not as of one moment"
            least = held | {"thread": held["thread"] * (not self.deleted)}
            await sleep(0)
        if not self.deleted:
            await fork.write()
            await fork.saver.aprune(["t"])
            await fork.store.sweep_ttl()
            self.seen["writes in a fork"] += 1
        self.forks[name] = (await fork.read())[0], self.deleted

    async def afterwards(self):
        saver = self.world.open()
        await saver.snapshot("last")
        last, _ = await self.source.read()
        await saver.adelete_thread("t")
        for _ in range(2):
            self.world.now += GRACE_SECONDS + 1
            await saver.sweep()
            await saver.store().sweep_ttl()
        for name, (held, was_deleting) in self.forks.items():
            fork = Place(self, await self.world.open().open_fork(name))
            now, _ = await fork.read()
            assert now == held or (was_deleting and now["thread"] in (0, held["thread"])), "the fork has changed"
            assert (await fork.saver.verify()).ok
        await saver.restore("last")
        assert (await self.source.read())[0] == last


class RestoreRace(OverlayRace):
    """A reader and a run beside a restore or a promotion, which a sweep and a delete may disturb."""

    def run(self):
        self.world.race(self.start())
        self.world.race(self.prepare())
        self.done = False
        actors = [self.change_over(), self.reader(), self.tidier(), self.late_writer()]
        self.world.race(*actors, *[self.eraser() for _ in range(self.random.random() < 0.3)])
        self.world.race(self.afterwards())
        return self.seen

    async def prepare(self):
        saver, self.promotes = self.source.saver, self.random.random() < 0.5
        await saver.snapshot("s")
        other = Place(self, await saver.fork("exp", mode="overlay")) if self.promotes else self.source
        self.snapshotted = self.source.sure["thread"]
        for _ in range(3):
            await other.write()
        self.before, self.after = (
            self.source.sure["thread"],
            other.sure["thread"] if self.promotes else self.snapshotted,
        )

    async def change_over(self):
        saver = self.world.open()
        with suppress(ConflictError):
            report = await (saver.promote("exp", ["t"]) if self.promotes else saver.restore("s", ["t"]))
            self.done = not report.skipped
            self.seen["threads that changed over"] += self.done

    async def late_writer(self):
        if self.random.random() < 0.5:
            with suppress(ConflictError):
                await Place(self, self.world.open()).write()

    async def eraser(self):
        self.deleted = True
        await self.world.open().adelete_thread("t", fence=True)

    async def reader(self):
        for _ in range(5):
            allowed = {self.after} if self.done else {self.before, self.after}
            held, _ = await Place(self, self.world.open()).read()
            assert self.deleted or {held["thread"], held["thread"] - 1} & allowed, "neither before nor after"

    async def afterwards(self):
        await self.reader()
        for _ in range(2):
            self.world.now += GRACE_SECONDS + 1
            await self.source.saver.sweep()
        await self.reader()
        assert (await self.source.saver.verify()).ok


@pytest.mark.parametrize("seeds", parts(20, 5000), ids=str)
def test_races_on_an_overlay(monkeypatch, seeds):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    assert schedules(lambda seed: OverlayRace(seed).run(), seeds)["writes in a fork"]


@pytest.mark.parametrize("seeds", parts(20, 5000), ids=str)
def test_races_on_a_restore(monkeypatch, seeds):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    assert schedules(lambda seed: RestoreRace(seed).run(), seeds)["threads that changed over"]
