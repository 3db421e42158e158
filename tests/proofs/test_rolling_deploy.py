"""Version 0.1 and this code share a bucket. This is what docs/upgrading.md says of that, limits included.

The new pod is this process. The old pod is another, which imports this module before it has its version on its path.
So the library is imported only inside functions.
"""

import functools
import gc
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import pytest
from langgraph.types import Command

from tests.support.graphs import counter, dump, nested, on, said, script, talk, thread_ids

pytestmark = pytest.mark.slow
RELEASE = "1c77588"
ROOT = Path(__file__).parents[2]
N = ("users", "Ann")
MINUTE = 60


def _load(source):
    gc.freeze()
    sys.path.insert(0, source)
    import langgraph_tigris

    assert langgraph_tigris.__file__.startswith(source)


@functools.cache
def _driver(endpoint):
    """Making a client takes longer than most tests."""
    from langgraph_tigris import TigrisSaver

    return TigrisSaver("s3://unused", endpoint_url=endpoint)._connection.driver


@functools.cache
def _saver(url, endpoint):
    """One for the whole of a test, so that what it has cached could mislead it."""
    from langgraph_tigris import TigrisSaver

    def clock():
        return time.time() + saver.seconds_ahead

    saver, driver = TigrisSaver(url, endpoint_url=endpoint), _driver(endpoint)
    connection, saver.seconds_ahead = saver._connection, 0
    ctx = replace(connection.ctx, clock=clock, sequencer=type(connection.ctx.sequencer)(clock))
    driver = type(driver)(driver.bucket.sibling(connection.address.name), driver.workers)
    saver._connection = replace(connection, ctx=ctx, driver=driver)
    return saver


def _call(url, endpoint, function, args, options):
    saver = _saver(url, endpoint)
    if not isinstance(function, str):
        return function(saver, *args, **options)
    holder = saver.store(index=INDEX) if function.startswith("store.") else saver
    return getattr(holder, function.removeprefix("store."))(*args, **options)


@dataclass
class Pod:
    url: str
    endpoint: str
    process: ProcessPoolExecutor | None = None

    def __call__(self, function, *args, **options):
        """Calls a method of the pod's saver or store by its name, or a function that takes the saver."""
        call = functools.partial(_call, self.url, self.endpoint, function, args, options)
        return self.process.submit(call).result() if self.process else call()


@pytest.fixture(scope="module")
def old_process(tmp_path_factory, minio_endpoint):
    try:
        archive = subprocess.check_output(["git", "archive", RELEASE, "langgraph_tigris"], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"Version 0.1 is commit {RELEASE}, which git does not find here. Try `git fetch --unshallow`.")
    source = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    with ProcessPoolExecutor(1, get_context("spawn"), _load, (str(source),)) as process:
        yield process


@pytest.fixture
def bucket(make_backend):
    return make_backend("minio", setup=False)


@pytest.fixture
def unused(old_process, bucket, monkeypatch):
    """The old pod and the new, on a prefix that holds nothing."""
    # The upgrade waits for readers that are under way, and these pods take turns.
    monkeypatch.setattr("langgraph_tigris._store.upgrade._WAIT_SECONDS", 0)
    new = Pod(bucket.url, bucket.options["endpoint_url"])
    old = replace(new, process=old_process)
    old("setup")
    return old, new


@pytest.fixture
def pods(unused):
    """The old pod has been at work, and the new one has just started."""
    old, new = unused
    old("store.put", ("earlier",), "k", {"text": "a"})
    new("setup")
    return old, new


@pytest.fixture(params=["old first", "new first"])
def in_turn(request, pods):
    return pods if request.param == "old first" else pods[::-1]


def embed(texts):
    return [[text.count("a"), text.count("b")] for text in texts]


INDEX = {"dims": 2, "embed": embed, "fields": ["text"]}


def set_clock(saver, seconds_ahead):
    saver.seconds_ahead = seconds_ahead


