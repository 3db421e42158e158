"""Real graphs on the real driver, with no option set, and everything at work together.

Three pods open a bucket that older releases wrote. While it migrates and garbage is collected, they send messages,
approve, rename, prune, read and erase at once. The seed chooses the work and the delay of each request. The threads are
real, so a seed does not repeat its order exactly.
"""

import asyncio
import operator
import random
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.config import get_store
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError, TigrisSaver
from langgraph_tigris._buckets.memory import MemoryBucket
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.leases import Leases
from langgraph_tigris._io.requests import Delete
from langgraph_tigris._io.sequencer import Sequencer
from tests.fixtures import frozen_files
from tests.fixtures import make_frozen_v2 as v2
from tests.support.backends import HOUR, wait_for_the_background
from tests.support.graphs import dump, extend, line, on, prose, thread_ids
from tests.support.simulation import LONG, schedules

OLD_OBJECTS = frozen_files.load(v2.FOLDER)
CHANNELS = [operator.add, DeltaChannel(extend, snapshot_frequency=3)]


class Server(MemoryBucket):
    """Each request and each reply takes a while, and a few take long enough to be hedged."""

    is_remote = True

    def __init__(self, seed):
        super().__init__()
        self.random, self.is_slow = random.Random(seed), False
        for key, (body, listed_at) in OLD_OBJECTS.items():
            self.clock = lambda at=listed_at: at
            self.write(key, body, False)
        self.ahead = max(max(listed_at for _, listed_at in OLD_OBJECTS.values()) - time.time(), 0) + HOUR
        self.clock = lambda: time.time() + self.ahead

    def answer(self, request):
        self.delay()
        if isinstance(request, Delete):
            for key in self.random.sample(list(request.keys), len(request.keys)):
                self.remove([key])
            return self.delay()
        answer = super().answer(request)
        self.delay()
        return answer

    def delay(self):
        if self.is_slow:
            time.sleep(self.random.choices([0, 0.003, 0.03, 0.3], [70, 25, 4.8, 0.2])[0])


