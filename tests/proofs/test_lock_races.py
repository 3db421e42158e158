"""Pods with wrong clocks count up under one lock. Some stall past their lease, and some die with it."""

from collections import Counter
from contextlib import suppress

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from langgraph_tigris import ConflictError, ThreadBusyError, UnavailableError
from langgraph_tigris._io.waves import delete
from langgraph_tigris._locks import locks
from tests.support.graphs import on
from tests.support.simulation import World, parts, schedules, sleep

LEASE = 30


class LockRace:
    def __init__(self, seed):
        self.world, self.leases, self.seen = World(seed), [], Counter()
        self.random = self.world.random
        if self.random.random() < 0.5:
            self.world.bucket.clock = lambda: float(int(self.world.now))
        self.stalls = self.random.random() < 0.7

    def run(self):
        self.world.race(*(self.pod(2) for _ in range(3)), self.time())
        if not self.stalls and not self.seen["holders that lost the lock"]:
            latest = self.world.open().get_tuple(on("t"))
            assert (latest.checkpoint["channel_values"]["n"] if latest else 0) == self.seen["counts"], (
                "a count was lost"
            )
        return self.seen

    async def time(self):
        """It can pass under any request."""
        for _ in range(6 * self.stalls):
            await sleep(self.random.choice([1, LEASE - 1, LEASE, LEASE + 1]))

    async def pod(self, turns):
        saver = self.world.open(skew=self.random.uniform(-100, 100))
        for _ in range(turns):
            contender = locks.Contender(saver._ctx, "t", LEASE)
            with suppress(ThreadBusyError, UnavailableError):
                lease = await saver._arun(contender.acquire(self.random.choice([0, 5])))
                self.leases.append(lease)
                await self.hold(saver, lease)
                if self.stalls and self.random.random() < 0.2:
                    return
                self.leases.remove(lease)
            await saver._arun(delete([contender.ticket] * bool(contender.ticket)))

    async def hold(self, saver, lease):
        saver._ctx.leases.enter("threads/t/", lease)
        self.check_alone()
        latest = await saver.aget_tuple(on("t"))
        await saver._arun(locks.renew(lease))
        self.check_alone()
        n = latest.checkpoint["channel_values"]["n"] + 1 if latest else 1
        checkpoint = empty_checkpoint() | {"id": f"{n:04}", "channel_values": {"n": n}}
        had_lapsed = lease.lapsed
        try:
            await saver.aput(latest.config if latest else on("t", checkpoint_ns=""), checkpoint, {}, {})
            assert not had_lapsed, "a put went out under a lapsed lease"
            self.seen["counts"] += 1
        except ConflictError:
            assert lease.lapsed
            self.seen["holders that lost the lock"] += 1
        saver._ctx.leases.leave("threads/t/", lease)

    def check_alone(self):
        assert sum(not lease.lapsed for lease in self.leases) <= 1, "two holders"


@pytest.mark.parametrize("seeds", parts(200, 25_000), ids=str)
def test_races_for_a_lock(seeds):
    seen = schedules(lambda seed: LockRace(seed).run(), seeds)
    assert min(seen["counts"], seen["holders that lost the lock"]) > 20


def test_one_of_two_who_come_at_once_gets_it():
    async def contend(world, winners):
        saver = world.open(skew=world.random.uniform(-100, 100))
        with suppress(ThreadBusyError):
            winners.append(await saver._arun(locks.Contender(saver._ctx, "t", LEASE).acquire(0)))

    wins = Counter()
    for seed in range(200):
        world, winners = World(seed), []
        world.race(contend(world, winners), contend(world, winners))
        wins[len(winners)] += 1
    # Both give up only if the loser stalls, with its ticket in place, for as long as the winner waits.
    assert wins.keys() <= {0, 1}
    assert wins[1] > 180