def erase(saver, namespace):
    from langgraph_tigris import Persistence

    Persistence(saver, saver.store(), saver.cache()).erase("ann", [namespace])


def count(saver):
    return counter(saver, snapshot_frequency=5).invoke({"log": []}, on("delta"))["log"]


def counted(saver):
    return counter(saver, snapshot_frequency=5).get_state(on("delta")).values["log"]


def ask(saver, config):
    return [each.value for each in nested(saver, depth=1).invoke({"text": "a"}, config)["__interrupt__"]]


def answer(saver, config):
    return nested(saver, depth=1).invoke(Command(resume="yes"), config)["answer"]


def found(pod, *args, **options):
    return {row.thread_id: row.status for row in pod("search_threads", *args, **options)}


def text(pod, key, refresh_ttl=False):
    item = pod("store.get", N, key, refresh_ttl=refresh_ttl)
    return item and item.value["text"]


def texts(pod):
    """What a search gives, with which each `get` must agree."""
    items = {item.key: item.value["text"] for item in pod("store.search", N, limit=100, refresh_ttl=False)}
    assert {key: text(pod, key) for key in items} == items
    return items


def put(pod, key, value, **options):
    pod("store.put", N, key, {"text": value}, **options)


def pass_time(pods, seconds):
    for pod in pods:
        pod(set_clock, seconds)


def assert_sound(pods):
    assert [pod("verify").problems for pod in pods] == [[], []]


def test_a_chat_goes_on_through_prunes_and_a_delete(in_turn, bucket):
    one, other = in_turn
    for turn, pod in enumerate([one, other, one]):
        pod(talk, on("t", user_id="ann"), 1, start=turn)
    assert one(dump, "t") == other(dump, "t")
    assert len(other(dump, "t")) == 9

    assert other("prune", ["t"], keep_last=2).checkpoints == 7
    one(talk, on("t"), 1, start=3)
    assert one("sweep", grace_seconds=0).objects
    assert [(pod(said, on("t")), len(pod(dump, "t"))) for pod in in_turn] == [(script(4), 5)] * 2
    assert_sound(in_turn)

    other("delete_thread", "t")
    assert [pod(thread_ids) for pod in in_turn] == [set(), set()]
    assert bucket.keys("threads/") == bucket.keys("index/") == []
    one(talk, on("t"), 1)
    assert other(said, on("t")) == script(1)


def test_one_resumes_the_subgraph_that_the_other_paused(in_turn):
    one, other = in_turn
    assert one(ask, on("t")) == ["ok?"]
    other("prune", ["t"], grace_seconds=0)
    assert other(answer, on("t")) == "yes"
    assert one(dump, "t") == other(dump, "t")
    assert_sound(in_turn)


def test_a_delta_channel_replays_the_writes_of_both(pods):
    one, other = pods
    assert [pod(count) for pod in (one, other)] == [[0], [0, 1]]
    one("prune", ["delta"], grace_seconds=0)
    # These pass a snapshot of the channel.
    assert [pod(count) for pod in (other, one)] == [[0, 1, 2], [0, 1, 2, 3]]
    other("prune", ["delta"], grace_seconds=0)
    assert [pod(counted) for pod in pods] == [[0, 1, 2, 3]] * 2
    assert_sound(pods)


