"""An overlay is made, and read, while its source runs on, prunes, merges, deletes and restores."""

from collections import Counter
from contextlib import suppress

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.runtime import Runtime

from langgraph_tigris import ConflictError
from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.requests import Get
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
            await self.source.saver.adelete_thread("t")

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
        if self.deleted:
            least["thread"] = 0
        # A write that was under way at the cut may land in the fork a moment later.
        for _ in range(2):
            held, _ = await fork.read()
            assert all(least[what] <= held[what] <= most[what] for what in held), "not as of one moment"
            least = held | {"thread": 0 if self.deleted else held["thread"]}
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


def state_of(saved):
    """The checkpoint's id and the tasks that have pending writes on it. None for a thread that is absent."""
    return saved and (saved.checkpoint["id"], frozenset(task for task, _, _ in saved.pending_writes))


class RestoreRace(OverlayRace):
    """A reader and a run beside a restore or a promotion, which a sweep and a delete may disturb."""

    def run(self):
        self.world.options = self.random.choice([{}, {"cache_bytes": 0}])
        self.world.race(self.start())
        self.world.race(self.prepare())
        self.done, self.runner = False, self.world.open()
        # For the state that the run began on, the states that it has gone on to write.
        self.following = {}
        actors = [self.change_over(), self.reader(), self.tidier()]
        actors += [self.late_run()] if self.random.random() < 0.7 else []
        actors += [self.eraser()] if self.random.random() < 0.3 else []
        self.world.race(*actors)
        self.world.race(self.afterwards())
        return self.seen

    async def prepare(self):
        saver, self.promotes = self.source.saver, self.random.random() < 0.5
        await self.finish_a_task(self.source, "paused")
        await saver.snapshot("s")
        snapshotted = state_of(await saver.aget_tuple(on("t")))
        other = Place(self, await saver.fork("exp")) if self.promotes else self.source
        # With no turn, the two sides differ only in their pending writes.
        for _ in range(self.random.choice([0, 3])):
            await other.write()
        await self.finish_a_task(other, "resumed")
        moved_on = state_of(await other.saver.aget_tuple(on("t")))
        self.before, self.after = (snapshotted, moved_on) if self.promotes else (moved_on, snapshotted)

    async def finish_a_task(self, place, task):
        _, latest = await place.read()
        await place.saver.aput_writes(latest.config, [("result", task)], task)

    async def change_over(self):
        saver = self.world.open()
        with suppress(ConflictError):
            report = await (saver.promote("exp", ["t"]) if self.promotes else saver.restore("s", ["t"]))
            self.done = not report.skipped
            self.seen["threads that changed over"] += self.done

    async def late_run(self):
        """One step, as LangGraph takes it: a read, a task's writes, and the next checkpoint."""
        of_the_run = {"__pregel_runtime": Runtime()}
        latest = await self.runner.aget_tuple(on("t", **of_the_run))
        if latest is None:
            return
        checkpoint_id, tasks = began_on = state_of(latest)
        self.following[began_on] = {(checkpoint_id, tasks | {"late"}), ("9999", frozenset())}
        config = {"configurable": latest.config["configurable"] | of_the_run}
        with suppress(ConflictError):
            await self.runner.aput_writes(config, [("result", "late")], "late")
            await self.runner.aput(config, latest.checkpoint | {"id": "9999"}, {}, {})
            self.seen["runs that ended"] += 1

    async def eraser(self):
        self.deleted = True
        await self.world.open().adelete_thread("t")

    async def reader(self):
        for _ in range(5):
            bases = [self.after] if self.done else [self.before, self.after]
            saver = self.runner if self.random.random() < 0.3 else self.world.open()
            held = state_of((await Place(self, saver).read())[1])
            allowed = {*bases, *(state for base in bases for state in self.following.get(base, ()))}
            assert held in allowed or (held is None and self.deleted), "neither before nor after"

    async def afterwards(self):
        await self.reader()
        for _ in range(2):
            self.world.now += GRACE_SECONDS + 1
            await self.source.saver.sweep()
        await self.reader()
        assert (await self.source.saver.verify()).ok


class TakeOverRace:
    """A put beside a restore or a promotion of its item. The put begins after they have first listed its namespace."""

    def __init__(self, seed):
        self.world, self.seen = World(seed), Counter()
        self.promotes = self.world.random.random() < 0.5

    def run(self):
        self.world.race(self.prepare())
        self.world.events.clear()
        self.world.race(self.change_over(), self.writer())
        self.world.race(self.check())
        return self.seen

    async def prepare(self):
        saver = self.world.open()
        await saver.store().aput(NS, "k", {"v": "first"})
        await saver.snapshot("s")
        other = await saver.fork("exp") if self.promotes else saver
        await other.store().aput(NS, "k", {"v": "second"})

    async def change_over(self):
        saver = self.world.open(skew=self.world.random.uniform(-5, 5))
        try:
            report = await (saver.promote("exp", None, [NS]) if self.promotes else saver.restore("s", None, [NS]))
            assert not report.skipped
        except ConflictError:
            self.seen["refusals"] += 1

    async def writer(self):
        def has_compared():
            return any(isinstance(event.request, Get) and "items/" in event.request.key for event in self.world.events)

        while not has_compared():
            await sleep(0)
        await self.world.open().store().aput(NS, "k", {"v": "late"})

    async def check(self):
        assert (await self.world.open().store().aget(NS, "k")).value == {"v": "late"}


@pytest.mark.parametrize("seeds", parts(60, 2000), ids=str)
def test_a_put_beside_a_restore_or_a_promotion_is_never_lost(margins, seeds):
    assert schedules(lambda seed: TakeOverRace(seed).run(), seeds)["refusals"]


@pytest.mark.parametrize("seeds", parts(20, 5000), ids=str)
def test_races_on_an_overlay(monkeypatch, seeds):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    assert schedules(lambda seed: OverlayRace(seed).run(), seeds)["writes in a fork"]


@pytest.mark.parametrize("seeds", parts(20, 5000), ids=str)
def test_races_on_a_restore(monkeypatch, seeds):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    assert schedules(lambda seed: RestoreRace(seed).run(), seeds)["threads that changed over"]
