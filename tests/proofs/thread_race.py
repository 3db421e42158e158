"""A writer, a reader, two pruners, a search, a sweep, a copy, a rekey and a delete on one thread, request by request.

What may be gone is judged from what was asked and when, never by repeating the library's reasoning.
To add an actor, write a coroutine and name it in `Race.run`.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from langgraph_tigris import ConflictError, UnavailableError
from langgraph_tigris._format.limits import GRACE_SECONDS
from tests.support.graphs import on, prose
from tests.support.keys import under
from tests.support.simulation import NEW, OLD, World, sleep

NEVER = float("inf")
IDLE_SECONDS = 2 * GRACE_SECONDS
ROOT = on("t", checkpoint_ns="", user_id="ann")
FIXED = prose(0, 400)
# What LangGraph adds to the config while a graph runs.
RUNNING = {"__pregel_runtime": object()}


@dataclass
class Run:
    """The steps at which a writer began to read its thread, and had read it."""

    began: int
    has_read: float = NEVER


@dataclass
class Written:
    """A checkpoint. `time` is by the clock, and the other moments are steps."""

    id: str
    ns: str
    values: dict
    log: list
    time: float
    started: int
    parent: "Written | None"
    # The root checkpoint that a subgraph call goes with. A lasting subgraph has none.
    caller: "Written | None"
    run: Run
    acknowledged: float = NEVER
    ended: float = NEVER


class Excused(Exception):
    """A DeltaChannel's checkpoint was removed while it was in use, and the call said so."""


