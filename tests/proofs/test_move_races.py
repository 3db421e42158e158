"""Pods with a fallback count up under a lock, beside a migration, a rekey, a prune, a sweep and a removal."""

import re
import threading
from collections import Counter
from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_tigris import ConflictError, TigrisSaver, UnavailableError, migrate
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.waves import delete
from langgraph_tigris._locks import locks
from langgraph_tigris._migrate.bucket_move import BucketMove
from langgraph_tigris._migrate.faults import MigrationSide
from langgraph_tigris._migrate.importers import exclusive, staging
from langgraph_tigris._migrate.readers.choice import reader_of
from tests.support.graphs import on
from tests.support.keys import under
from tests.support.simulation import NEW, OLD, World, parts, schedules

NEVER = float("inf")


class MoveRace:
    def __init__(self, seed):
        self.world, self.old, self.seen = World(seed), InMemorySaver(), Counter()
        self.random, self.count = self.world.random, 0
        # What the thread holds, by the step at which it was acknowledged.
        self.acknowledged, self.removal = [], [NEVER, NEVER]

    def run(self):
        self.world.options = under(OLD)
        self.world.open(TigrisSaver).setup()
        for _ in range(self.random.randint(1, 3)):
            self.old.put(*self.next_after(self.old.get_tuple(on("t")), "old"))
            if self.random.random() < 0.3:
                migrate(self.old, self.world.open(TigrisSaver))
        self.first = self.log_of(self.old.get_tuple(on("t")))
        self.world.options, self.world.duplicates = under(NEW, OLD), self.random.choice([0, 0.2])
        actors = [self.pod(), self.pod(), self.reader(), self.migration(), self.rekeyer(), self.cleaner()]
        self.world.race(*actors, *[self.remover() for _ in range(self.random.random() < 0.4)])
        self.world.race(self.afterwards())
        return self.seen

    def open(self):
        return self.world.open(skew=self.random.uniform(-20, 20), fallback=self.old)

    async def patiently(self, call):
        """The clock runs while others wait, so an import can stand still past its lease."""
        while True:
            try:
                return await call()
            except UnavailableError as error:
                if not re.search("stood still|longer than its lease", str(error)):
                    raise
                self.seen["imports that stood still"] += 1

    def log_of(self, latest):
        return latest.checkpoint["channel_values"]["log"] if latest else []

    def next_after(self, latest, side):
        self.count += 1
        checkpoint = empty_checkpoint() | {"id": f"{self.count:04}", "channel_versions": {"log": self.count}}
        checkpoint["ts"] = datetime.fromtimestamp(self.world.now, UTC).isoformat()
        checkpoint["channel_values"] = {"log": [*self.log_of(latest), f"{side} {self.count}"]}
        # What LangGraph adds to the config while a graph runs.
        running = {"__pregel_runtime": object(), "checkpoint_id": latest and latest.checkpoint["id"]}
        return on("t", checkpoint_ns="", **running), checkpoint, {"user_id": "ann"}, {"log": self.count}

    async def read(self, saver, **running):
        since = self.world.step
        log = self.log_of(latest := await self.patiently(lambda: saver.aget_tuple(on("t", **running))))
        if self.removal[0] > self.world.step:
            owed = max((each for step, each in self.acknowledged if step <= since), key=len, default=self.first)
            assert log[: len(owed)] == owed, "lost"
            self.seen["states checked"] += 1
        elif self.removal[1] <= since:
            assert not [each for each in log if each.startswith("old")], "came back"
            self.seen["states checked after a removal"] += 1
        return latest

    async def pod(self):
        saver = self.open()
        for _ in range(2):
            contender = locks.Contender(saver._ctx, "t", 3000, "pods/")
            await saver._arun(contender.acquire(3000))
            try:
                arguments = self.next_after(await self.read(saver, __pregel_runtime=object()), "new")
                await saver.aput(*arguments)
                self.acknowledged.append((self.world.step, arguments[1]["channel_values"]["log"]))
            except ConflictError:
                assert self.removal[0] <= self.world.step
            await saver._arun(delete([contender.ticket]))

    async def reader(self):
        for _ in range(3):
            await self.read(self.open())

    async def migration(self):
        """`migrate` has threads of its own, so this takes the operation that each of them runs."""
        sides = MigrationSide("source"), MigrationSide("target")
        move = BucketMove(reader_of(self.old), sides[0], self.world.open(), sides[1], False, threading.Event())
        try:
            report = await self.patiently(lambda: move.into._arun(move.move("t", move.old.outline("t"))))
            self.seen["checkpoints that the migration brought"] += report.copied
        except ConflictError:
            assert self.removal[0] <= self.world.step

    async def rekeyer(self):
        self.seen["objects rekeyed"] += (await self.open().rekey()).objects

    async def cleaner(self):
        await self.patiently(lambda: self.open().aprune(["t"], keep_last=1))
        await self.open().sweep()

    async def remover(self):
        self.removal[0] = self.world.step
        await self.patiently(lambda: self.open().adelete_thread("t"))
        self.removal[1] = self.world.step

    async def afterwards(self):
        self.world.duplicates = 0
        await self.migration()
        await self.rekeyer()
        self.world.options = under(NEW)
        for _ in range(2):
            await self.read(self.open())
            self.world.now += GRACE_SECONDS + 1
            await self.open().sweep()
        assert (await self.open().verify()).ok


@pytest.mark.parametrize("seeds", parts(15, 5000), ids=str)
@pytest.mark.parametrize("batch_bytes", [1, staging.BATCH_BYTES])
def test_races_on_a_thread_that_moves_in(seeds, batch_bytes, monkeypatch):
    monkeypatch.setattr(staging, "BATCH_BYTES", batch_bytes)
    # The schedule can stall five importers in a row past their leases. A waiter sits that out, and must then succeed.
    monkeypatch.setattr(exclusive, "WAIT_SECONDS", 3000)
    seen = schedules(lambda seed: MoveRace(seed).run(), seeds)
    assert seen.keys() >= {"states checked", "states checked after a removal", "objects rekeyed"}
