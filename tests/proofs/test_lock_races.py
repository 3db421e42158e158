"""Pods with wrong clocks take turns on one thread, as default runs, `lock()` blocks and single puts.

Each turn adds its name to the thread. Some pods freeze on return, some stall past their lease, and some die with it.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from langgraph_tigris import ConflictError, ThreadBusyError, UnavailableError
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._io.requests import Later, Put, Sleep
from langgraph_tigris._io.waves import relayed
from langgraph_tigris._locks import locks
from langgraph_tigris._locks.holder import Holder
from langgraph_tigris._locks.tickets import RUN_SECONDS
from langgraph_tigris._runs import get, running
from langgraph_tigris._runs.put import CheckpointPut
from tests.support import runs
from tests.support.graphs import on
from tests.support.simulation import World, parts, schedules, sleep

ROOT = on("t", checkpoint_ns="")


@dataclass
class Turn:
    name: str
    # The step at which it arrived.
    began: int
    holder: Holder | None = None
    is_acknowledged: bool = False


class Died(Exception):
    pass


def names_in(saved):
    """A turn that stops at a question leaves its name in a write, and the next checkpoint takes it in."""
    if saved is None:
        return []
    return [*saved.checkpoint["channel_values"]["names"], *(name for _, _, name in saved.pending_writes)]


class LockRace:
    def __init__(self, seed):
        self.world, self.turns, self.seen = World(seed), [], Counter()
        self.random = self.world.random
        if self.random.random() < 0.5:
            self.world.bucket.clock = lambda: float(int(self.world.now))
        self.linger, self.can_claim = self.random.choice(
            [(1.0, None), (1.0, True), (1.0, True), (1.0, False), (0, None)]
        )
        self.stalls, self.deletes = self.random.random() < 0.4, self.random.random() < 0.25
        self.skew = self.random.choice([0, 2, 100])
        # The checkpoints whose puts were refused.
        self.losers = set()

    def run(self):
        pods = [Pod(self) for _ in range(3)]
        for pod in pods:
            self.world.race(pod.take_turns(self.random.randint(0, 1)))
            self.check_free()
        others = [self.keeper(), self.sweeper(), self.time()] if self.stalls else [self.sweeper()]
        others += [self.deleter()] if self.deletes else []
        self.world.race(*(pod.take_turns(2) for pod in pods), *others)
        self.check_free()
        latest = self.world.open().get_tuple(ROOT)
        self.check_nothing_is_lost(latest)
        assert not (latest and latest.checkpoint["id"] in self.losers), "a loser is the latest"
        # Whatever has happened, the thread is free within a lease.
        self.world.now += RUN_SECONDS + 2
        assert self.is_free(), "locked for good"
        return self.seen

    def open(self):
        saver = self.world.open(
            skew=self.random.uniform(-self.skew, self.skew), wait_seconds=self.random.choice([0, 5])
        )
        saver._ctx.leases.linger_seconds, saver._ctx.leases.can_claim = self.linger, self.can_claim
        return saver

    async def time(self):
        """It can pass under any request."""
        for _ in range(6):
            for _ in range(self.random.randint(0, 8)):
                await sleep(0)
            await sleep(self.random.choice([1, 2, RUN_SECONDS - 1, RUN_SECONDS, RUN_SECONDS + 1]))

    async def keeper(self):
        saver = self.open()
        for _ in range(10):
            await sleep(0)
            for turn in self.holding():
                lease = turn.holder.tenure and turn.holder.tenure.lease
                if lease and not lease.is_over:
                    lease.is_being_renewed = True
                    await saver._arun(locks.renew(lease))
                    lease.is_being_renewed = False

    async def sweeper(self):
        await self.open().sweep()

    async def deleter(self):
        for _ in range(self.random.randint(0, 20)):
            await sleep(0)
        await self.open().adelete_thread("t")
        self.seen["deletes"] += 1

    def may_be_deleted(self, turn):
        return any(
            isinstance(event.request, Put) and "!fence" in event.request.key
            for event in self.world.events[turn.began :]
        )

    def holding(self):
        return [turn for turn in self.turns if turn.holder and turn.holder.holds]

    def check_alone(self):
        """A delete ends a run's lease, and leaves that of a `lock()` block."""
        holding = [turn for turn in self.holding() if turn.holder.lock_seconds or not self.may_be_deleted(turn)]
        assert len(holding) <= 1, "two holders"

    def check_nothing_is_lost(self, saved):
        owed = {turn.name for turn in self.turns if turn.is_acknowledged and not self.may_be_deleted(turn)}
        assert owed <= set(names_in(saved)), "an acknowledged turn is missing"

    def is_free(self):
        with suppress(ThreadBusyError):
            ctx = (saver := self.open())._ctx
            saver._run((holder := Holder(NamespaceRef.of(ctx, "t", ""))).enter(ctx, 0))
            saver._run(holder.leave(ctx))
            return True

    def check_free(self):
        if not (self.seen["deaths"] or self.seen["turns that outlasted a lease"]):
            world, self.world = self.world, self.world.clone()
            assert self.is_free(), "left locked"
            self.world = world


