"""A writer, a reader, a rename, a search, a copy, a rekey and every kind of removal on one thread, request by request.

What may be gone is judged from what was asked and when, never by repeating the library's reasoning.
To add an actor, write a coroutine and name it in `Race.run`.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from langgraph_tigris import ConflictError, UnavailableError
from langgraph_tigris._format.limits import FIRST_RUN_SECONDS, GRACE_SECONDS
from langgraph_tigris._io import notes
from langgraph_tigris._io.requests import Put
from langgraph_tigris._retention.upkeep import Upkeep
from langgraph_tigris._runs import get
from langgraph_tigris._runs.put import CheckpointPut
from tests.support import runs
from tests.support.graphs import on, prose
from tests.support.keys import under
from tests.support.simulation import NEW, OLD, World, sleep

NEVER = float("inf")
IDLE_SECONDS = 2 * GRACE_SECONDS
ROOT = on("t", checkpoint_ns="", user_id="ann")
FIXED = prose(0, 400)


@dataclass
class Run:
    """The steps at which a writer began to read its thread, and had read it."""

    began: int
    time: float = 0
    has_read: float = NEVER
    recognized: object = None
    # What LangGraph adds to the config while a graph runs.
    running: dict = field(default_factory=lambda: {"__pregel_runtime": SimpleNamespace(control=object())})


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
    """A checkpoint was removed while it was in use, and the call said so."""


class Race:
    def __init__(self, seed):
        self.world = World(seed)
        self.random = self.world.random
        self.replays, self.subgraphs = self.random.random() < 0.5, self.random.random() < 0.5
        # Where hours pass, almost any checkpoint may have expired, and little is owed to a reader or a copy.
        self.waits = [0, 0, 70] if seed % 5 == 0 else [0, 0, 70, GRACE_SECONDS + 1, IDLE_SECONDS + 1]
        self.keep = self.random.randint(1, 2)
        self.written, self.pruning = {}, False
        self.rekeys = self.random.random() < 0.25
        self.deletes, self.sweeps, self.seen = [], [], Counter()

    def run(self):
        self.world.options = under(OLD) if self.rekeys else {}
        self.world.race(self.world.open().setup())
        self.world.race(self.writer(self.random.randint(0, 3), self.open()))
        self.world.options = under(NEW, OLD) if self.rekeys else {}
        self.world.delete_failures = self.random.choice([0, 0.1])
        self.world.duplicates = self.random.choice([0, 0.3])
        # Half of the reads are made in the writer's own process.
        saver = self.open()
        actors = [
            self.writer(3, saver),
            self.reader(self.random.choice([saver, self.open()])),
            self.pruner(),
            self.pruner(),
            self.sweeper(),
            self.copier(),
            self.collector(),
            self.renamer(),
        ]
        actors += [self.rekeyer()] if self.rekeys else []
        self.world.race(*actors, self.searcher(), *[self.deleter() for _ in range(self.random.random() < 0.5)])
        self.world.delete_failures = self.world.duplicates = 0
        self.world.race(self.afterwards())
        return self.seen

    def open(self):
        return self.world.open(skew=self.random.uniform(-20, 20), cache_bytes=self.random.choice([0, 1 << 20]))

    async def wait(self):
        """Hours may pass under any request."""
        await sleep(0)
        self.world.now += self.random.choice(self.waits)

    async def writer(self, turns, saver):
        for _ in range(turns):
            await self.wait()
            run = Run(self.world.step, self.world.now)
            # LangChain's callbacks show half of the runs. The others take the lease for each put.
            if self.random.random() < 0.5:
                run.recognized = runs.start(saver, on("t", checkpoint_ns="", **run.running))
                self.seen["recognized runs"] += 1
            try:
                await self.steps(saver, run)
            except Excused as error:
                await self.end(saver, run, error)
            except UnavailableError as error:
                # A minute may pass while it takes a lease, and the delete of a ticket may fail.
                if not ("longer than its lease" in str(error) or str(error) == "refused"):
                    raise
                await self.end(saver, run, error)
            else:
                await self.end(saver, run, None)

    async def steps(self, saver, run):
        latest = await self.read(saver, recognized=run.recognized, **run.running)
        run.has_read = self.world.step
        for _ in range(self.random.randint(1, 3)):
            latest = await self.put(saver, run, "", latest)
            if self.subgraphs and self.random.random() < 0.3:
                await self.run_a_subgraph(saver, latest)
            await self.wait()

    async def end(self, saver, run, error):
        if run.recognized:
            with suppress(UnavailableError):
                await saver._arun(runs.end(saver, run.recognized, error))

    async def run_a_subgraph(self, saver, root):
        ns = self.random.choice(["lasting", f"call:{root.id}"])
        latest = await self.read(saver, ns, **root.run.running)
        for _ in range(self.random.randint(1, 2)):
            latest = await self.put(saver, root.run, ns, latest, root)

    async def put(self, saver, run, ns, parent, root=None):
        number = len(self.written)
        config = on("t", checkpoint_ns=ns, checkpoint_id=parent and parent.id, user_id="ann", **run.running)
        values = {"chat": [*(parent.values["chat"] if parent else []), prose(number, 60)], "fixed": FIXED}
        log = [*parent.log, parent.id] if parent else []
        checkpoint = empty_checkpoint() | {"id": f"{number:04}", "channel_values": dict(values)}
        checkpoint["channel_versions"] = {"chat": number, "fixed": 0}
        metadata = {"parents": {"": root.id} if root else {}}
        if parent:
            # As in LangGraph, a step that is run again is the same task.
            await self.put_writes(saver, config, run, parent)
        if self.replays:
            checkpoint["channel_versions"]["log"], metadata["counters_since_delta_snapshot"] = number, {"log": (1, 1)}
            if not parent or self.random.random() < 0.2:
                checkpoint["channel_values"]["log"] = _DeltaSnapshot(log)
        caller = root if ":" in ns else None
        mine = Written(checkpoint["id"], ns, values, log, self.world.now, self.world.step, parent, caller, run)
        self.written[mine.id] = mine
        try:
            await saver._arun(CheckpointPut(saver._ctx, config, checkpoint, metadata, {"chat": number}).run())
            mine.acknowledged = self.world.step
            assert not self.is_fenced_off(mine, mine.started), "not stopped"
        except ConflictError:
            self.seen["puts that a fence stopped"] += self.may_be_fenced_off(run)
            assert self.may_be_stopped(run, parent or root)
            raise Excused from None
        finally:
            mine.ended = self.world.step
        return mine

    async def put_writes(self, saver, config, run, parent):
        try:
            await saver.aput_writes(config, [("log", parent.id)], "task")
        except ConflictError:
            assert self.may_be_stopped(run, parent)
            raise Excused from None

    def may_be_stopped(self, run, parent):
        own = (each for each in self.of("") if each.run is run and each.acknowledged < NEVER)
        if parent is None and self.world.now - run.time >= GRACE_SECONDS:
            # With nothing stored, it cannot tell whether a fence has come and gone.
            return True
        return self.may_be_fenced_off(run) or any(map(self.may_have_expired, filter(None, [parent, *own])))

    def of(self, ns):
        return [each for each in self.written.values() if each.ns == ns]

    def may_be_gone(self, mine, pruned=True):
        newer = sum(other.id > mine.id for other in self.of(mine.ns))
        return (
            (pruned and self.pruning and newer >= self.keep)
            or self.may_be_fenced_off(mine.run)
            or self.may_have_expired(mine)
            or (mine.caller is not None and self.may_be_gone(mine.caller))
        )

    def may_be_fenced_off(self, run):
        """A run that began after the last fence had landed is safe, even while that delete still clears the thread."""
        fences = (event for event in self.world.events if "threads/t/root/!fence" in getattr(event.request, "key", ""))
        return any(isinstance(event.request, Put) and event.step >= run.began for event in fences)

    def is_fenced_off(self, mine, since):
        """Its run began before a delete that had ended at that step."""
        return any(mine.run.has_read <= began and ended <= since for began, ended, _ in self.deletes)

    def may_have_expired(self, mine):
        return any(min(ended, self.world.now) - mine.time >= IDLE_SECONDS for (ended,) in self.sweeps)

    def newest(self, ns, since):
        """Those that a read of the latest checkpoint may give, if it began at that step. None is the empty thread."""
        sure = [e.id for e in self.of(ns) if e.acknowledged <= since and not self.may_be_gone(e, pruned=False)]
        return [each for each in self.of(ns) if each.id >= max(sure, default="")] + ([] if sure else [None])

    async def read(self, saver, ns="", recognized=None, **running):
        since, config = self.world.step, on("t", checkpoint_ns=ns, **running)
        try:
            found = await (
                saver._arun(get.begin(saver._ctx, recognized, config)) if recognized else saver.aget_tuple(config)
            )
        except ConflictError as error:
            # Hours may pass under a run's first read, and no keeper renews its lease here.
            if recognized and "longer than this run's lease" in str(error):
                raise Excused from None
            raise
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

    async def reader(self, saver):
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

    async def collector(self):
        """What any process that writes does in the background."""
        saver = self.world.open()
        for _ in range(2):
            await self.wait()
            self.sweeps.append(span := [NEVER])
            with suppress(UnavailableError):
                await saver._arun(Upkeep(saver._ctx, notes.THREADS, IDLE_SECONDS).run())
            span[0] = self.world.now

    async def renamer(self):
        saver = self.open()
        for title in range(2):
            await self.wait()
            run, time = Run(self.world.step), self.world.now
            try:
                await saver.update_thread("t", {"title": title})
                summary = await saver.get_thread("t")
                is_kept = summary is None or summary.metadata.get("title") == title
                self.seen["titles checked"] += summary is not None
            except ConflictError:
                is_kept = False
            except UnavailableError:
                continue
            is_old = any(each.time <= time and self.may_have_expired(each) for each in self.of(""))
            assert is_kept or self.may_be_fenced_off(run) or is_old, "the title is lost"

    async def rekeyer(self):
        await self.wait()
        with suppress(UnavailableError):
            report = await self.world.open().rekey()
            assert report.skipped == {}
            self.seen["objects rekeyed"] += report.objects

    async def deleter(self):
        await self.wait()
        self.deletes.append(span := [self.world.step, NEVER, self.world.now])
        while span[1] == NEVER:
            try:
                await self.world.open().adelete_thread("t")
                span[1] = self.world.step
            except UnavailableError:
                self.seen["deletes that failed halfway"] += 1

    async def copier(self):
        saver = self.world.open()
        await self.wait()
        since = self.world.step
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

    async def afterwards(self):
        if self.rekeys:
            # A copy that outlasts the rekey has the old bytes.
            assert not any((await self.world.open().rekey()).unreached)
            self.world.options = under(NEW)
        saver = self.world.open()
        assert (await saver.verify("t")).ok
        for ns in dict.fromkeys(each.ns for each in self.written.values()):
            await self.read(saver, ns)
        for mine in self.written.values():
            with suppress(Excused):
                await self.read_by_id(saver, mine)
        if await saver.aget_tuple(ROOT):
            assert "t" in [row.thread_id for row in await saver.search_threads({"user_id": "ann"})]
            assert "t" in [thread.thread_id async for thread in saver.threads(user_id="ann")]
        # A title that came after a delete waits that long for a run.
        self.world.now += FIRST_RUN_SECONDS
        for _ in range(4):
            self.world.now += GRACE_SECONDS + 1
            await saver.sweep(1)
        assert self.world.keys() == self.world.keys("upgraded/")
