"""Requests that skip botocore's pipeline still follow its settings, and the hooks and mocks that users put on it."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import botocore.session
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials, RefreshableCredentials

from langgraph_tigris import ConfigurationError
from langgraph_tigris._buckets import s3_clients
from langgraph_tigris._io.requests import CreateBucket, Get, Head, List, Put
from langgraph_tigris._io.waves import one
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support import other_servers
from tests.support.relay import Relay, error_body

NOWHERE = "http://127.0.0.1:9"
KEY = "a b+é!%/~"
FOUR = [Put(KEY, b"data"), List("a b+"), Get(KEY), Head(KEY)]
EMPTY = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"


@pytest.fixture(params=["http.client", "aiohttp"])
def library(request):
    return request.param


@pytest.fixture
def send(library):
    async def main(url, requests, options):
        async with AsyncTigrisSaver(url, **options) as saver:
            return [
                await saver._arun(one(each)) if library == "aiohttp" else saver._run(one(each)) for each in requests
            ]

    return lambda endpoint, requests=FOUR, url="s3://bucket", **options: asyncio.run(
        main(url, requests, {"endpoint_url": endpoint, **options})
    )


def agree(request):
    return 200, EMPTY, {"ETag": '"etag"', "X-Amz-Meta-Type": "json"}


@pytest.fixture
def server():
    with Relay(NOWHERE, agree) as relay:
        yield relay


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def write(text):
        (tmp_path / "config").write_text(text)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    return write


def sent(server, name):
    return [headers.get(name) for _, _, headers in server.seen]


def signers(server):
    """The key and the region of each request."""
    return [tuple(value.split("Credential=")[1].split("/")[0:3:2]) for value in sent(server, "Authorization")]


def test_a_real_server_takes_the_four_requests(minio, send, library):
    with Relay(minio.options["endpoint_url"]) as relay:
        etag, page, body, exists = send(relay.url, url=minio.url)
    assert ([meta[:3] for meta in page.objects], body, exists) == ([(KEY, 4, etag)], (b"data", etag, None), True)
    assert sent(relay, "User-Agent") == [f"langgraph-tigris {library}"] * 4
    assert len(relay.sockets) == 1


def test_user_metadata(server, send):
    assert send(server.url, [Get(KEY)])[0].metadata == {"type": "json"}


def test_keys_and_a_session_token_given_as_keywords(server, send):
    send(server.url, aws_access_key_id="given", aws_secret_access_key="dummy", aws_session_token="token")
    assert (signers(server), sent(server, "X-Amz-Security-Token")) == ([("given", "us-east-1")] * 4, ["token"] * 4)
    assert all("x-amz-security-token" in value for value in sent(server, "Authorization"))


def test_a_profile(server, send, configure, monkeypatch):
    keys = "aws_access_key_id = work\naws_secret_access_key = dummy"
    configure(f"[profile work]\n{keys}\nregion = eu-north-1\nendpoint_url = {server.url}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert AsyncTigrisSaver("s3://bucket")._connection.endpoint == server.url
    send(None)
    assert signers(server) == [("work", "eu-north-1")] * 4


def test_credentials_refresh_and_not_on_the_loop(server, send, library, monkeypatch):
    threads = []

    def fetch():
        threads.append(threading.current_thread())
        expiry = datetime.now(UTC) + timedelta(minutes=5 if len(threads) < 3 else 60)
        return {"access_key": f"key{len(threads)}", "secret_key": "s", "token": "t", "expiry_time": expiry.isoformat()}

    credentials = RefreshableCredentials("key0", "s", "t", datetime.now(UTC), fetch, "test")
    monkeypatch.setattr(botocore.session.Session, "get_credentials", lambda _: credentials)
    send(server.url)
    assert [key for key, _ in signers(server)] == ["key1", "key2", "key3", "key3"]
    assert (threading.current_thread() in threads) == (library == "http.client")


def test_opening_makes_the_client_off_the_loop(server, send, monkeypatch):
    threads, make = [], s3_clients._new_client
    monkeypatch.setattr(s3_clients, "_new_client", lambda *a: threads.append(threading.current_thread()) or make(*a))
    send(server.url)
    assert [thread is threading.current_thread() for thread in threads] == [False]


@pytest.mark.parametrize("bypassed", [False, True])
def test_a_proxy(server, send, monkeypatch, bypassed):
    with Relay(NOWHERE, agree) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1" if bypassed else "other.test")
        send(server.url)
    assert (len(server.seen), len(proxy.seen)) == ((4, 0) if bypassed else (0, 4))
    assert all(path.startswith(f"{server.url}/bucket") for _, path, _ in proxy.seen)


def test_virtual_host_addressing(server, send, library, configure, monkeypatch):
    configure("[default]\ns3 =\n  addressing_style = virtual")
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *args, **more: resolve("127.0.0.1", *args, **more))
    monkeypatch.setenv("no_proxy", "*")
    send(f"http://localhost:{server.server_port}")
    assert sent(server, "Host") == [f"bucket.localhost:{server.server_port}"] * 4
    assert sent(server, "User-Agent") == [f"langgraph-tigris {library}"] * 4
    assert [path.split("?")[0] for _, path, _ in server.seen[:2]] == ["/a%20b%2B%C3%A9%21%25/~", "/"]


@pytest.mark.parametrize(("status", "code"), [(301, "PermanentRedirect"), (400, "AuthorizationHeaderMalformed")])
def test_a_bucket_in_another_region(server, send, library, status, code):
    body = error_body(code).replace(b"</Error>", b"<Region>eu-west-2</Region></Error>")
    elsewhere = (status, body, {"x-amz-bucket-region": "eu-west-2"})
    server.fault = lambda request: agree(request) if "/eu-west-2/" in request.headers["Authorization"] else elsewhere
    assert send(server.url)[0] == "etag"
    assert [region for _, region in signers(server)] == ["us-east-1"] * 2 + ["eu-west-2"] * 4
    assert sent(server, "User-Agent")[-3:] == [f"langgraph-tigris {library}"] * 3


@pytest.fixture(scope="module")
def https():
    with other_servers.https() as endpoint:
        yield endpoint


def test_a_ca_bundle_that_is_missing(send, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "absent"))
    with pytest.raises(ConfigurationError, match=r"absent.* cannot be read"):
        send("https://127.0.0.1:9")


def test_the_hooks_on_a_callers_client_see_every_request(server, send):
    client, calls = botocore.session.get_session().create_client("s3", endpoint_url=server.url), []
    client.meta.events.register("before-send.s3", lambda request, **_: calls.append(request.method))
    send(None, client=client)
    assert calls == [method for method, _, _ in server.seen] == ["PUT", "GET", "GET", "HEAD"]


def test_the_hooks_on_a_callers_async_client_see_every_request(server):
    aioboto3, calls = pytest.importorskip("aioboto3"), []

    async def main():
        async with aioboto3.Session().client("s3", endpoint_url=server.url) as client:
            client.meta.events.register("before-send.s3", lambda request, **_: calls.append(request.method))
            async with AsyncTigrisSaver("s3://bucket", client=client) as saver:
                for request in FOUR:
                    await saver._arun(one(request))

    asyncio.run(main())
    assert calls == [method for method, _, _ in server.seen] == ["PUT", "GET", "GET", "HEAD"]


MOCKING = """
import asyncio, json, sys
from langgraph_tigris.aio import AsyncTigrisStore