class Pod:
    def __init__(self, race):
        self.race, self.random, self.saver = race, race.random, race.open()
        self.freezes = self.random.random() < 0.4

    @property
    def ctx(self):
        return self.saver._ctx

    async def do(self, op):
        def without_background_work(wave):
            return (yield [Sleep(0)] if wave and isinstance(wave[0], Later) else wave)

        return await self.saver._arun(relayed(op, without_background_work) if self.freezes else op)

    async def take_turns(self, count):
        race = self.race
        for _ in range(count):
            if self.random.random() < 0.2:
                self.saver = race.open()
            race.turns.append(turn := Turn(f"turn {len(race.turns)}", race.world.step))
            kind, started = self.random.choice([self.run, self.run, self.run, self.lock, self.update]), race.world.now
            try:
                await kind(turn)
                race.seen[kind.__name__] += 1
            except Died:
                race.seen["deaths"] += 1
                self.saver = race.open()
            except ThreadBusyError:
                race.seen["turns that gave up"] += 1
            except (ConflictError, UnavailableError):
                race.seen["turns refused"] += 1
                is_late = race.world.now - started >= RUN_SECONDS
                assert kind != self.run or is_late or race.stalls or race.may_be_deleted(turn), "refused for no reason"
            race.seen["turns that outlasted a lease"] += race.world.now - started >= RUN_SECONDS

    def may_die(self):
        if self.race.stalls and self.random.random() < 0.05:
            raise Died

    async def run(self, turn):
        runtime = {"__pregel_runtime": SimpleNamespace(control=object())}
        run = runs.start(self.saver, config := on("t", checkpoint_ns="", **runtime))
        turn.holder = turn.holder or run.holder
        try:
            is_kept = await self.steps(turn, run, await self.do(get.begin(self.ctx, run, config)), runtime)
        except Died:
            runs.forget(self.saver, run)
            raise
        except (ConflictError, UnavailableError) as error:
            await self.do(runs.end(self.saver, run, error))
            raise
        # What has been stored is what a node may rely on, even before the caller hears of it.
        turn.is_acknowledged = is_kept
        await self.do(runs.end(self.saver, run))

    async def steps(self, turn, run, saved, runtime):
        # Here the first node starts.
        self.race.check_alone()
        if not self.race.may_be_deleted(turn):
            self.race.check_nothing_is_lost(saved)
        names, parent_id = [*names_in(saved), turn.name], saved and saved.checkpoint["id"]
        if saved and self.random.random() < 0.25:
            config = on("t", checkpoint_ns="", checkpoint_id=parent_id, **runtime)
            await self.saver.aput_writes(config, [("__interrupt__", turn.name)], turn.name)
            # Past its lease, a question may have been passed over by the next message, as it may at any later time.
            return run.holder.holds
        for is_last in [False] * self.random.randint(0, 2) + [self.random.random() < 0.8]:
            self.may_die()
            parent_id = await self.put(parent_id, names, is_last, runtime)
            self.race.check_alone()
        self.race.seen["implied releases"] += bool(run.holder.tenure and run.holder.tenure.is_closed)
        return True

    async def put(self, parent_id, names, is_last=True, runtime=None):
        # As LangGraph's ids do, they come from the pod's clock, and are kept above the parent's.
        number = max(int(self.ctx.clock() * 1e6), int((parent_id or "0").partition("-")[0]) + 1)
        checkpoint = empty_checkpoint() | {
            "id": f"{number}-{self.random.getrandbits(32):08x}",
            "channel_values": {"names": names} | ({} if is_last else {"branch:to:next": None}),
            "channel_versions": {"__start__": 1, "names": number, "branch:to:next": number},
        }
        config = on("t", checkpoint_ns="", checkpoint_id=parent_id, **runtime or {})
        put = CheckpointPut(self.ctx, config, checkpoint, {}, checkpoint["channel_versions"])
        try:
            await self.do(put.run())
        except ConflictError:
            if not put.writer.is_followed:
                self.race.losers.add(checkpoint["id"])
            raise
        return checkpoint["id"]

    async def update(self, turn):
        saved = await self.saver.aget_tuple(ROOT)
        await self.put(saved and saved.checkpoint["id"], [*names_in(saved), turn.name])
        turn.is_acknowledged = True

    async def lock(self, turn):
        turn.holder = holder = Holder(NamespaceRef.of(self.ctx, "t", ""), lock_seconds=RUN_SECONDS)
        await self.do(holder.enter(self.ctx, self.ctx.wait_seconds))
        running.enter_block(self.ctx, holder)
        try:
            self.race.check_alone()
            await self.random.choice([self.run, self.update, lambda turn: sleep(0)])(turn)
        except (ConflictError, UnavailableError):
            await self.do(holder.leave(self.ctx))
            raise
        finally:
            running.leave_block(self.ctx, holder)
        await self.do(holder.leave(self.ctx))


@pytest.mark.parametrize("seeds", parts(100, 25_000), ids=str)
def test_races_for_a_thread(seeds):
    seen = schedules(lambda seed: LockRace(seed).run(), seeds)
    expected = ["run", "lock", "update", "implied releases", "deaths", "deletes", "turns refused", "turns that gave up"]
    assert min(seen[each] for each in expected) > 3


@pytest.mark.parametrize("linger_seconds", [0, 1.0])
def test_one_of_two_who_come_at_once_gets_it(linger_seconds):
    async def contend(world, winners):
        ctx = (saver := world.open(skew=world.random.uniform(-100, 100)))._ctx
        ctx.leases.linger_seconds = linger_seconds
        with suppress(ThreadBusyError):
            winners.append(await saver._arun(Holder(NamespaceRef.of(ctx, "t", "")).enter(ctx, 0)))

    wins = Counter()
    for seed in range(100):
        world, winners = World(seed), []
        world.race(contend(world, winners), contend(world, winners))
        wins[len(winners)] += 1
    # Both give up only if the loser stalls, with its ticket in place, for as long as the winner waits.
    assert wins.keys() <= {0, 1}
    assert wins[1] > 90
