"""Random operations through several savers on one bucket, against plain dicts."""

import copy
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from langgraph.checkpoint.base import WRITES_IDX_MAP, empty_checkpoint
from langgraph.checkpoint.serde.types import ERROR, _DeltaSnapshot

from langgraph_tigris import ConflictError, TigrisSaver, migrate
from langgraph_tigris._format.limits import GRACE_SECONDS
from tests.support.graphs import on, prose
from tests.support.keys import under
from tests.support.simulation import LONG, World

savers = st.integers(0, 2)
threads = st.sampled_from(["a", "A", "a/b"])
picks = st.integers(0, 50)
graces = st.sampled_from([0, GRACE_SECONDS])
changes = st.sampled_from(["append", "append", "slide", "same", "replace", "large", "drop"])
steps = st.lists(changes, min_size=1, max_size=5)
# A call has a namespace of its own, named after its task. A lasting subgraph keeps one across calls.
subgraphs = st.sampled_from([None, "call:{}", "lasting"])


@dataclass
class Saved:
    parent_id: str | None
    values: dict
    versions: dict
    run_id: str
    # What the DeltaChannel holds here, and whether this checkpoint is a snapshot of it.
    log: list
    snapshot: bool
    writes: dict = field(default_factory=dict)
    has_children: bool = False
    active: float = 0
    ns: str = ""
    # For a subgraph's checkpoint, the root checkpoint that it ran under.
    root_id: str | None = None

    @property
    def has_failed(self):
        return any(idx < 0 and (task_id, 0) not in self.writes for task_id, idx in self.writes)

    @property
    def pending(self):
        return [(task_id, *write) for (task_id, _), write in sorted(self.writes.items())]


@dataclass
class Thread:
    checkpoints: dict = field(default_factory=dict)
    active: float = 0
    held: bool = False
    # What update_thread has set.
    record: dict = field(default_factory=dict)

    def ids(self, ns):
        return sorted((id for id, saved in self.checkpoints.items() if saved.ns == ns), reverse=True)

    def pick(self, number, ns=""):
        """The latest for 0, and further back from there."""
        ids = self.ids(ns)
        return ids[number % len(ids)] if ids else None

    def branch(self, start):
        """That checkpoint, and its subgraphs as they stand. From the past, as they stood when its step began."""
        ids, is_past = [start], start != self.pick(0)
        for ns in {saved.ns for saved in self.checkpoints.values()} - {""}:
            during = [id for id in self.ids(ns) if self.checkpoints[id].root_id == start]
            earlier = [id for id in self.ids(ns) if self.checkpoints[id].root_id < start]
            if ":" in ns:
                ids += [] if is_past else during[:1]
            else:
                ids += (during[-1:] if is_past else during[:1]) or earlier[:1]
        return {id: self.checkpoints[id] for id in ids}

    def keep(self, ids):
        """A subgraph call goes with the checkpoint that made it, while a lasting subgraph stays."""
        self.checkpoints = {
            id: saved
            for id, saved in self.checkpoints.items()
            if id in ids and (":" not in saved.ns or saved.root_id in ids)
        }


def shape(model, thread_id):
    return {id: saved.pending for id, saved in model.get(thread_id, Thread()).checkpoints.items()}


def changed(values, change, seed):
    chat = values.get("chat", [])
    return {
        "append": lambda: values | {"chat": [*chat, prose(seed, 80)]},
        "slide": lambda: values | {"chat": [*chat[1:], prose(seed, 80)]},
        "same": lambda: values,
        "replace": lambda: values | {"chat": [prose(seed, 200)], "note": seed},
        "large": lambda: values | {"file": values.get("file", b"")[:200_000] + random.Random(seed).randbytes(270_000)},
        "drop": lambda: {name: value for name, value in values.items() if name == "chat"},
    }[change]()


