"""A writer, a reader, two pruners, a sweep and a delete on one thread, interleaved request by request.

What may be gone is judged from what was asked and when, never by repeating the library's reasoning.
"""

import itertools
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from langgraph_tigris import ConflictError, DamagedObjectError, TigrisSaver
from langgraph_tigris._checkpoints import pieces
from langgraph_tigris._io.requests import Get, List
from langgraph_tigris._retention import sweep
from langgraph_tigris._retention.collect import GRACE_SECONDS
from langgraph_tigris._threads import delete
from langgraph_tigris.aio import AsyncTigrisStore
from tests.support.graphs import on, prose, put, said, script, talk, values
from tests.support.simulation import LONG, Killed, Stepping, World, driven, sleep

SCHEDULES = 10_000 if LONG else 600
NEVER = float("inf")
IDLE_SECONDS = 2 * GRACE_SECONDS
ROOT = on("t", checkpoint_ns="", user_id="ann")


@dataclass
class Written:
    values: dict
    log: list
    time: float
    started: int
    parent: "Written | None"
    acknowledged: float = NEVER
    ended: float = NEVER


class Race:
    def __init__(self, seed):
        self.world = World(seed)
        self.random = self.world.random
        self.replays = self.random.random() < 0.5
        self.keep = self.random.randint(1, 2)
        self.written, self.copying = {}, False
        self.deletes, self.sweeps, self.seen = [], [], Counter()

    def run(self):
        self.world.race(self.writer(self.random.randint(0, 3)))
        actors = [self.writer(3), self.reader(), self.pruner(), self.pruner(), self.sweeper(), self.copier()]
        self.world.race(*actors, *[self.deleter() for _ in range(self.random.random() < 0.5)])
        self.world.race(self.afterwards())
        return self.seen

    async def wait(self):
        """Hours may pass under any operation but a put or a copy, which the grace period must outlast."""
        await sleep(0)
        busy = self.copying or any(each.ended == NEVER for each in self.written.values())
        self.world.now += self.random.choice([0, 0, 70] if busy else [0, 70, GRACE_SECONDS + 1, IDLE_SECONDS + 1])

    async def writer(self, turns):
        saver = self.world.open(skew=self.random.uniform(-20, 20))
        for _ in range(turns):
            await self.wait()
            # A DeltaChannel cannot outlive its thread, and an unreadable thread cannot be resumed.
            with suppress(ConflictError, _Excused):
                found = await self.read(saver)
                config = on("t", user_id="ann", **_without_thread(found.config)) if found else ROOT
                for _ in range(self.random.randint(1, 3)):
                    config = await self.put(saver, config)
                    await self.wait()

    async def put(self, saver, config):
        number = len(self.written)
        parent = self.written.get(parent_id := config["configurable"].get("checkpoint_id"))
        values = {"chat": [*(parent.values["chat"] if parent else []), prose(number, 60)], "fixed": prose(0, 400)}
        log = [*parent.log, parent_id] if parent else []
        checkpoint = empty_checkpoint() | {"id": f"{number:04}", "channel_values": dict(values)}
        checkpoint["channel_versions"], metadata = {"chat": number, "fixed": 0}, {}
        if parent:
            # As in LangGraph, a step that is run again is the same task.
            await saver.aput_writes(config, [("log", parent_id)], "task")
        if self.replays:
            checkpoint["channel_versions"]["log"], metadata = number, {"counters_since_delta_snapshot": {"log": (1, 1)}}
            if not parent or self.random.random() < 0.2:
                checkpoint["channel_values"]["log"] = _DeltaSnapshot(log)
        mine = self.written[checkpoint["id"]] = Written(values, log, self.world.now, self.world.step, parent)
        try:
            stored = await saver.aput(config, checkpoint, metadata, {"chat": number})
            mine.acknowledged = self.world.step
        except ConflictError:
            assert self.replays
            assert self.may_be_gone(parent_id, pruned=False)
            raise
        finally:
            mine.ended = self.world.step
        return on("t", user_id="ann", **_without_thread(stored))

    def may_be_gone(self, checkpoint_id, pruned=True):
        mine = self.written[checkpoint_id]
        newer = sum(other > checkpoint_id for other in self.written)
        return (
            (pruned and newer >= self.keep)
            or any(ended >= mine.started for _, ended in self.deletes)
            or any(min(ended, self.world.now) - mine.time >= IDLE_SECONDS for (ended,) in self.sweeps)
        )

    def in_the_window(self):
        """As docs/reliability.md states it: a put built on a parent that a delete took, before or meanwhile."""
        return self.put_during_a_delete() or any(
            each.parent and each.parent.started <= ended and started <= each.ended
            for each in self.written.values()
            for started, ended in self.deletes
        )

    def put_during_a_delete(self):
        """Only then can the damage outlast the put."""
        return any(
            each.started <= ended and started <= each.ended
            for each in self.written.values()
            for started, ended in self.deletes
        )

    async def read(self, saver, config=ROOT):
        acknowledged = [id for id, each in self.written.items() if each.acknowledged < NEVER]
        try:
            found = await saver.aget_tuple(config)
            if found:
                await self.check(saver, found)
        except DamagedObjectError:
            assert self.in_the_window()
            self.seen["reads that raised in the window"] += 1
            raise _Excused from None
        except ConflictError:
            assert self.replays
            assert self.may_be_gone(config["configurable"]["checkpoint_id"])
            raise _Excused from None
        got = found.checkpoint["id"] if found else ""
        if wanted := config["configurable"].get("checkpoint_id"):
            assert got == wanted or wanted not in acknowledged or self.may_be_gone(wanted)
        else:
            assert all(self.may_be_gone(id, pruned=False) for id in acknowledged if id > got), "rolled back"
        return found

    async def check(self, saver, found):
        checkpoint_id, values = found.checkpoint["id"], dict(found.checkpoint["channel_values"])
        snapshot, mine = values.pop("log", None), self.written[checkpoint_id]
        assert values == mine.values
        if snapshot is not None:
            assert snapshot.value == mine.log
        elif self.replays:
            try:
                history = (await saver.aget_delta_channel_history(config=found.config, channels=["log"]))["log"]
            except ConflictError:
                assert self.may_be_gone(checkpoint_id)
                raise _Excused from None
            assert history["seed"].value + [value for _, _, value in history["writes"]] == mine.log
        self.seen["states checked"] += 1

    async def reader(self):
        saver = self.world.open(cache_bytes=self.random.choice([0, 1 << 20]))
        for _ in range(4):
            await self.wait()
            with suppress(_Excused):
                await self.read(saver)
                await self.read(saver, on("t", checkpoint_id=f"{self.random.randrange(len(self.written) + 1):04}"))
                try:
                    async for found in saver.alist(on("t"), limit=3):
                        await self.check(saver, found)
                except DamagedObjectError:
                    assert self.in_the_window()

    async def pruner(self):
        saver = self.world.open()
        for _ in range(2):
            await self.wait()
            try:
                self.seen["objects freed"] += (await saver.aprune(["t"], keep_last=self.keep)).objects
            except DamagedObjectError:
                assert self.in_the_window()

    async def sweeper(self):
        saver = self.world.open()
        for _ in range(2):
            await self.wait()
            self.sweeps.append(span := [NEVER])
            report = await saver.sweep(IDLE_SECONDS)
            span[0] = self.world.now
            self.seen["threads expired"] += len(report.threads)

    async def deleter(self):
        await self.wait()
        self.deletes.append(span := [self.world.step, NEVER])
        await self.world.open().adelete_thread("t")
        span[1] = self.world.step

    async def copier(self):
        saver = self.world.open()
        await self.wait()
        try:
            self.copying = True
            await saver.acopy_thread("t", "copy")
            async for found in saver.alist(on("copy")):
                await self.check(saver, found)
        except _Excused:
            pass
        except ConflictError:
            self.seen["copies refused"] += 1
        except DamagedObjectError:
            assert self.in_the_window()
        self.copying = False

    async def afterwards(self):
        saver = self.world.open()
        if any(problem.kind != "orphaned" for problem in (await saver.verify("t", repair=True)).problems):
            assert self.put_during_a_delete()
            self.seen["threads repaired"] += 1
        await self.read(saver)
        for checkpoint_id in self.written:
            # A new saver, or an expired parent of what it has just read would be refused and not absent.
            await self.read(self.world.open(), on("t", checkpoint_id=checkpoint_id))
        if await saver.aget_tuple(ROOT):
            assert "t" in [thread.thread_id async for thread in saver.threads(user_id="ann")]
        for _ in range(3):
            self.world.now += GRACE_SECONDS + 1
            await saver.sweep(1)
        assert self.world.keys() == []


