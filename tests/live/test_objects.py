"""Consistency, listings, conditions and times. Consistency is seen from one host, and so from one region."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from langgraph_tigris import ConfigurationError
from langgraph_tigris._admin.doctor import Doctor
from langgraph_tigris._buckets.address import is_tigris
from langgraph_tigris._buckets.s3_calls import content_md5
from langgraph_tigris._errors import NoBucketError
from langgraph_tigris._format.keys import END
from langgraph_tigris._io.pager import Pager, folders
from langgraph_tigris._io.requests import Copy, Get, Head, HeadBucket, List, Put
from langgraph_tigris._io.waves import each, one


def rounds(bucket):
    return range(50 if bucket.kind == "live" else 3)


def clients(bucket):
    """The library's own, which address Tigris as it wants."""
    return bucket.connection.driver.bucket.clients


def listed_time(bucket, key):
    (meta,) = bucket.run(Pager(key).rest())
    return meta.modified


def wait_out(moment):
    """As long as an overlay waits after its cut."""
    time.sleep(0.01 if moment % 1 else 1)


def test_a_listing_shows_a_put_at_once(bucket):
    """Or a thread would roll back by a step."""
    for number in rounds(bucket):
        bucket.write(key := f"{bucket.prefix}t/{999 - number}", b"x")
        assert bucket.run(Pager(bucket.prefix + "t/", limit=1).next())[0].key == key


def test_a_key_reads_as_its_last_put_or_delete_at_once(bucket):
    """Nothing may be cached on the way, not even that the key is missing."""
    key = bucket.prefix + "k"
    for number in rounds(bucket):
        for data in (b"first %d" % number, b"second", None):
            bucket.write(key, data) if data else bucket.delete(key)
            body, is_there, page = bucket.run(each([Get(key), Head(key), List(key)]))
            assert (body and body.data, is_there) == (data, bool(data))
            assert [meta.etag for meta in page.objects] == ([body.etag] if data else [])


def test_of_two_who_put_and_then_list_one_sees_the_other(bucket):
    """Or two runs would hold one lock."""

    def contend(folder, name):
        bucket.write(folder + name, b"\n")
        return len(bucket.run(Pager(folder).rest()))

    with ThreadPoolExecutor(2) as pool:
        for number in rounds(bucket):
            assert 2 in list(pool.map(contend, [f"{bucket.prefix}{number}/"] * 2, "ab"))


def test_max_keys_gives_a_full_page_of_the_first_keys_that_are_not_deleted(bucket):
    """Or a turn would take more than one LIST."""
    keys = [f"{bucket.prefix}t/{number:02}" for number in range(20)]
    bucket.run(each(map(Put, keys)))
    bucket.delete(*keys[:10])
    page = bucket.run(one(List(bucket.prefix + "t/", limit=8)))
    assert [meta.key for meta in page.objects] == keys[10:18]


def test_start_after_and_prefix_need_not_be_keys_or_folders(bucket):
    """The library sends no delimiter. It steps over a folder with StartAfter."""
    root = bucket.prefix + "t/"
    keys = [root + name for name in ("a/1", "a/2/x", "ab/1", "b/1")]
    bucket.run(each(map(Put, keys)))
    assert bucket.run(folders(root)) == [root + "a/", root + "ab/", root + "b/"]
    for prefix, after, wanted in [("a", "", keys[:3]), ("a/1", "a/", keys[:1]), ("b/", "a", keys[3:]), ("a", END, [])]:
        assert [meta.key for meta in bucket.run(Pager(root + prefix, after and root + after).rest())] == wanted


def test_one_of_many_create_only_puts_at_once_wins(bucket):
    """Or two forks could take one name."""
    for number in rounds(bucket):
        key = f"{bucket.prefix}claim{number}"
        etags = bucket.run(each(Put(key, b"%d" % who, if_absent=True) for who in range(4)))
        assert [b"%d" % who for who, etag in enumerate(etags) if etag] == [bucket.read(key)]


def test_a_create_only_put_takes_a_deleted_key(tigris):
    """In a bucket with snapshots, the old version is still there. Markers and copies use a key again."""
    key = tigris.prefix + "k"
    tigris.write(key, b"first")
    tigris.delete(key)
    assert tigris.run(one(Put(key, b"second", if_absent=True)))
    assert tigris.read(key) == b"second"


def test_a_listed_time_agrees_with_the_date_header_to_a_second(bucket):
    """Leases and the grace period are the difference of the two."""
    for number in rounds(bucket):
        before = bucket.run(one(List(key := f"{bucket.prefix}{number}.k")))
        bucket.write(key, b"x")
        after = bucket.run(one(List(key)))
        assert before.now - 1 <= after.objects[0].modified <= after.now + 1