class Bucket(RuleBasedStateMachine):
    @initialize(secret=st.booleans(), replays=st.booleans())
    def start(self, secret, replays):
        self.world, self.ring, self.replays, self.moved = World(), ["0" * 32] * secret, replays, set()
        self.has_plain = not secret
        # By fork name. The rules work on `here`, and None is the bucket itself.
        self.model, self.here, self.count = {None: {}}, None, 0
        # What each overlay and snapshot started from.
        self.cuts, self.snapshots = {}, {}
        self.savers = [self.open(number) for number in range(3)]
        self.savers[0].setup()

    def open(self, number, fork=..., **options):
        """Their clocks differ, one of them remembers next to nothing, and one nothing."""
        options |= {"skew": (0, 20, -20)[number], "cache_bytes": (None, 0, 20_000)[number]}
        options["index_fields"] = ["archived"]
        options |= under(*self.ring) | {"allow_unencrypted": self.has_plain} if self.ring else {}
        saver, fork = self.world.open(TigrisSaver, **options), self.here if fork is ... else fork
        return saver.open_fork(fork) if fork else saver

    def thread(self, thread_id):
        return self.model[self.here].setdefault(thread_id, Thread())

    @rule(who=savers, thread_id=threads, back=st.just(0) | picks, steps=steps, subgraph=subgraphs, inner=steps)
    def run(self, who, thread_id, back, steps, subgraph, inner):
        """From the latest checkpoint, or by time travel from an earlier one. The last step may run a subgraph."""
        saver, thread, run_id = self.savers[who], self.thread(thread_id), f"run-{self.count}"
        # Half of the runs are recognized as a graph's. Each put of the others stands alone.
        self.running = {"__pregel_runtime": SimpleNamespace(control=object())} if self.count % 2 else {}
        root_id = self.take_steps(saver, thread_id, thread.pick(back), steps, run_id)
        if subgraph:
            ns = subgraph.format(root_id)
            self.take_steps(saver, thread_id, thread.pick(0, ns), inner[:2], run_id, ns, root_id)

    def take_steps(self, saver, thread_id, parent_id, steps, run_id, ns="", root_id=None):
        thread = self.thread(thread_id)
        saver.get_tuple(on(thread_id, checkpoint_ns=ns, checkpoint_id=parent_id, **self.running))
        for change in steps:
            # A read in the run's own process changes nothing.
            saver.get_tuple(on(thread_id))
            self.count += 1
            config = on(thread_id, checkpoint_ns=ns, checkpoint_id=parent_id, **self.running)
            parent = thread.checkpoints.get(parent_id) or Saved(None, {}, {}, "", [], True)
            if parent_id and not parent.has_children:
                saver.put_writes(config, [("log", self.count)], "step")
                parent.writes.setdefault(("step", 0), ("log", self.count))
            parent.has_children = True
            values = changed(parent.values, change, self.count)
            new = {name: self.count for name in values if values[name] != parent.values.get(name)}
            log = parent.log + [value for _, channel, value in parent.pending if channel == "log"]
            saved = Saved(parent_id, values, parent.versions | new, run_id, log, not parent_id or self.count % 7 == 0)
            saved.ns, saved.root_id, parent_id = ns, root_id, f"{self.count:05}"
            self.put(saver, config, parent_id, saved, new)
            thread.checkpoints[parent_id] = saved
            thread.active = saved.active = self.world.now
        return parent_id

    def put(self, saver, config, checkpoint_id, saved, new):
        checkpoint = empty_checkpoint() | {"id": checkpoint_id, "channel_values": self.values_of(saved)}
        checkpoint["ts"] = "2020-01-01T00:00:00+00:00"
        checkpoint["channel_versions"], metadata = dict(saved.versions), {"run_id": saved.run_id}
        metadata["parents"] = {"": saved.root_id} if saved.ns else {}
        if self.replays:
            checkpoint["channel_versions"]["log"] = checkpoint_id
            metadata["counters_since_delta_snapshot"] = {"log": (1, 1)}
        saver.put(config, checkpoint, metadata, new)

    def values_of(self, saved):
        return saved.values | ({"log": _DeltaSnapshot(saved.log)} if self.replays and saved.snapshot else {})

    @rule(who=savers, thread_id=threads, back=picks)
    def put_again(self, who, thread_id, back):
        thread = self.thread(thread_id)
        if (saved := thread.checkpoints.get(checkpoint_id := thread.pick(back))) and (
            saved.parent_id in thread.checkpoints or not self.replays
        ):
            self.savers[who].get_tuple(on(thread_id, checkpoint_id=checkpoint_id))
            config = on(thread_id, checkpoint_ns="", checkpoint_id=saved.parent_id)
            self.put(self.savers[who], config, checkpoint_id, saved, saved.versions)
            thread.active = saved.active = self.world.now

    @rule(who=savers, thread_id=threads, back=picks, task_id=st.sampled_from("xy"), failed=st.booleans())
    def put_writes(self, who, thread_id, back, task_id, failed):
        thread, channel = self.thread(thread_id), ERROR if failed else "other"
        if checkpoint_id := thread.pick(back):
            self.count += 1
            config = self.savers[who].get_tuple(on(thread_id, checkpoint_id=checkpoint_id)).config
            self.savers[who].put_writes(config, [(channel, self.count)], task_id)
            writes, place = thread.checkpoints[checkpoint_id].writes, (task_id, WRITES_IDX_MAP.get(channel, 0))
            if failed or place not in writes:
                writes[place] = (channel, self.count)
            thread.active = thread.checkpoints[checkpoint_id].active = self.world.now

    @rule(who=savers, thread_id=threads, key=st.sampled_from(["title", "archived"]), value=st.none() | st.booleans())
    def update_thread(self, who, thread_id, key, value):
        if (thread := self.thread(thread_id)).checkpoints:
            self.savers[who].update_thread(thread_id, {key: value})
            thread.record[key] = value

    @rule(who=savers, source=threads, into=threads, back=st.none() | picks)
    def copy_or_branch(self, who, source, into, back):
        saver, checkpoints = self.savers[who], self.thread(source).checkpoints
        if source == into or not checkpoints:
            return
        start = None if back is None else self.thread(source).pick(back)
        is_past = start != self.thread(source).pick(0)
        try:
            saver.branch(on(source, checkpoint_id=start), into) if start else saver.copy_thread(source, into)
        except ConflictError:
            assert self.thread(into).checkpoints
            return
        wanted = self.thread(source).branch(start) if start else checkpoints
        if self.thread(into).checkpoints:
            assert self.thread(into).checkpoints.keys() == wanted.keys()
        else:
            self.model[self.here][into] = Thread(
                copy.deepcopy(wanted), self.world.now, record=dict(self.thread(source).record)
            )
            for id, saved in self.thread(into).checkpoints.items():
                if start and is_past and start in (id, saved.root_id):
                    saved.writes.clear()

    @rule(who=savers, mode=st.sampled_from(["copy", "overlay"]), snapshot=st.none() | picks)
    def fork(self, who, mode="copy", snapshot=None):
        if self.here is None and len(self.model) < 4:
            snapshot = None if mode == "copy" or snapshot is None else self.pick_snapshot(snapshot)
            self.savers[who].fork(name := f"fork-{len(self.model)}", mode=mode, snapshot=snapshot)
            self.model[name] = copy.deepcopy(self.snapshots.get(snapshot, self.model[None]))
            for thread in self.model[name].values() if mode == "copy" else ():
                thread.active = self.world.now
            if mode == "overlay":
                self.cuts[name] = copy.deepcopy(self.model[name])

    def pick_snapshot(self, number):
        return list(self.snapshots)[number % len(self.snapshots)] if self.snapshots else None

    @rule(who=savers)
    def snapshot(self, who):
        if self.here is None:
            self.count += 1
            self.savers[who].snapshot(name := f"snapshot-{self.count}")
            self.snapshots[name] = copy.deepcopy(self.model[None])

    @rule(who=savers, number=picks)
    def drop_snapshot(self, who, number):
        if self.here is None and (name := self.pick_snapshot(number)):
            self.savers[who].drop_snapshot(name)
            del self.snapshots[name]

    @rule(who=savers, number=picks, thread_id=st.none() | threads)
    def restore(self, who, number, thread_id):
        if self.here is None and (name := self.pick_snapshot(number)):
            report = self.savers[who].restore(name, thread_id and [thread_id])
            chosen = [thread_id] if thread_id else {*self.model[None], *self.snapshots[name]}
            self.take_over(self.snapshots[name], chosen, report)

    @rule(who=savers, number=picks)
    def promote(self, who, number):
        if self.here is not None or not self.cuts:
            return
        name, saver = list(self.cuts)[number % len(self.cuts)], self.savers[who]
        fork, cut, changes = self.model[name], self.cuts[name], saver.changes(name).threads
        changed = {*changes.added, *changes.changed, *changes.deleted}
        assert changed >= {id for id in fork if shape(fork, id) != shape(cut, id)}
        refused = saver.promote(name, dry_run=True).refused.keys()
        for id in changed - refused:
            # The source loses nothing of its own.
            assert shape(self.model[None], id).keys() <= {*shape(cut, id), *shape(fork, id)}
        self.take_over(fork, changed - refused, saver.promote(name, sorted(changed - refused)))

    def take_over(self, model, thread_ids, report):
        for id in thread_ids:
            wanted, there = copy.deepcopy(model.get(id, Thread())), self.thread(id)
            if id in (*report.threads.added, *report.threads.changed, *report.threads.deleted):
                wanted.active, wanted.held = self.world.now, bool(wanted.checkpoints) and (wanted.held or there.held)
                self.model[None][id] = wanted
            else:
                assert shape(model, id) == shape(self.model[None], id)

    @rule(number=picks)
    def move_to_a_fork_or_back(self, number):
        if (there := list(self.model)[number % len(self.model)]) != self.here:
            self.here = there
            self.savers = [self.open(number) for number in range(3)]

    @rule(who=savers, thread_id=threads, keep=st.integers(1, 3), grace=graces)
    def prune(self, who, thread_id, keep, grace):
        self.savers[who].prune([thread_id], keep_last=keep, grace_seconds=grace)
        thread = self.thread(thread_id)
        thread.keep({id for saved in thread.checkpoints.values() for id in thread.ids(saved.ns)[:keep]})

    @rule(who=savers, thread_id=threads, back=picks, grace=graces)
    def delete_for_runs(self, who, thread_id, back, grace):
        if checkpoint_id := self.thread(thread_id).pick(back):
            run_id = self.thread(thread_id).checkpoints[checkpoint_id].run_id
            self.savers[who].delete_for_runs([run_id], grace_seconds=grace)
            for thread in self.model[self.here].values():
                thread.keep({id for id, saved in thread.checkpoints.items() if saved.run_id != run_id})
            for thread_id, thread in self.model[self.here].items():
                if thread.record and not thread.checkpoints:
                    # The record would wait for another run, but no fork or restore would take it along.
                    self.savers[who].update_thread(thread_id, dict.fromkeys(thread.record))
                    thread.record = {}

    @rule(who=savers, idle=st.none() | st.just(5000), grace=graces)
    def sweep(self, who, idle, grace):
        expired = self.savers[who].sweep(idle, grace_seconds=grace).threads
        for thread_id, thread in self.model[self.here].items():
            if thread_id in expired:
                assert not thread.held
                assert self.world.now - max(saved.active for saved in thread.checkpoints.values()) >= idle
                thread.checkpoints, thread.record = {}, {}
            elif not thread.held:
                assert not (idle and thread.checkpoints and self.world.now - thread.active > idle)

    @rule(who=savers, thread_id=threads)
    def delete_thread(self, who, thread_id):
        self.savers[who].delete_thread(thread_id)
        self.model[self.here][thread_id] = Thread()

    @rule(who=savers, thread_id=threads, held=st.booleans())
    def hold_or_release(self, who, thread_id, held):
        if (thread := self.thread(thread_id)).checkpoints:
            (self.savers[who].hold if held else self.savers[who].release)(thread_id)
            thread.held = held

    @rule(who=savers)
    def rekey(self, who):
        if self.here is None:
            self.count += 1
            self.ring.insert(0, f"{self.count:032}")
            self.savers = [self.open(number) for number in range(3)]
            if self.cuts or self.snapshots:
                with pytest.raises(ConflictError, match="Drop them first"):
                    self.savers[who].rekey()
                return
            assert len(self.savers[who].rekey().unreached) == len(self.model) - 1
            for fork in list(self.model)[1:]:
                self.open(who, fork).rekey()
            self.ring, self.has_plain = self.ring[:1], False
            self.savers = [self.open(number) for number in range(3)]

    @rule(who=savers, thread_id=threads, by_fallback=st.booleans())
    def move_out_and_in(self, who, thread_id, by_fallback):
        """A thread that has once come through a fallback is never brought again."""
        if self.here is None and (thread := self.thread(thread_id)).checkpoints:
            saver = self.savers[who]
            migrate(saver, old := World().open(TigrisSaver), thread_ids=[thread_id], allow_unencrypted=True)
            saver.delete_thread(thread_id)
            if thread_id in self.moved:
                self.model[None][thread_id] = Thread()
            if by_fallback or thread_id in self.moved:
                self.open(who, fallback=old).get_tuple(on(thread_id))
                self.moved.add(thread_id)
            else:
                migrate(old, saver)
            thread.active = self.world.now
            # They are as idle as their `ts` says.
            for saved in thread.checkpoints.values():
                saved.active = 0

    @rule(who=savers)
    def reopen(self, who):
        self.savers[who] = self.open(who)

    @rule(seconds=st.sampled_from([61, GRACE_SECONDS + 1]))
    def wait(self, seconds):
        self.world.now += seconds

    @invariant()
    def every_checkpoint_reads_as_it_was_written(self):
        self.compare(self.savers[self.count % 3], self.model[self.here])

    def compare(self, saver, model):
        assert {each.thread_id for each in saver.threads()} == {id for id, each in model.items() if each.checkpoints}
        latest = {id: each.checkpoints[each.pick(0)] for id, each in model.items() if each.pick(0)}
        rows = {row.thread_id: row for row in saver.search_threads()}
        assert {id: row.config["configurable"]["checkpoint_id"] for id, row in rows.items()} == {
            id: model[id].pick(0) for id in latest
        }
        for key in ("title", "archived"):
            assert {id: row.metadata.get(key) for id, row in rows.items()} == {
                id: model[id].record.get(key) for id in latest
            }
        for value in (True, False):
            archived = {id for id in latest if model[id].record.get("archived") is value}
            assert {row.thread_id for row in saver.search_threads({"archived": value})} == archived
        failed = {id for id, saved in latest.items() if saved.has_failed}
        assert failed <= {row.thread_id for row in saver.search_threads(status="error")}
        for thread_id, thread in model.items():
            listed = list(saver.list(on(thread_id)))
            assert [found.checkpoint["id"] for found in listed] == sorted(thread.checkpoints, reverse=True)
            for ns in sorted({"", *(saved.ns for saved in thread.checkpoints.values())}):
                within = [found for found in listed if found.config["configurable"]["checkpoint_ns"] == ns]
                assert [found.checkpoint["id"] for found in within] == thread.ids(ns)
                assert saver.get_tuple(on(thread_id, checkpoint_ns=ns)) == (within[0] if within else None)
            for found in listed:
                saved = thread.checkpoints[found.checkpoint["id"]]
                assert found.checkpoint["channel_values"] == self.values_of(saved)
                assert (found.pending_writes, found.metadata["run_id"]) == (saved.pending, saved.run_id)
                assert (found.parent_config or on(""))["configurable"].get("checkpoint_id") == saved.parent_id
                if self.replays and not saved.snapshot:
                    history = saver.get_delta_channel_history(config=found.config, channels=["log"])["log"]
                    assert history["seed"].value + [value for _, _, value in history["writes"]] == saved.log

    def teardown(self):
        for fork, model in getattr(self, "model", {}).items():
            saver = self.open(0, fork)
            saver.sweep(grace_seconds=0)
            self.compare(self.open(0, fork), model)
            assert saver.verify().problems == []