class Together:
    def __init__(self, seed, background):
        self.random, self.server, self.background = random.Random(seed), Server(seed), background
        self.url = f"memory://{uuid.uuid4().hex}/{self.random.choice(['plain', 'removed', 'old'])}"
        self.state = TypedDict("State", {"log": Annotated[list, self.random.choice(CHANNELS)]})
        self.pods = [self.open() for _ in range(3)]
        self.acknowledged, self.refunds, self.metadata, self.seen = [], Counter(), {}, Counter()

    def open(self):
        saver = TigrisSaver(self.url)
        connection, clock = saver._connection, self.server.clock
        ctx = replace(connection.ctx, clock=clock, sequencer=Sequencer(clock), leases=Leases(1.0))
        saver._connection = replace(connection, ctx=ctx, driver=Driver(self.server, connection.driver.workers))
        return saver

    def graph(self, saver=None):
        def answer(state):
            kind, text = state["log"][-1]
            if kind == "refund":
                interrupt("Refund?")
                self.refunds[text] += 1
            if kind == "chat":
                get_store().put(("said",), text[:32], {"text": text})
            return {"log": [["answer", text]]}

        saver = saver or self.random.choice(self.pods)
        node = answer if self.random.random() < 0.7 else self.as_a_subgraph(answer)
        return line(self.state, ("answer", node)).compile(saver, store=saver.store())

    @staticmethod
    def as_a_subgraph(node):
        inner = line(TypedDict("Inner", {"log": list}), ("inner", node)).compile()
        return lambda state: inner.invoke({"log": state["log"][-1:]})

    def call(self, graph, given, config):
        durability = self.random.choice(["sync", "async", "exit"])
        if self.random.random() < 0.5:
            return asyncio.run(graph.ainvoke(given, config, durability=durability))
        return graph.invoke(given, config, durability=durability)

    def log(self, thread_id, saver=None):
        return self.graph(saver).get_state(on(thread_id)).values.get("log", [])

    def run(self):
        old = self.old_data()
        self.server.is_slow = True
        for number in range(3):
            self.round(f"order-{number}")
            self.pass_hours(self.random.choice([0, 2]))
        self.server.is_slow = False
        self.check(old)
        return self.seen

    def old_data(self):
        saver = self.open()
        items = saver.store().search((), limit=1000, refresh_ttl=False)
        threads = {each: dump(saver, each) for each in thread_ids(saver)}
        return threads, [item for item in items if item.key in ("kept", "overwritten")]

    def pass_hours(self, hours):
        """A collection that is under way stands still for that long, as in a serverless process."""
        self.server.ahead += hours * HOUR

    def round(self, order):
        graph = self.graph()
        (question,) = self.call(graph, {"log": [["refund", order]]}, on(order, user_id="ann"))["__interrupt__"]
        self.call(self.graph(), {"log": [["secret", "before"]]}, on(f"bob-{order}", user_id="bob"))
        actors = [
            *[self.send] * 4,
            *[partial(self.approve, graph, order, question.id)] * 3,
            *[partial(self.rename, order, key) for key in ("title", "pinned")],
            *[self.read, self.prune, self.erase, partial(self.send_as_bob, f"bob-{order}")],
        ]
        self.random.shuffle(actors)
        with ThreadPoolExecutor(len(actors)) as pool:
            for future in [pool.submit(self.after_a_pause, actor) for actor in actors]:
                future.result()
        assert (self.refunds[order], self.log(order)) == (1, [["refund", order], ["answer", order]])
        for thread_id in ("talk", order):
            summary = self.random.choice(self.pods).get_thread(thread_id)
            assert (summary.status, summary.metadata["title"], summary.metadata["pinned"]) == ("idle", order, order)
        assert ["secret", "before"] not in self.log(f"bob-{order}")

    def after_a_pause(self, actor):
        time.sleep(self.random.choice([0, 0, 0.02, 0.1]))
        actor()

    def send(self):
        text = uuid.uuid4().hex + prose(self.random.random(), 100)
        self.call(self.graph(), {"log": [["chat", text]]}, on("talk", user_id="ann"))
        self.acknowledged.append(text)

    def approve(self, graph, order, question):
        graph = graph.copy({"checkpointer": self.random.choice(self.pods)})
        try:
            self.call(graph, Command(resume={question: "yes"}), on(order, user_id="ann"))
        except ConflictError:
            self.seen["second clicks refused"] += 1

    def rename(self, order, key):
        for thread_id in ("talk", order):
            self.random.choice(self.pods).update_thread(thread_id, {key: order})

    def read(self):
        owed = set(self.acknowledged)
        assert owed <= {text for _, text in self.log("talk")}

    def prune(self):
        assert self.random.choice(self.pods).prune(["talk"], keep_last=2).skipped == {}

    def erase(self):
        assert self.random.choice(self.pods).erase("bob").unreached == []

    def send_as_bob(self, thread_id):
        try:
            self.call(self.graph(), {"log": [["secret", "beside"]]}, on(thread_id, user_id="bob"))
        except ConflictError:
            self.seen["runs that an erasure stopped"] += 1

    def check(self, old):
        wait_for_the_background()
        self.erase()
        size = len(self.keys("threads/talk/"))
        # The fences of an erasure go within two days.
        for hours in (2, 2, 24, 24):
            self.pass_hours(hours)
            for pod in self.pods:
                self.graph(pod).invoke({"log": [["other", ""]]}, on("other"))
                self.background.wait(pod._connection, 30)
        self.seen["objects collected"] += size - len(self.keys("threads/talk/"))

        saver = self.open()
        assert self.keys("upgraded/3")
        assert not self.keys("deleted/") + self.keys("threads/bob-")
        assert saver.prune(["talk"], keep_last=1000, grace_seconds=0).objects == 0, "garbage is left"
        turns = self.log("talk", saver)
        assert [kind for kind, _ in turns] == ["chat", "answer"] * len(self.acknowledged)
        assert sorted(text for _, text in turns) == sorted(self.acknowledged * 2)
        said = saver.store().search(("said",), limit=1000)
        assert sorted(item.value["text"] for item in said) == sorted(self.acknowledged)
        threads, items = old
        assert {each: dump(saver, each) for each in threads} == threads
        for item in items:
            assert saver.store().get(item.namespace, item.key, refresh_ttl=False).value == item.value
        for thread_id in ("talk", *self.refunds):
            assert saver.verify(thread_id).ok
        self.seen["old threads and items"] += len(threads) + len(items)

    def keys(self, folder):
        return list(self.server.scan(self.pods[0]._ctx.keys.prefix + folder, ""))


@pytest.mark.parametrize("seeds", [range(at, at + 50) for at in range(0, 200, 50)] if LONG else [range(2)], ids=str)
def test_everything_together(seeds, background):
    seen = schedules(lambda seed: Together(seed, background).run(), seeds)
    assert (+seen).keys() >= {"second clicks refused", "objects collected", "old threads and items"}