class _Excused(Exception):
    """A read raised where it may."""


def _without_thread(config):
    return {name: value for name, value in config["configurable"].items() if name != "thread_id"}


def schedules(run, count, part, parts):
    seen = Counter()
    for seed in range(part, count, parts):
        try:
            seen += run(seed)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    print(dict(seen))
    return seen


@pytest.mark.parametrize("part", range(4))
def test_races_on_a_thread(part, monkeypatch):
    # So that values of a few kB take the path of large ones.
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    seen = schedules(lambda seed: Race(seed).run(), SCHEDULES, part, 4)
    assert min(seen["states checked"], seen["objects freed"], seen["threads expired"]) > 0


def test_a_copy_that_was_swept_while_it_stalled_starts_again(monkeypatch):
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("t"), 2)

    def stall_and_copy(request):
        if len(world.keys("threads/copy/")) == 6:
            monkeypatch.undo()
            world.now += GRACE_SECONDS + 1
            assert world.open(TigrisSaver).sweep().objects == 6
        return type(world.bucket).copy(world.bucket, request)

    monkeypatch.setattr(world.bucket, "copy", stall_and_copy)
    saver.copy_thread("t", "copy")
    assert said(saver, on("copy")) == script(2)
    assert len(list(saver.list(on("copy")))) == 6