def test_search_threads_before_and_after_the_upgrade(pods, bucket):
    old, new = pods
    ann, bob = {"user_id": "ann"}, {"user_id": "bob"}
    new(talk, on("deleted", **ann), 1)
    old("delete_thread", "deleted")
    old(talk, on("old", **ann), 1)
    new(talk, on("old"), 1, start=1)
    new(ask, on("answered", **ann))
    old(answer, on("answered"))
    old(ask, on("paused", **bob))
    new(talk, on("handed", **ann), 1)
    old(talk, on("handed", **bob), 1, start=1)

    def check():
        newest_first = [("handed", "idle"), ("paused", "interrupted"), ("answered", "idle"), ("old", "idle")]
        assert list(found(new).items()) == newest_first
        assert (found(new, ann).keys(), found(new, bob).keys()) == ({"old", "answered"}, {"paused", "handed"})
        assert found(new, status="interrupted").keys() == {"paused"}
        assert found(new, status="idle").keys() == {"old", "answered", "handed"}

    check()
    report = new("upgrade")
    assert (report.threads, report.items, report.skipped) == (4, 1, {})
    check()

    # An old pod's delete leaves entries that show the thread's id, until a new pod sweeps.
    assert any(key.endswith(".deleted") for key in bucket.keys("recent/"))
    new("sweep", grace_seconds=0)
    assert not any(key.endswith(".deleted") for key in bucket.keys("recent/"))
    assert_sound(pods)


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="A new pod's activity outranks an old pod's later tags.")
def test_a_thread_keeps_the_user_that_an_old_pod_gave_it(pods):
    old, new = pods
    new(talk, on("t", user_id="ann"), 1)
    old(talk, on("t", user_id="bob"), 1, start=1)
    old(talk, on("t"), 1, start=2)
    for _ in ("before", "after"):
        assert [list(found(new, {"user_id": user})) for user in ("ann", "bob")] == [[], ["t"]]
        new("upgrade")


def test_an_old_pod_minds_no_lock_and_no_hold(pods):
    old, new = pods
    with new("lock", "t"):
        old(talk, on("t"), 1)
    new("hold", "t")
    assert (new("sweep", 0).threads, new(said, on("t"))) == ([], script(1))
    assert (old("sweep", 0).threads, new(said, on("t"))) == (["t"], [])


@pytest.mark.parametrize("removal", ["fence", "erase"])
def test_an_old_pods_turns_behind_a_fence_count_for_no_new_pod(pods, removal):
    old, new = pods
    old(talk, on("t", user_id="ann"), 1)
    new("erase", "ann") if removal == "erase" else new("delete_thread", "t", fence=True)
    assert old(said, on("t")) == []
    old(talk, on("t"), 1)
    assert (old(said, on("t")), new(said, on("t"))) == (script(1), [])
    new("sweep")
    assert old(said, on("t")) == []


def test_a_new_pod_sees_all_that_an_old_one_does_to_its_own_items(pods):
    old, new = pods
    for key in ("kept", "changed", "deleted"):
        put(old, key, "a")
    assert texts(new) == {"kept": "a", "changed": "a", "deleted": "a"}
    put(old, "changed", "b")
    old("store.delete", N, "deleted")
    assert (texts(new), text(new, "deleted")) == ({"kept": "a", "changed": "b"}, None)
    put(new, "added", "ab")

    def check():
        assert [item.key for item in new("store.search", N)] == ["added", "changed", "kept"]
        assert [item.key for item in new("store.search", N, query="a")] == ["kept", "added", "changed"]
        assert [item.key for item in new("store.search", (), filter={"text": "b"})] == ["changed"]
        assert new("store.list_namespaces") == [("earlier",), N]
        return [new("store.get", N, key).dict() for key in ("kept", "changed", "added")]

    before = check()
    assert before[:2] == [old("store.get", N, key).dict() for key in ("kept", "changed")]
    assert new("upgrade").items == 3
    assert check() == before
    # So there is no way back to version 0.1.
    assert texts(old) == {}


def test_an_old_pod_sees_nothing_that_a_new_one_does_to_items(pods, bucket):
    old, new = pods
    for key in ("changed", "deleted"):
        put(old, key, "old")
    for key in ("changed", "added"):
        put(new, key, "new")
    new("store.delete", N, "deleted")
    new("store.sweep_ttl")
    assert texts(old) == {"changed": "old", "deleted": "old"}
    assert len(bucket.bodies("store/users/")) == 2

    for key in ("changed", "added"):
        old("store.delete", N, key)
    old(erase, N)
    assert (texts(old), texts(new)) == ({}, {"changed": "new", "added": "new"})
    put(old, "last", "old")
    new(erase, N)
    assert (texts(old), texts(new), bucket.bodies("store/users/"), bucket.bodies("items/")) == ({}, {}, [], [])


