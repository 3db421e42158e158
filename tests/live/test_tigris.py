"""Locations, old versions, snapshots and native forks. tests/forks/test_forks.py uses them from end to end."""

import time

import pytest

from langgraph_tigris import TigrisSaver
from langgraph_tigris._first_use.bucket import location_of_bucket, stale_reads
from langgraph_tigris._forks import tigris_snapshots
from langgraph_tigris._forks.tigris import IS_PARENT, SOURCE
from langgraph_tigris._io.requests import CreateBucket, DeleteBucket, Get, HeadBucket, Put
from langgraph_tigris._io.versions import list_versions, purge
from langgraph_tigris._io.waves import one
from tests.support.backends import Backend


def soon(holds):
    """Tigris's own tests wait so for changes to buckets."""
    give_up = time.monotonic() + 60
    while not (result := holds()) and time.monotonic() < give_up:
        time.sleep(1)
    return result


def fork_of(tigris, **options):
    return Backend(tigris.kind, tigris.saver().fork("exp", mode="native", **options).url, **tigris.options)


def headers(tigris, name):
    return tigris.run(one(HeadBucket(name)))


def test_the_location_can_be_read_and_is_consistent_from_every_region(tigris):
    location = tigris.run(location_of_bucket())
    assert location
    assert stale_reads(tigris.name, location) is None


def test_head_bucket_says_that_snapshots_are_on(tigris):
    """Without that, forks are copies or overlays, and the rest of this file fails."""
    assert tigris.run(tigris_snapshots.enabled(tigris.name))


@pytest.mark.parametrize(("location", "snapshots"), [("iad", True), ("eur", False)])
def test_a_new_bucket_gets_the_location_and_snapshots_that_setup_asks_for(tigris, unused_name, location, snapshots):
    new = Backend(tigris.kind, unused_name, **tigris.options)
    try:
        TigrisSaver(unused_name, **tigris.options).setup(location=location, snapshots=snapshots)
        assert soon(lambda: new.run(location_of_bucket()) == location)
        assert new.run(tigris_snapshots.enabled(unused_name)) == snapshots
        # As when two pods start at once. Any other refusal would raise.
        new.run(one(CreateBucket(unused_name)))
    finally:
        new.run(one(DeleteBucket(unused_name, {"tigris-force-delete": "true", "x-tigris-force-delete": "true"})))


def test_a_delete_leaves_versions_that_can_be_listed_and_erased(tigris):
    """Or `erase` would leave a user's data."""
    key = tigris.prefix + "k"
    for data in (b"first", b"second"):
        tigris.write(key, data)
    tigris.delete(key)
    versions = tigris.run(list_versions(key))
    assert sorted((bool(meta.etag), meta.latest) for meta in versions) == [(False, True), (True, False), (True, False)]
    assert tigris.run(purge(versions)) == 2
    assert (tigris.run(list_versions(key)), tigris.run(one(Get(key)))) == ([], None)


def test_an_erased_version_leaves_the_snapshots_too(tigris):
    """Or a restore would bring an erased user back."""
    erased, deleted = tigris.prefix + "erased", tigris.prefix + "deleted"
    for key in (erased, deleted):
        tigris.write(key, b"x")
    snapshot = tigris.saver().snapshot(tigris.prefix)
    tigris.delete(erased, deleted)
    tigris.run(purge(tigris.run(list_versions(erased))))
    assert fork_of(tigris, snapshot=snapshot).keys() == [deleted]


def test_a_snapshot_is_listed_at_once_with_its_name_and_its_time_in_nanoseconds(tigris):
    snapshot = tigris.saver().snapshot(f"{tigris.prefix} é; name=x")
    assert snapshot in tigris.saver().snapshots()
    assert snapshot.created_at.timestamp() == pytest.approx(time.time(), abs=900)


def test_dropping_a_snapshot_leaves_the_bucket_and_the_snapshots_forks(tigris):
    """It is a DeleteBucket with one more header."""
    tigris.write(key := tigris.prefix + "k", b"x")
    saver = tigris.saver()
    fork = fork_of(tigris, snapshot=(snapshot := saver.snapshot(tigris.prefix)))
    saver.drop_snapshot(snapshot)
    assert snapshot not in saver.snapshots()
    assert tigris.read(key) == fork.read(key) == b"x"


def test_a_fork_lists_the_last_write_with_its_time_and_etag(tigris):
    """Idle times, and the cuts of the overlays that it inherits, rest on the times."""
    tigris.write(tigris.prefix + "t/k", b"x")
    assert fork_of(tigris).objects("t/") == tigris.objects("t/")


def test_a_fork_treats_inherited_objects_as_its_own(tigris):
    """It can list them in order among its own, refuse to create them again, and delete them for itself alone."""
    a, b, c, d = (f"{tigris.prefix}t/{name}" for name in "abcd")
    for key in (a, c, d):
        tigris.write(key, b"source")
    fork = fork_of(tigris)
    fork.write(b, b"fork")
    fork.delete(d)
    assert fork.run(one(Put(a, b"fork", if_absent=True))) is None
    assert (fork.keys("t/"), tigris.keys("t/")) == ([a, b, c], [a, c, d])


def test_erasing_in_a_fork_leaves_its_source_whole(tigris):
    """Tigris does not document this, and `erase` on a native fork deletes versions."""
    tigris.write(key := tigris.prefix + "k", b"x")
    fork = fork_of(tigris)
    fork.delete(key)
    fork.run(purge(fork.run(list_versions(key))))
    assert (fork.run(one(Get(key))), tigris.read(key)) == (None, b"x")


def test_a_fork_has_its_sources_location_and_snapshots_on(tigris):
    fork = fork_of(tigris)
    assert fork.run(location_of_bucket()) == tigris.run(location_of_bucket())
    assert fork.run(tigris_snapshots.enabled(fork.name))


def test_head_bucket_links_a_fork_and_its_source(tigris):
    """`drop_fork`, `erase` and `sweep(purge_versions=True)` go by these headers."""
    fork = fork_of(tigris)
    assert headers(tigris, fork.name)[SOURCE] == tigris.name
    assert headers(tigris, fork.name).get(IS_PARENT) != "true"
    assert soon(lambda: headers(tigris, tigris.name).get(IS_PARENT) == "true")


def test_a_fork_that_holds_objects_is_deleted_by_force(tigris):
    fork = fork_of(tigris)
    fork.write(fork.prefix + "k", b"x")
    tigris.saver().drop_fork("exp")
    assert soon(lambda: headers(tigris, fork.name) is None)