def test_listed_times_follow_the_order_of_writes_and_stay_as_they_are(bucket):
    """An overlay or a snapshot holds just what has a time at or before its pin's."""
    for number in rounds(bucket):
        earlier, pin, later = (f"{bucket.prefix}{name}/{number}.k" for name in ("threads", "pins", "items"))
        bucket.write(earlier, b"x")
        bucket.write(pin, b"")
        wait_out(cut := listed_time(bucket, pin))
        bucket.write(later, b"x")
        assert listed_time(bucket, earlier) <= cut == listed_time(bucket, pin) < listed_time(bucket, later)


def test_the_same_bytes_stored_again_get_a_later_time(bucket):
    """That is how a lock is renewed."""
    bucket.write(key := bucket.prefix + "ticket", b"\n")
    wait_out(first := listed_time(bucket, key))
    bucket.write(key, b"\n")
    assert listed_time(bucket, key) > first


def test_a_copy_gets_its_own_time_and_outlives_its_source(bucket):
    """With its source's time, it would show in earlier overlays, and be swept before its thread is whole."""
    source, copy = bucket.prefix + "source", bucket.prefix + "copy"
    bucket.write(source, b"x")
    wait_out(first := listed_time(bucket, source))
    bucket.run(one(Copy(source, copy)))
    bucket.delete(source)
    assert listed_time(bucket, copy) > first
    assert bucket.read(copy) == b"x"


def test_a_ranged_get_sends_only_the_range(bucket):
    """Or each `get` of an item would download its whole pack."""
    bucket.write(key := bucket.prefix + "digits", b"0123456789")
    response = clients(bucket).sync().get_object(Bucket=bucket.name, Key=key, Range="bytes=2-4")
    assert (response["ResponseMetadata"]["HTTPStatusCode"], response["Body"].read()) == (206, b"234")


def test_a_batch_delete_is_one_request(bucket):
    keys, calls = [f"{bucket.prefix}{number}" for number in range(3)], []
    bucket.run(each(map(Put, keys)))
    clients(bucket).sync().meta.events.register("after-call.s3", lambda model, **_: calls.append(model.name))
    bucket.delete(*keys)
    assert (calls, bucket.keys()) == (["DeleteObjects"], [])


def test_a_body_that_does_not_match_its_md5_is_refused(bucket):
    """Over TLS, the signature does not cover an upload's body."""
    key = bucket.prefix + "k"
    with pytest.raises(ClientError, match="Digest"):
        clients(bucket).sync().put_object(Bucket=bucket.name, Key=key, Body=b"x", ContentMD5=content_md5(b"y"))
    assert bucket.keys() == []


def test_user_metadata_comes_back_with_the_object(bucket):
    """`migrate` reads it from the objects of the earlier saver."""
    key = bucket.prefix + "k"
    clients(bucket).sync().put_object(Bucket=bucket.name, Key=key, Body=b"x", Metadata={"type": "json"})
    assert bucket.run(one(Get(key))).metadata["type"] == "json"


def test_tigris_answers_with_the_bucket_in_the_host_name(bucket):
    """A stand-in has the bucket in the path."""
    assert bucket.keys() == []
    route = clients(bucket)._routes.known[bucket.name]
    assert route.host.startswith(f"{bucket.name}.") == is_tigris(bucket.options["endpoint_url"])


def test_a_missing_bucket_is_told_from_an_empty_one(bucket, unused_name):
    """`setup` creates the bucket on that answer alone."""
    assert bucket.run(one(HeadBucket(unused_name))) is None
    with pytest.raises(NoBucketError):
        bucket.run(one(List("", name=unused_name)))


def test_a_wrong_secret_is_named_as_such(bucket):
    key_id = bucket.options.get("aws_access_key_id") or os.environ["AWS_ACCESS_KEY_ID"]
    with pytest.raises(ConfigurationError, match="credentials were rejected"):
        bucket.saver(aws_access_key_id=key_id, aws_secret_access_key="wrong").forks()


def test_doctor_finds_no_fault(bucket):
    """It also reads the lifecycle rules and the versioning, which Tigris may decline."""
    doctor = Doctor(bucket.connection.ctx, bucket.url, bucket.name, is_local=False, on_tigris=bucket.kind == "live")
    assert [finding for finding in bucket.run(doctor.run()) if finding.status == "fail"] == []
