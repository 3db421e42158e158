"""Buckets that releases 0.1 and 0.2 themselves write, as they read them and as this code does."""

import os
import signal
from dataclasses import replace
from functools import partial

import pytest
from langgraph.types import Command

from langgraph_tigris import ConfigurationError
from langgraph_tigris._io.requests import Delete, Put
from tests.fixtures import make_frozen as frozen
from tests.manual.programs import forked
from tests.support.backends import wait_for_the_background
from tests.support.graphs import counter, on, values
from tests.upgrade import old_buckets
from tests.upgrade.old_buckets import Place, call, fork, read, snapshot
from tests.upgrade.releases import pod_of

pytestmark = [pytest.mark.slow, pytest.mark.long]

# A process dies after its first request of that kind, under a key with that part.
KILLS = {
    "0.1": [(Put, "items/"), (Delete, ".item"), (Delete, "stamps/"), (Put, "recent/"), (Put, "upgraded/3")],
    "0.2": [(Put, "0-retired"), (Put, "recent/"), (Put, "upgraded/3"), (Delete, "deleted/")],
}


@pytest.fixture(scope="module")
def pods():
    with pod_of("0.1") as first, pod_of("0.2") as second:
        yield {"0.1": first, "0.2": second}


def cut_off(backend, old):
    """Release 0.2 deletes a thread while the PUT of its newest manifest is under way."""
    late = next(key for key in backend.keys("old/threads/cut-off/root/") if "manifest" in key)
    body = backend.read(late)
    backend.delete(late)
    old(old_buckets.delete, "cut-off")
    backend.write(late, body)


def make_forks(old, kind, release):
    assert old(fork, f"copy-{release}", "copy") == "copy"
    if kind == "folder":
        assert old(fork, f"link-{release}") == "link"
    if release == "0.2":
        assert old(fork, "overlay", "overlay") == old(snapshot, "before") == "overlay"
        old(old_buckets.use_what_release_2_added)


def upgrade_until_killed(place, request_type, part):
    with place.open() as saver:
        bucket = saver._driver.bucket
        perform = bucket.perform

        def perform_and_die(request):
            result = perform(request)
            if isinstance(request, request_type) and part in str(getattr(request, "keys", None) or request.key):
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        bucket.perform = perform_and_die
        saver.upgrade()


def statuses(saver):
    return {row.thread_id: row.status for row in saver.search_threads(limit=100)}


def carry_on(saver, held):
    """It also starts the migration of a fork, which nothing has upgraded."""
    for name, (_, of_the_fork) in held["forks"].items():
        carry_on(saver.open_fork(name), of_the_fork)
    assert statuses(saver) == dict.fromkeys(held["history"], "idle") | {
        "paused": "interrupted",
        "branched": "interrupted",
        "failed": "error",
    }
    for thread_id in ("chat", "pruned", "deleted", "begun-again", "cut-off", "erased", "expired", "fenced"):
        history = held["history"].get(thread_id)
        turns = len(history[0][1]["channel_values"]["messages"]) // 2 if history else 0
        frozen.talk(saver, thread_id, [turns])
        said = [message.content for message in values(saver, on(thread_id))["messages"]]
        assert said == list(map(frozen.text, range(2 * turns + 2)))
    for thread_id in ("paused", "branched"):
        state = frozen.review(saver).invoke(Command(resume="yes"), on(thread_id))
        assert state == {"text": "plan", "draft": "drafted", "answer": "yes"}
    assert counter(saver, 3).invoke({"log": []}, on("replayed")) == {"log": [0, 1, 2, 3, 4]}

    store = saver.store(index=frozen.INDEX)
    store.put(("notes", "User 0"), "6", {"text": "new"})
    store.delete(("notes", "User 0"), "9")
    wait_for_the_background()
    saver.sweep(grace_seconds=0)
    expected = {place: item[0] for place, item in held["items"].items() if place[1] != "9"}
    found = {(item.namespace, item.key): item.value for item in store.search(("notes",), limit=100)}
    assert found == expected | {(("notes", "User 0"), "6"): {"text": "new"}}
    assert values(saver, on(frozen.ODD_THREAD)) == {"file": old_buckets.FILE}
    assert saver.verify().problems == []


@pytest.mark.parametrize(
    ("kind", "releases", "is_encrypted"),
    [
        ("minio", ["0.1"], False),
        ("minio", ["0.1"], True),
        ("minio", ["0.2"], False),
        ("minio", ["0.2"], True),
        ("minio", ["0.1", "0.2"], True),
        # Only a folder has links.
        ("folder", ["0.1"], False),
        ("folder", ["0.2"], False),
    ],
    ids=lambda value: "-then-".join(value) if isinstance(value, list) else None,
)
def test_it_reads_whole_and_carries_on(pods, make_backend, tmp_path, kind, releases, is_encrypted):
    backend = make_backend(kind, setup=False)
    if kind == "minio":
        backend.s3.create_bucket(Bucket=backend.name)
    place = Place(f"{backend.url}/old", backend.options, is_encrypted)
    for release in releases:
        old = partial(pods[release], call, place)
        if release == releases[0]:
            old(old_buckets.fill)
        else:
            # It takes no snapshot before. The fork of 0.1 stays as it is.
            old(old_buckets.upgrade)
        if release == "0.2":
            cut_off(backend, old)
        make_forks(old, kind, release)
    held = old(read)
    assert (len(held["history"]["chat"]) >= 9, len(held["items"])) == (True, 12)
    assert held["history"].keys().isdisjoint({"deleted", "erased", "expired"})
    assert ("cut-off" in held["history"]) == (releases == ["0.1"])

    stored = backend.objects()
    assert call(place, read) == held
    assert backend.objects() == stored

    for step in KILLS[releases[-1]]:
        with forked(upgrade_until_killed, place, *step, folder=tmp_path, env={}) as process:
            process.join()
        assert process.exitcode == -signal.SIGKILL, step
        assert call(place, read) == held, step

    with place.open() as saver:
        assert saver.upgrade().skipped == {}
        assert [backend.keys(f"old/{folder}/") for folder in ("deleted", "store", "stamps")] == [[], [], []]
        assert read(saver) == held
        carry_on(saver, held)
        if "at-before" in held["forks"]:
            again = saver.fork("again", snapshot="before")
            assert (again.fork_kind, read(again)) == held["forks"]["at-before"]
        assert saver.erase("ann").threads == held["users"]["ann"]


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_native_forks_and_snapshots_read_whole_and_carry_on(pods, make_backend, release):
    backend = make_backend("emulator")
    place = Place(f"{backend.url}/old", backend.options, is_encrypted=False)
    old = partial(pods[release], call, place)
    old(old_buckets.fill)
    assert old(snapshot, "before") == "native"
    held = old(read)
    assert call(place, read) == held

    if release == "0.1":
        # It gave a fork no location, and the emulator then makes it Global.
        with place.open() as saver, pytest.raises(ConfigurationError, match="Global"):
            frozen.talk(saver.open_fork("at-before"), "new", [0])
        place = replace(place, options=place.options | {"single_region": True})
    with place.open() as saver:
        _, of_the_snapshot = held["forks"]["at-before"]
        assert read(saver.fork("again", snapshot="before")) == of_the_snapshot
        carry_on(saver.open_fork("at-before"), of_the_snapshot)