def test_the_later_put_wins_unless_an_old_pods_clock_is_behind(pods):
    old, new = pods
    for pod, value in [(old, "1"), (new, "2"), (old, "3")]:
        put(pod, "k", value)
        assert text(new, "k") == value
    new("store.delete", N, "k")
    put(old, "k", "4")
    old(set_clock, MINUTE)
    put(old, "old ahead", "first")
    put(new, "old ahead", "second")
    new(set_clock, 2 * MINUTE)
    put(new, "new ahead", "first")
    put(old, "new ahead", "second")
    for _ in ("before", "after"):
        assert texts(new) == {"k": "4", "old ahead": "second", "new ahead": "first"}
        new("upgrade")


def test_an_old_pods_delete_or_sweep_uncovers_the_new_pods_earlier_put(pods):
    old, new = pods
    for key, ttl in [("deleted", None), ("expired", 10)]:
        put(new, key, "first")
        put(old, key, "second", ttl=ttl)
    old("store.delete", N, "deleted")
    pass_time(pods, 11 * MINUTE)
    assert texts(new) == {"deleted": "first"}
    assert old("store.sweep_ttl") == 1
    assert texts(new) == {"deleted": "first", "expired": "first"}


def test_items_expire_and_are_refreshed(pods):
    old, new = pods
    for key in ("old", "old, read by old", "old, read by new"):
        put(old, key, "a", ttl=10)
    for key in ("new", "new, read by old", "new, read by new"):
        put(new, key, "a", ttl=10)
    pass_time(pods, 6 * MINUTE)
    for writer in ("old", "new"):
        text(old, f"{writer}, read by old", refresh_ttl=True)
        text(new, f"{writer}, read by new", refresh_ttl=True)
    assert len(texts(new)) == 6

    pass_time(pods, 12 * MINUTE)
    new("store.sweep_ttl")
    assert texts(new).keys() == {"old, read by old", "old, read by new", "new, read by new"}
    assert texts(old).keys() == {"old, read by old"}
    new("upgrade")
    assert texts(new).keys() == {"old, read by old", "old, read by new", "new, read by new"}
    pass_time(pods, 17 * MINUTE)
    assert texts(new) == {}


def test_an_old_pods_sweep_takes_an_old_item_that_only_a_new_pod_refreshed(pods):
    old, new = pods
    put(old, "k", "a", ttl=10)
    pass_time(pods, 6 * MINUTE)
    text(new, "k", refresh_ttl=True)
    pass_time(pods, 12 * MINUTE)
    assert (text(new, "k"), old("store.sweep_ttl"), text(new, "k")) == ("a", 1, None)


@pytest.mark.parametrize("marked_by", ["upgrade", "setup"])
def test_what_an_old_pod_writes_too_late_is_found_by_another_upgrade(unused, marked_by):
    old, new = unused
    new(marked_by)
    put(old, "k", "late")
    old(talk, on("t"), 1)
    assert (texts(new), found(new), new(said, on("t"))) == ({}, {}, script(1))
    new("upgrade")
    assert (texts(new), found(new)) == ({"k": "late"}, {"t": "idle"})


def test_an_old_pod_neither_sees_an_overlay_nor_keeps_anything_for_it(unused, bucket):
    from langgraph_tigris import DamagedObjectError

    old, new = unused
    for thread_id in ("untouched", "built on"):
        old(talk, on(thread_id), 1)
    fork = new("fork", "exp", mode="overlay")
    talk(fork, on("built on"), 1, start=1)
    assert (old("forks"), said(fork, on("untouched"))) == ([], script(1))
    for thread_id in ("untouched", "built on"):
        old("delete_thread", thread_id)
    cold = bucket.saver().open_fork("exp")
    assert said(cold, on("untouched")) == []
    with pytest.raises(DamagedObjectError):
        dump(cold, "built on")