class Race:
    def __init__(self, seed):
        self.world = World(seed)
        self.random = self.world.random
        self.replays, self.subgraphs = self.random.random() < 0.5, self.random.random() < 0.5
        self.keep = self.random.randint(1, 2)
        self.written, self.copying, self.pruning = {}, False, False
        self.rekeys, self.rekeying, self.copy_ended = self.random.random() < 0.25, False, -1
        # The steps between which a rekey has said that it is at work. One that fails never takes that back.
        self.rekey = [NEVER, -1]
        self.deletes, self.fences, self.sweeps, self.seen = [], [], [], Counter()

    def run(self):
        self.world.options = under(OLD) if self.rekeys else {}
        self.world.race(self.world.open().setup())
        self.world.race(self.writer(self.random.randint(0, 3)))
        self.world.options = under(NEW, OLD) if self.rekeys else {}
        self.world.delete_failures = self.random.choice([0, 0.1])
        self.world.duplicates = self.random.choice([0, 0.3])
        actors = [self.writer(3), self.reader(), self.pruner(), self.pruner(), self.sweeper(), self.copier()]
        actors += [self.rekeyer()] if self.rekeys else []
        self.world.race(*actors, self.searcher(), *[self.deleter() for _ in range(self.random.random() < 0.5)])
        self.world.delete_failures = self.world.duplicates = 0
        self.world.race(self.afterwards())
        return self.seen

    async def wait(self):
        """Hours may pass under any operation but a put, a copy or a rekey, which the grace period must outlast."""
        await sleep(0)
        putting = self.world.stragglers or any(each.ended == NEVER for each in self.written.values())
        busy = putting or self.copying or self.rekeying
        self.world.now += self.random.choice([0, 0, 70] if busy else [0, 70, GRACE_SECONDS + 1, IDLE_SECONDS + 1])

    async def writer(self, turns):
        saver = self.world.open(skew=self.random.uniform(-20, 20))
        for _ in range(turns):
            await self.wait()
            # A DeltaChannel cannot outlive its thread.
            with suppress(Excused):
                run = Run(self.world.step)
                latest = await self.read(saver, **RUNNING)
                run.has_read = self.world.step
                for _ in range(self.random.randint(1, 3)):
                    latest = await self.put(saver, run, "", latest)
                    if self.subgraphs and self.random.random() < 0.3:
                        await self.run_a_subgraph(saver, latest)
                    await self.wait()

    async def run_a_subgraph(self, saver, root):
        ns = self.random.choice(["lasting", f"call:{root.id}"])
        latest = await self.read(saver, ns, **RUNNING)
        for _ in range(self.random.randint(1, 2)):
            latest = await self.put(saver, root.run, ns, latest, root)

    async def put(self, saver, run, ns, parent, root=None):
        number = len(self.written)
        config = on("t", checkpoint_ns=ns, checkpoint_id=parent and parent.id, user_id="ann", **RUNNING)
        values = {"chat": [*(parent.values["chat"] if parent else []), prose(number, 60)], "fixed": FIXED}
        log = [*parent.log, parent.id] if parent else []
        checkpoint = empty_checkpoint() | {"id": f"{number:04}", "channel_values": dict(values)}
        checkpoint["channel_versions"] = {"chat": number, "fixed": 0}
        metadata = {"parents": {"": root.id} if root else {}}
        if parent:
            # As in LangGraph, a step that is run again is the same task.
            await saver.aput_writes(config, [("log", parent.id)], "task")
        if self.replays:
            checkpoint["channel_versions"]["log"], metadata["counters_since_delta_snapshot"] = number, {"log": (1, 1)}
            if not parent or self.random.random() < 0.2:
                checkpoint["channel_values"]["log"] = _DeltaSnapshot(log)
        caller = root if ":" in ns else None
        mine = Written(checkpoint["id"], ns, values, log, self.world.now, self.world.step, parent, caller, run)
        self.written[mine.id] = mine
        try:
            await saver.aput(config, checkpoint, metadata, {"chat": number})
            mine.acknowledged = self.world.step
            # A subgraph's put can follow one of its own that landed late. Then the root's next put raises.
            assert not self.is_fenced_off(mine, mine.started) or (ns and parent.ended > self.fences[0][0]), "not fenced"
        except ConflictError:
            self.seen["puts that a fence stopped"] += self.may_be_fenced_off(mine)
            assert self.may_be_fenced_off(mine) or (self.replays and self.may_be_gone(parent, pruned=False))
            raise Excused from None
        finally:
            mine.ended = self.world.step
        return mine

    def of(self, ns):
        return [each for each in self.written.values() if each.ns == ns]

    def may_be_gone(self, mine, pruned=True):
        newer = sum(other.id > mine.id for other in self.of(mine.ns))
        return (
            (pruned and self.pruning and newer >= self.keep)
            or any(ended >= mine.started for _, ended in self.deletes)
            or self.may_be_fenced_off(mine)
            or self.may_have_expired(mine)
            or (mine.caller is not None and self.may_be_gone(mine.caller))
        )

    def may_be_fenced_off(self, mine):
        """A delete beside a rekey has a fence, whether or not it asked for one."""
        beside_a_rekey = [end for start, end in self.deletes if start <= self.rekey[1] and self.rekey[0] <= end]
        return any(ended >= mine.run.began for ended in [*beside_a_rekey, *(ended for _, ended, _ in self.fences)])

    def is_fenced_off(self, mine, since):
        """Its run began before a fence that was up at that step. A sweep may take a fence after the grace period."""
        return any(
            mine.run.has_read <= began and ended <= since and self.world.now - time < GRACE_SECONDS
            for began, ended, time in self.fences
        )

    def may_have_expired(self, mine):
        return any(min(ended, self.world.now) - mine.time >= IDLE_SECONDS for (ended,) in self.sweeps)

    def newest(self, ns, since):
        """Those that a read of the latest checkpoint may give, if it began at that step. None is the empty thread."""
        sure = [e.id for e in self.of(ns) if e.acknowledged <= since and not self.may_be_gone(e, pruned=False)]
        return [each for each in self.of(ns) if each.id >= max(sure, default="")] + ([] if sure else [None])

    async def read(self, saver, ns="", **running):
        since = self.world.step
        found = await saver.aget_tuple(on("t", checkpoint_ns=ns, **running))
        assert running or not (found and self.is_fenced_off(self.written[found.checkpoint["id"]], since)), "came back"
        assert (found and self.written[found.checkpoint["id"]]) in self.newest(ns, since), "rolled back"
        return found and await self.check(saver, found)

    async def read_by_id(self, saver, mine):
        since = self.world.step
        try:
            found = await saver.aget_tuple(on("t", checkpoint_ns=mine.ns, checkpoint_id=mine.id))
        except ConflictError:
            assert self.replays
            assert self.may_be_gone(mine)
            raise Excused from None
        if found:
            assert not self.is_fenced_off(mine, since), "came back"
            assert await self.check(saver, found) is mine
        else:
            assert mine.acknowledged > since or self.may_be_gone(mine), "lost"

    async def check(self, saver, found):
        mine, values = self.written[found.checkpoint["id"]], dict(found.checkpoint["channel_values"])
        snapshot = values.pop("log", None)
        assert (found.config["configurable"]["checkpoint_ns"], values) == (mine.ns, mine.values)
        if snapshot is not None:
            assert snapshot.value == mine.log
        elif self.replays:
            try:
                history = (await saver.aget_delta_channel_history(config=found.config, channels=["log"]))["log"]
            except ConflictError:
                assert self.may_be_gone(mine)
                raise Excused from None
            assert history["seed"].value + [value for _, _, value in history["writes"]] == mine.log
        self.seen["states checked"] += 1
        self.seen["states of subgraphs"] += bool(mine.ns)
        return mine

    async def check_history(self, saver, thread_id, limit=None):
        """Gives the checkpoints that `list` shows."""
        shown = []
        async for found in saver.alist(on(thread_id), limit=limit):
            shown.append(await self.check(saver, found))
        return shown

    async def reader(self):
        saver = self.world.open(cache_bytes=self.random.choice([0, 1 << 20]))
        for _ in range(4):
            await self.wait()
            with suppress(Excused):
                await self.read(saver)
                if self.written:
                    mine = self.random.choice([*self.written.values()])
                    await self.read_by_id(saver, mine)
                    if mine.ns:
                        await self.read(saver, mine.ns)
                await self.check_history(saver, "t", limit=3)

    async def searcher(self):
        saver = self.world.open()
        for _ in range(3):
            await self.wait()
            await self.search(saver)

    async def search(self, saver):
        since = self.world.step
        rows = await saver.search_threads(self.random.choice([None, {"user_id": "ann"}]))
        shown = next(
            (self.written[row.config["configurable"]["checkpoint_id"]] for row in rows if row.thread_id == "t"), None
        )
        assert not (shown and self.is_fenced_off(shown, since)), "came back"
        # As docs/reliability.md states it: a delete can take the entries of a put that is under way.
        beside = [e for e in self.of("") if any(e.started <= end and start <= e.ended for start, end in self.deletes)]
        if shown is None and beside and None not in self.newest("", since):
            self.seen["searches that missed a put beside a delete"] += 1
        else:
            assert shown in self.newest("", since), "the search is wrong"
            self.seen["searches checked"] += 1

    async def pruner(self):
        saver = self.world.open()
        for _ in range(2):
            await self.wait()
            self.pruning = True
            with suppress(UnavailableError):
                report = await saver.aprune(["t"], keep_last=self.keep)
                assert report.skipped == {}
                self.seen["objects freed"] += report.objects

    async def sweeper(self):
        saver = self.world.open()
        for _ in range(2):
            await self.wait()
            self.sweeps.append(span := [NEVER])
            with suppress(UnavailableError):
                self.seen["threads expired"] += len((await saver.sweep(IDLE_SECONDS)).threads)
            span[0] = self.world.now

    async def rekeyer(self):
        await self.wait()
        self.rekeying, since = True, self.world.step
        self.rekey = [since, NEVER]
        with suppress(UnavailableError):
            report = await self.world.open().rekey()
            self.rekey[1] = self.world.step
            # It names a thread that is being deleted. A copy deletes what it has made if it starts again or gives up.
            is_going = {"t": any(ended >= since for _, ended in self.deletes)}
            is_going["copy"] = self.copying or self.copy_ended >= since or self.seen["copies refused"]
            assert all(is_going.get(name) for name in report.skipped), report.skipped
            self.seen["objects rekeyed"] += report.objects
        self.rekeying = False

    async def deleter(self):
        await self.wait()
        self.deletes.append(span := [self.world.step, NEVER])
        fence = [self.world.step, NEVER, self.world.now] if self.random.random() < 0.5 else []
        self.fences += [fence] * bool(fence)
        while span[1] == NEVER:
            try:
                await self.world.open().adelete_thread("t", fence=bool(fence))
                # As docs/reliability.md states it: a late copy of a PUT can outlast the delete, until it is undone.
                late = list(self.world.stragglers)
                while any(copy is request for copy in self.world.stragglers for request in late):
                    await sleep(0)
                span[1] = self.world.step
                fence[1:2] = [self.world.step]
            except UnavailableError:
                self.seen["deletes that failed halfway"] += 1

    async def copier(self):
        saver = self.world.open()
        await self.wait()
        self.copying, since = True, self.world.step
        try:
            await saver.acopy_thread("t", "copy")
            # Decided now, since what the source loses from here on is no excuse for the copy.
            owed = {e.id for e in self.written.values() if e.acknowledged <= since and not self.may_be_gone(e)}
            newest = {ns: self.newest(ns, since) for ns in {each.ns for each in self.written.values()}}
            shown = await self.check_history(saver, "copy")
            assert owed <= {each.id for each in shown}, "the copy lacks a checkpoint"
            for ns, allowed in newest.items():
                assert next((each for each in shown if each.ns == ns), None) in allowed, "the copy is rolled back"
            self.seen["checkpoints owed to a copy"] += len(owed)
        except (ConflictError, UnavailableError):
            self.seen["copies refused"] += 1
        except Excused:
            pass
        self.copying, self.copy_ended = False, self.world.step

    async def afterwards(self):
        if self.rekeys:
            # A copy that outlasts the rekey has the old bytes.
            assert not any((await self.world.open().rekey()).unreached)
            self.world.options = under(NEW)
        saver = self.world.open()
        # As docs/reliability.md states it: a delete can take a put's index entry, which the next sweep puts back.
        if lost := [each.object_key for each in (await saver.verify("t")).problems if each.kind != "orphaned"]:
            assert [key for key in lost if not key.startswith(("index/", "recent/", "threads/t/tags/"))] == []
            assert any(
                e.started <= end and start <= e.ended for e in self.written.values() for start, end in self.deletes
            )
            self.seen["index entries lost to a delete"] += 1
            self.world.now += GRACE_SECONDS + 1
            await saver.sweep()
            assert (await saver.verify("t")).ok
        for ns in dict.fromkeys(each.ns for each in self.written.values()):
            await self.read(saver, ns)
        for mine in self.written.values():
            with suppress(Excused):
                await self.read_by_id(saver, mine)
        if await saver.aget_tuple(ROOT):
            assert "t" in [row.thread_id for row in await saver.search_threads({"user_id": "ann"})]
            assert "t" in [thread.thread_id async for thread in saver.threads(user_id="ann")]
        for _ in range(4):
            self.world.now += GRACE_SECONDS + 1
            await saver.sweep(1)
        assert self.world.keys() == self.world.keys("upgraded/")