async def use(store, key):
    await store.setup()
    await store.aput(("n",), key, {})
    store.put(("n",), key + "-sync", {})
    return sorted(item.key for item in await store.asearch(("n",)))

async def main():
    async with AsyncTigrisStore("s3://bucket", endpoint_url=sys.argv[1]) as early:
        await early.asearch(("before",))
        assert "moto" not in sys.modules
        from moto import mock_aws
        with mock_aws():
            await use(early, "early")
            async with AsyncTigrisStore("s3://bucket", endpoint_url=sys.argv[1]) as late:
                print(json.dumps(await use(late, "late")))
        await early.asearch(("after",))

asyncio.run(main())
"""


@pytest.mark.slow
def test_nothing_slips_past_mock_aws(server):
    """In a process of its own, so that the first client is made before moto is imported."""
    env = os.environ | {"MOTO_S3_CUSTOM_ENDPOINTS": server.url}
    done = subprocess.run([sys.executable, "-c", MOCKING, server.url], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["early", "early-sync", "late", "late-sync"]
    *first, last = [path for _, path, _ in server.seen]
    # A process's first search also looks for the items of version 0.1.
    assert sorted(("before" in path, "prefix=store%2F&" in path) for path in first) == [(False, True), (True, False)]
    assert "after" in last


OUTLASTING = """
import asyncio, sys, threading
import boto3
from moto import mock_aws
from langgraph_tigris._io.requests import Call, Later, Put
from langgraph_tigris._io.waves import one
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import wait_for_the_background

