"""Servers and buckets that ask for more than plain S3 does, or offer less."""

import asyncio
import os

import pytest

from langgraph_tigris import ConfigurationError, TigrisSaver
from langgraph_tigris._admin.doctor import Doctor
from langgraph_tigris._buckets import s3_calls
from langgraph_tigris._io.requests import Copy, Delete, Get, Put
from langgraph_tigris._io.waves import one
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import every_version, is_only_a_fence, versioned
from tests.support.graphs import on, put, said, script, talk
from tests.support.relay import Relay, error_body


@pytest.mark.parametrize("own_client", [False, True])
def test_each_upload_and_batch_delete_has_one_checksum(minio, own_client):
    with Relay(minio.options["endpoint_url"]) as relay:
        client = {"client": minio.client(endpoint_url=relay.url), "endpoint_url": None}
        saver = minio.saver(**client if own_client else {"endpoint_url": relay.url})
        put(saver, on("t"))
        saver.delete_thread("t")
    checksums = {
        (method, *sorted({"content-md5", "x-amz-checksum-crc32"} & set(map(str.lower, headers))))
        for method, _, headers in relay.seen
        if method in ("PUT", "POST")
    }
    assert checksums == {("PUT", "x-amz-checksum-crc32" if own_client else "content-md5"), ("POST", "content-md5")}
    assert is_only_a_fence(minio.keys("threads/"))


@pytest.mark.parametrize(
    ("status", "code"), [(501, "NotImplemented"), (405, "MethodNotAllowed"), (400, "InvalidArgument")]
)
def test_single_deletes_serve_where_delete_objects_is_missing(minio, status, code):
    for user in ("ann", "bob"):
        talk(versioned(minio).saver(), on(user, user_id=user), 1)

    async def erase(url):
        async with minio.open(AsyncTigrisSaver, endpoint_url=url) as saver:
            await saver.erase("bob")

    def refuse(request):
        return (status, error_body(code)) if request.command == "POST" else None

    with Relay(minio.options["endpoint_url"], refuse) as relay:
        minio.saver(endpoint_url=relay.url).erase("ann")
        assert said(minio.saver(), on("bob")) == script(1)
        asyncio.run(erase(relay.url))
    assert [key for key in every_version(minio) if "/ann" in key or "/bob" in key] == []


@pytest.mark.parametrize(("status", "code"), [(501, "NotImplemented"), (400, "InvalidArgument")])
def test_plain_puts_serve_where_the_condition_is_rejected(minio, status, code):
    def refuse(request):
        return (status, error_body(code)) if "If-None-Match" in request.headers else None

    with Relay(minio.options["endpoint_url"], refuse) as relay:
        run = minio.saver(endpoint_url=relay.url)._run
        assert run(one(Put("app/a", b"data", immutable=True)))
        assert run(one(Put("app/b")))
        with pytest.raises(ConfigurationError, match=code):
            run(one(Put("app/c", b"data", if_absent=True)))
    assert ["If-None-Match" in headers for _, _, headers in relay.seen] == [True, True, False, False, True]
    assert minio.keys() == ["app/a", "app/b"]


def test_a_refused_copy_is_an_error_and_not_a_missing_source():
    with Relay("http://127.0.0.1:9", lambda request: (400, error_body("InvalidArgument"))) as relay:
        saver = TigrisSaver("s3://bucket", endpoint_url=relay.url)
        with pytest.raises(ConfigurationError, match="InvalidArgument"):
            saver._run(one(Copy("app/there", "app/copy")))
    assert len(relay.seen) == 1


@pytest.mark.parametrize(
    ("status", "code"), [(400, "KeyTooLongError"), (503, "ServiceUnavailable")], ids=["S3", "Garage"]
)
def test_doctor_warns_of_a_server_that_refuses_long_keys(minio, monkeypatch, status, code):
    monkeypatch.setattr(s3_calls, "_PATIENCE_SECONDS", 0)

    def refuse(request):
        return (status, error_body(code)) if request.command == "PUT" and len(request.path) > 500 else None

    with Relay(minio.options["endpoint_url"], refuse) as relay:
        saver = minio.saver(endpoint_url=relay.url)
        findings = saver._run(Doctor(saver._ctx, minio.url, minio.name, is_local=False, on_tigris=False).run())
    (finding,) = (each for each in findings if each.check == "long keys")
    assert (finding.status, code in finding.detail, len(finding.detail) < 300) == ("warn", True, True)
    assert minio.keys() == []


def test_doctor_reports_a_server_that_lists_out_of_order(minio):
    def reverse(request):
        return "reversed page" if "order" in request.path else None

    with Relay(minio.options["endpoint_url"], reverse) as relay:
        saver = minio.saver(endpoint_url=relay.url)
        findings = saver._run(Doctor(saver._ctx, minio.url, minio.name, is_local=False, on_tigris=False).run())
    (finding,) = (each for each in findings if each.check == "listing")
    assert (finding.status, "out of order" in finding.detail, minio.keys()) == ("fail", True, [])


def test_a_server_that_ignores_range():
    data = os.urandom(3 << 20)
    spans = [(0, 5), (1_000_000, 2_200_000), (3_000_000, 4_000_000), (4_000_000, 4_000_001), (7, 7)]

    async def main(url):
        async with AsyncTigrisSaver("s3://bucket", endpoint_url=url) as saver:
            for span in spans:
                bodies = [saver._run(one(Get("app/large", span))), await saver._arun(one(Get("app/large", span)))]
                assert [body.data == data[slice(*span)] for body in bodies] == [True, True]

    with Relay("http://127.0.0.1:9", lambda request: (200, data, {"ETag": '"etag"'})) as relay:
        asyncio.run(main(relay.url))


@pytest.mark.slow
def test_a_bucket_with_object_lock(make_backend):
    backend = make_backend("minio", setup=False)
    backend.s3.create_bucket(Bucket=backend.name, ObjectLockEnabledForBucket=True)
    lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}}
    backend.s3.put_object_lock_configuration(Bucket=backend.name, ObjectLockConfiguration=lock)

    def as_aws_does(request):
        unchecked = request.command == "PUT" and not {"Content-MD5", "x-amz-copy-source"} & set(request.headers)
        return (400, error_body("InvalidRequest")) if unchecked else None

    with Relay(backend.options["endpoint_url"], as_aws_does) as relay:
        saver = backend.saver(endpoint_url=relay.url)
        talk(saver, on("t", user_id="ann"), 2)
        saver.copy_thread("t", "u")
        saver.delete_thread("t")
        assert said(backend.saver(), on("u")) == script(2)
        assert is_only_a_fence(backend.keys("threads/t/"))
        saver.store().put(("n",), "k", {})
        assert said(saver.fork("copied", mode="copy"), on("u")) == script(2)
        assert any("x-amz-copy-source" in headers for _, _, headers in relay.seen)
    locked = backend.s3.list_object_versions(Bucket=backend.name)["Versions"][0]
    with pytest.raises(ConfigurationError, match="Object Lock protects"):
        backend.run(one(Delete([locked["Key"]], [locked["VersionId"]])))