@pytest.mark.parametrize("taken", [0, 1])
def test_a_run_stops_building_on_a_large_value_that_a_delete_took(memory, monkeypatch, taken):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 600)
    saver, state = memory.saver(), {"a": prose(1, 900), "b": prose(2, 900)}
    checkpoint = empty_checkpoint() | {"channel_values": state, "channel_versions": {"a": 1, "b": 1}}
    config = saver.put(ROOT, checkpoint | {"id": "1"}, {}, {"a": 1, "b": 1})
    memory.delete(memory.keys("threads/t/values/")[taken])
    saver.put(config, checkpoint | {"id": "2"}, {}, {})
    assert memory.saver().get_tuple(ROOT).checkpoint["channel_values"] == state


@pytest.mark.parametrize("large_first", [True, False])
def test_a_run_carries_on_after_a_delete_that_stopped_at_any_object(make_backend, monkeypatch, large_first):
    monkeypatch.setattr(pieces, "_INLINE_BYTES", 2000)
    states = [{"text": prose(1, 100) + prose(2, 100)[: 50 * step]} for step in range(5)]
    for state in states[0 if large_first else 2 :]:
        state["file"] = prose(3, 3000)
    for count in itertools.count():
        backend = make_backend("memory")
        saver, config = backend.saver(), ROOT
        for state in states[:-1]:
            config = put(saver, config, state)
        order = []
        with monkeypatch.context() as patch:
            patch.setattr(delete, "_ROUNDS", 1)
            patch.setattr(delete, "delete", lambda keys, order=order: order.extend(keys) or ())
            with pytest.raises(ConflictError):
                backend.saver().delete_thread("t")
        backend.delete(*order[:count])
        put(saver, config, states[-1])
        assert values(backend.saver(), ROOT) == states[-1]
        if count == len(order):
            break


def test_a_put_that_dies_on_a_deleted_parent_is_an_error_until_repaired():
    world = World()
    saver = world.open(TigrisSaver)
    config = put(saver, ROOT, {"text": prose(1)})
    world.open(TigrisSaver).delete_thread("t")
    with pytest.raises(Killed):
        put(driven(saver, Stepping(world.bucket, stop=(1, True, Killed))), config, {"text": prose(1) + "."})
    with pytest.raises(DamagedObjectError, match="delete it again"):
        world.open(TigrisSaver).get_tuple(ROOT)
    assert world.open(TigrisSaver).verify("t", repair=True).problems[0].repaired
    assert world.open(TigrisSaver).get_tuple(ROOT) is None


def test_a_sweep_that_stalled_does_not_uncover_what_is_being_freed(monkeypatch):
    world = World()
    saver = world.open(TigrisSaver)
    config = put(saver, put(saver, ROOT, {"x": 1}), {"x": 2})
    world.now += IDLE_SECONDS + 1

    def hide_and_stall(found):
        markers = yield from delete.hide(found)
        put(saver, config, {"x": 3})
        world.now += GRACE_SECONDS + 1
        return markers

    monkeypatch.setattr(sweep, "hide", hide_and_stall)
    world.open(TigrisSaver).sweep(IDLE_SECONDS)
    assert [found.checkpoint["channel_values"] for found in saver.list(ROOT)] == [{"x": 3}]


def test_a_put_waits_for_the_second_of_two_sweeps():
    world = World()
    world.open(AsyncTigrisStore).put(("n",), "k", {"version": "old"}, ttl=1)
    world.now += 61
    putting = world.open(AsyncTigrisStore).aput(("n",), "k", {"version": "new"})
    wave = putting.send(None)
    # Between the put's listing and its GET, one sweep takes the item, and the other still has its claim.
    answers = [None if isinstance(request, Get) else world.bucket.perform(request) for request in wave]
    assert [type(request) for request in putting.send(answers)] == [List]
    putting.close()


def race_on_an_item(seed):
    """An item has expired, and two sweeps go for it while it is read and put again."""
    world, new = World(seed), {"version": "new"}
    world.open(AsyncTigrisStore).put(("n",), "k", {"version": "old"}, ttl=1)
    world.now += world.random.choice([59.9, 61])
    state, seen = {}, Counter()

    async def put_again():
        started = world.now
        await world.open(AsyncTigrisStore).aput(("n",), "k", new, ttl=world.random.choice([None, 100]))
        # As docs/reliability.md states it: a sweep that stands still for as long as its claim lasts is taken for dead.
        if world.now - started > 55:
            seen["puts that outwaited a sweep"] += 1
        else:
            state["put"] = True

    async def read():
        store = world.open(AsyncTigrisStore)
        for _ in range(3):
            acknowledged = "put" in state
            item, found = await store.aget(("n",), "k"), await store.asearch(("n",))
            assert not acknowledged or [item.value, *(each.value for each in found)] == [new, new]

    async def sweep():
        seen["items swept"] += await world.open(AsyncTigrisStore).sweep_ttl()

    world.race(put_again(), read(), sweep(), sweep())
    world.race(sweep(), read())
    return seen


def test_a_sweep_never_takes_an_item_that_was_put_again():
    seen = schedules(race_on_an_item, SCHEDULES, 0, 1)
    assert seen["items swept"] > 0
    assert seen["puts that outwaited a sweep"] < SCHEDULES / 100