ended = threading.Event()

def late():
    yield [Call(ended.wait, lambda: asyncio.to_thread(ended.wait))]
    try:
        yield [Put("late")]
    except Exception as error:
        sys.stdout.write(f"{error}\\n")

async def main():
    with mock_aws():
        own = AsyncTigrisSaver("s3://bucket", endpoint_url=sys.argv[1])
        given = AsyncTigrisSaver("s3://bucket", client=boto3.client("s3", endpoint_url=sys.argv[1]))
        await own.__aenter__()
        await own._arun(one(Later(late())))
        for saver in (own, given):
            for is_long in (False, True):
                saver._run(one(Later(late(), is_long=is_long)))
    ended.set()
    wait_for_the_background()
    given._driver.settle()
    await own.__aexit__()

asyncio.run(main())
"""


@pytest.mark.slow
def test_background_work_ends_with_mock_aws(server):
    done = subprocess.run([sys.executable, "-c", OUTLASTING, server.url], capture_output=True, text=True)
    assert (done.stdout.count("mock_aws, which has ended"), server.seen) == (5, []), done.stderr


def test_closing_lets_a_request_in_flight_finish(server):
    asked, closed = threading.Event(), threading.Event()
    server.fault = lambda request: asked.set() or (closed.wait(10) and agree(request))
    bucket = AsyncTigrisSaver("s3://bucket", endpoint_url=server.url)._driver.bucket
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(bucket.perform, Get(KEY))
        assert asked.wait(10)
        bucket.close()
        closed.set()
        assert reading.result().etag == "etag"
    assert (len(server.seen), any(bucket.clients.pool._idle.values())) == (1, False)


@pytest.mark.slow
def test_https_with_a_private_ca(https, send, monkeypatch):
    AsyncTigrisSaver("s3://bucket", endpoint_url=https)._driver.bucket.perform(CreateBucket("bucket"))
    assert send(https)[2].data == b"data"
    # The certificate names the address only.
    with pytest.raises(ConfigurationError, match="not trusted"):
        send(https.replace("127.0.0.1", "localhost"))
    monkeypatch.delenv("AWS_CA_BUNDLE")
    with pytest.raises(ConfigurationError, match="not trusted"):
        send(https)


@pytest.mark.parametrize("request_", [*FOUR, List("a&b=", "a&b=c"), List("a", token="x y/=")], ids=repr)
def test_the_signature_is_the_one_that_botocore_makes(server, send, request_):
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret", "aws_session_token": "a  token"}
    send(server.url, [request_], region_name="eu-west-1", **keys)
    method, path, headers = server.seen[-1]
    names, signature = headers["Authorization"].split("SignedHeaders=")[1].split(", Signature=")
    signed = {name: value for name, value in headers.items() if name.lower() in names.split(";")}
    same = AWSRequest(method, server.url + path, signed)
    same.context["timestamp"] = headers["X-Amz-Date"]
    signer = S3SigV4Auth(Credentials(*keys.values()), "s3", "eu-west-1")
    assert signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same) == signature
