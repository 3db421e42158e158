"""What each release stored still opens, whole. A later format adds a folder, and changes none."""

import shutil
from pathlib import Path

import pytest
from langgraph.types import Command

from langgraph_tigris._forks.records import ForkRecords
from tests.fixtures import make_frozen as frozen
from tests.support.graphs import counter, on, values

V1 = Path(__file__).parents[1] / "fixtures" / "v1"


@pytest.fixture(params=["folder", "minio"])
def opened(request, make_backend):
    backend, bucket = make_backend(request.param), V1 / "bucket"
    if request.param == "folder":
        # Without the checkout's file times, which after an hour make the expired thread an orphan.
        shutil.copytree(bucket, backend.url, copy_function=shutil.copyfile)
    else:
        for path in filter(Path.is_file, bucket.rglob("*")):
            backend.write(backend.prefix + path.relative_to(bucket).as_posix(), path.read_bytes())
    return frozen.savers(backend.saver)


def test_version_1_reads_whole(opened):
    plain, secret = opened
    fork = plain.open_fork("exp")
    found = [row for saver in (plain, fork, secret) for row in frozen.rows(saver)]
    assert found == (V1 / "checkpoints.jsonl").read_text().splitlines()
    assert [saver.verify().problems for saver in (plain, fork, secret)] == [[], [], []]

    assert plain.forks() == ["exp"]
    assert plain.get_tuple(on("expired")) is None
    assert values(plain, on(frozen.ODD_THREAD)) == {"file": frozen.LARGE}
    assert [thread.thread_id for thread in plain.threads(user_id="ann", run_id="run-1")] == ["chat"]
    assert plain.cache().get([(("node",), "key")]) == {(("node",), "key"): [1, 2]}
    assert [(item.namespace, item.key, item.value, item.score) for item in search(plain, query="a")] == [
        (("users", "Ann"), "a/1", {"text": "aaa", "n": 1}, 1),
        (("users", "L" * 80), "b", {"text": "bbb"}, 0),
    ]
    assert [item.key for item in search(fork)] == ["a/1"]
    assert [item.value for item in search(secret)] == [{"text": "hush"}]


def search(saver, **options):
    return saver.store(index=frozen.INDEX).search(("users",), **options)


def test_version_1_carries_on(opened):
    carry_on(*opened)


def carry_on(plain, secret):
    """Goes on with what `fill` wrote."""
    for saver, thread_id, turns in [
        (plain, "chat", 5),
        (plain, "pruned", 3),
        (plain.open_fork("exp"), "pruned", 4),
        (secret, "chat", 2),
    ]:
        frozen.talk(saver, thread_id, [turns])
        saver.prune([thread_id], grace_seconds=0)
        said = [message.content for message in values(saver, on(thread_id))["messages"]]
        assert said == [frozen.text(number) for number in range(2 * turns + 2)]
    for thread_id in ("paused", "branched"):
        state = frozen.review(plain).invoke(Command(resume="yes"), on(thread_id))
        assert state == {"text": "plan", "draft": "drafted", "answer": "yes"}
    assert counter(plain, 3).invoke({"log": []}, on("replayed")) == {"log": [0, 1, 2, 3, 4]}
    assert counter(plain, 100).invoke({"log": []}, on("unlisted")) == {"log": [0, 1]}
    assert plain.erase("ann").threads == ["chat"]


def test_a_native_fork_keeps_the_name_of_its_bucket(memory):
    assert ForkRecords(memory.saver(prefix="app")._ctx, "prod").bucket_name("Exp 1") == "prod-exp-1-986f8839e0"
