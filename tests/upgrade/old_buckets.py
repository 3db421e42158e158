"""Filling and reading a prefix, by calls that every release has. Each function runs on the release of its process."""

import random
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from langgraph.store.base import PutOp

from langgraph_tigris import TigrisSaver
from tests.fixtures import make_frozen as frozen
from tests.fixtures.make_frozen import INDEX, talk
from tests.support.graphs import Review, counter, encrypted, line, on, put

# Too large for a manifest.
FILE = random.Random(1).randbytes(300_000)
CENTURY_MINUTES = 100 * 365 * 24 * 60
CACHED = (("node",), "key")


@dataclass
class Place:
    """A prefix on which no one calls `setup()`."""

    url: str
    options: dict
    is_encrypted: bool

    @contextmanager
    def open(self):
        serde = encrypted() if self.is_encrypted else None
        with TigrisSaver.from_conn_string(self.url, serde=serde, **self.options) as saver:
            yield saver


def call(place, function, *args):
    with place.open() as saver:
        return function(saver, *args)


def fill(saver):
    def fail(state):
        raise ValueError("no")

    put(saver, on("expired"), {"x": 1})
    saver.sweep(0)
    for turn in range(3):
        talk(saver, "chat", [turn], user_id="ann", run_id=f"run-{turn}")
    for thread_id in ("pruned", "deleted", "begun-again", "cut-off"):
        talk(saver, thread_id, range(2), user_id="bob")
    saver.prune(["pruned"])
    saver.delete_thread("deleted")
    saver.delete_thread("begun-again")
    talk(saver, "begun-again", [0])
    talk(saver, "erased", [0], user_id="eve")
    saver.erase("eve")
    frozen.review(saver).invoke({"text": "plan"}, on("paused", user_id="ann"))
    saver.branch(on("paused"), "branched")
    with suppress(ValueError):
        line(Review, ("fail", fail)).compile(saver).invoke({"text": "plan"}, on("failed"))
    for _ in range(4):
        counter(saver, 3).invoke({"log": []}, on("replayed"))
    put(saver, on(frozen.ODD_THREAD), {"file": FILE})
    saver.copy_thread(frozen.ODD_THREAD, "copied")

    store = saver.store(index=INDEX)
    store.batch([PutOp(("notes", f"User {n % 3}"), str(n), {"text": "a" * n + "b"}) for n in range(12)])
    store.put(("notes", "User 0"), "0", {"text": "bbb"})
    store.delete(("notes", "User 1"), "1")
    store.put(("notes", "L" * 80), "lasting", {"text": "abbb"}, ttl=CENTURY_MINUTES)
    store.put(("notes", "User 2"), "expired", {"text": "gone"}, ttl=0.001)
    saver.cache().set({CACHED: ([1, 2], None)})


def upgrade(saver):
    saver.upgrade()


def delete(saver, thread_id):
    saver.delete_thread(thread_id)


def change(saver, name):
    """So that each fork differs from its source, and from the others."""
    talk(saver, "chat", [len(frozen.chat(saver).get_state(on("chat")).values["messages"]) // 2], user_id="ann")
    put(saver, on(f"of-{name}"), {"x": name})
    saver.store(index=INDEX).put(("notes", "User 0"), "3", {"text": "ab", "by": name})


def fork(saver, name, mode="auto", snapshot=None):
    """Gives its kind."""
    made = saver.fork(name, mode=mode, snapshot=snapshot)
    if snapshot is None:
        change(made, name)
        made.delete_thread("pruned")
        made.store().delete(("notes", "User 2"), "2")
    return made.fork_kind


def snapshot(saver, name):
    """With a fork that shows what the snapshot holds."""
    saver.snapshot(name)
    kind = fork(saver, f"at-{name}", snapshot=name)
    change(saver, f"after-{name}")
    saver.delete_thread("copied")
    return kind


def use_what_release_2_added(saver):
    talk(saver, "fenced", range(2))
    saver.delete_thread("fenced", fence=True)
    with saver.lock("fenced"):
        talk(saver, "fenced", [0], user_id="bob")
    saver.hold("failed")
    talk(saver, "begun-again", [1])
    saver.restore("before", thread_ids=["begun-again"])
    fork(saver.open_fork("overlay"), "nested", "overlay")


def read(saver):
    """All that the prefix holds, and its forks."""
    store, history = saver.store(index=INDEX), {}
    for stored in saver.list(None):
        history.setdefault(stored.config["configurable"]["thread_id"], []).append(tuple(stored))

    def holding(threads):
        # They go by keys alone, so an old release also gives a thread whose only checkpoint is cut off.
        return sorted({thread.thread_id for thread in threads} & history.keys())

    def items(**options):
        found = store.search(("notes",), limit=100, refresh_ttl=False, **options)
        return {
            (item.namespace, item.key): (
                item.value,
                item.created_at,
                item.updated_at,
                item.score and round(item.score, 5),
            )
            for item in found
        }

    return {
        "history": history,
        "replayed": counter(saver, 3).get_state(on("replayed")).values,
        "users": {user: holding(saver.threads(user_id=user)) for user in ("ann", "bob", "eve")},
        "run": holding(saver.threads(run_id="run-1")),
        "held": sorted(history.keys() - set(saver.sweep(0, dry_run=True).threads)),
        "items": items(),
        "scored": items(query="ab"),
        "namespaces": store.list_namespaces(),
        "cache": saver.cache().get([CACHED]),
        "forks": {name: (each.fork_kind, read(each)) for name in saver.forks() for each in [saver.open_fork(name)]},
    }