@pytest.mark.parametrize("subgraph", ["call:{}", "lasting"])
def test_each_rule_on_a_thread_with_a_subgraph(subgraph):
    """The short form draws few sequences, so this one makes sure that none of the rules is left out."""
    model = Bucket()
    model.start(secret=subgraph == "lasting", replays=True)
    for step in [
        *[lambda who=who: model.run(who, "a", 0, ["append", "slide"], subgraph, ["append", "same"]) for who in (0, 1)],
        lambda: model.run(2, "a", 1, ["replace", "large", "drop"], subgraph, ["append"]),
        lambda: model.put_again(0, "a", 0),
        lambda: model.update_thread(1, "a", "archived", True),
        lambda: model.update_thread(2, "a", "title", True),
        lambda: model.put_writes(1, "a", 0, "x", failed=True),
        lambda: model.copy_or_branch(0, "a", "A", back=None),
        lambda: model.copy_or_branch(1, "a", "a/b", back=3),
        lambda: model.move_out_and_in(0, "a", by_fallback=False),
        lambda: model.move_out_and_in(1, "a", by_fallback=True),
        lambda: model.fork(0),
        lambda: model.rekey(1),
        lambda: model.fork(1, "overlay"),
        lambda: model.snapshot(2),
        lambda: model.prune(2, "a", keep=2, grace=0),
        lambda: model.delete_thread(0, "A"),
        lambda: model.update_thread(0, "a/b", "archived", None),
        lambda: model.restore(1, 0, None),
        lambda: model.fork(2, "overlay", snapshot=0),
        lambda: model.drop_snapshot(0, 0),
        lambda: model.move_to_a_fork_or_back(2),
        lambda: model.run(1, "A", 0, ["append"], subgraph, ["append"]),
        lambda: model.update_thread(2, "A", "archived", False),
        lambda: model.move_to_a_fork_or_back(0),
        lambda: model.promote(2, 0),
        lambda: model.move_to_a_fork_or_back(1),
        lambda: model.delete_for_runs(0, "A", back=0, grace=GRACE_SECONDS),
        lambda: model.delete_thread(1, "a/b"),
        lambda: model.run(0, "a/b", 0, ["append", "large"], subgraph, ["append"]),
        lambda: model.hold_or_release(2, "a", held=True),
        lambda: model.reopen(2),
        lambda: model.wait(2 * GRACE_SECONDS),
        lambda: model.sweep(2, idle=5000, grace=0),
    ]:
        step()
        model.every_checkpoint_reads_as_it_was_written()
    model.teardown()


TestBucket = pytest.mark.timeout(3600)(Bucket.TestCase)
TestBucket.settings = settings(
    max_examples=200 if LONG else 4,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
