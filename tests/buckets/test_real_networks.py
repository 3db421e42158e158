"""What real servers and networks do now and then, on each of the ways to send a request."""

import asyncio
import socket
import ssl
import subprocess
import threading
import time
import types
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

import boto3
import pytest
from botocore.config import Config
from botocore.retries import standard

from langgraph_tigris import ConfigurationError, TigrisSaver, UnavailableError
from langgraph_tigris._buckets import s3, s3_idle
from langgraph_tigris._buckets.s3_clients import Clients, ClientSettings
from langgraph_tigris._io.driver import Driver, Workers
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Copy, Get, Head, List, Put
from langgraph_tigris._io.waves import each, one
from tests.support.graphs import on, said, script, talk
from tests.support.relay import Relay, error_body

NOWHERE = "http://127.0.0.1:9"
WAYS = ["http.client", "aiohttp", "boto3"]
every_way = pytest.mark.parametrize("way", [*WAYS, "aioboto3"])
CREATE = Put("key", b"data", immutable=True)
TRANSIENT_CODES = {
    *standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES,
    *standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES,
}


@asynccontextmanager
async def sending(way, url, timeout=5, **options):
    """Gives a coroutine function that runs an operation."""
    async with AsyncExitStack() as stack:
        client, config = None, Config(retries={"total_max_attempts": 1}, read_timeout=timeout)
        if way == "boto3":
            client = boto3.client("s3", endpoint_url=url, config=config)
        elif way == "aioboto3":
            opening = pytest.importorskip("aioboto3").Session().client("s3", endpoint_url=url, config=config)
            client = await stack.enter_async_context(opening)
        bucket = s3.S3Bucket("bucket", Clients(ClientSettings(url, None, {}, 8, timeout, **options), client))
        stack.callback(bucket.close)
        if way == "aiohttp":
            await bucket.aopen()
            stack.push_async_callback(bucket.aclose)
        workers = Workers(8)
        workers.hedger.spend = lambda: False
        yield Driver(bucket, workers).arun


def send(way, url, *requests, **options):
    async def main():
        async with sending(way, url, **options) as run:
            return [await run(one(request)) for request in requests]

    return asyncio.run(main())


def listing(*keys, token=None):
    when = "<LastModified>2030-01-01T00:00:00Z</LastModified>"
    entries = "".join(f"<Contents><Key>{key}</Key><Size>0</Size>{when}</Contents>" for key in keys)
    more = (
        f"true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>" if token else "false</IsTruncated>"
    )
    return 200, f"<ListBucketResult><IsTruncated>{more}{entries}</ListBucketResult>".encode(), {"ETag": '"etag"'}


def agree(request):
    return (200, b"<CopyObjectResult/>") if "x-amz-copy-source" in request.headers else listing()


def first_answering(*answers):
    waiting = list(answers)
    return Relay(NOWHERE, lambda request: (waiting and waiting.pop(0)) or agree(request))


def conditions(server):
    return ["If-None-Match" in headers for _, _, headers in server.seen]


@every_way
def test_what_is_transient_is_retried_with_its_condition(way):
    faults = [(499, b""), (499, error_body("ClientDisconnected")), (509, b"")]
    faults += [(400, error_body(code)) for code in sorted(TRANSIENT_CODES)]
    with first_answering(*(answer for fault in faults for answer in (fault, None))) as server:
        assert send(way, server.url, *[CREATE] * len(faults)) == ["etag"] * len(faults)
    assert conditions(server) == [True] * 2 * len(faults)


@every_way
def test_a_write_is_not_tried_again_once_it_is_late(way):
    with first_answering((503, b"")) as server, pytest.raises(UnavailableError, match="stood still"):
        send(way, server.url, Put("key", b"data", is_late=lambda: bool(server.seen)))
    assert len(server.seen) == 1


@pytest.mark.parametrize("status", [400, 499])
def test_a_head_is_retried_though_its_answer_has_no_code(status):
    with first_answering(None, *[(status, b"")] * 2) as server:
        assert send("http.client", server.url, Head("key")) == [True]


def test_a_turn_whose_writes_land_and_are_answered_with_499(minio):
    answered = set()

    def give_up_late(request):
        if request.command == "PUT" and request.path not in answered:
            answered.add(request.path)
            return "499 after landing"
        return None

    with Relay(minio.options["endpoint_url"], give_up_late) as relay:
        talk(minio.saver(endpoint_url=relay.url), on("t"), 2)
    assert (said(minio.saver(), on("t")), len(relay.spoiled) >= 10) == (script(2), True)


def test_only_a_repeated_refusal_turns_the_condition_off_and_not_for_good(monkeypatch):
    refusal = (400, error_body("SomethingNew"))
    with first_answering(refusal) as server:
        send("http.client", server.url, CREATE, CREATE)
    assert conditions(server) == [True] * 3
    for seconds, later in [(60, False), (0, True)]:
        monkeypatch.setattr(s3, "_PLAIN_SECONDS", seconds)
        with first_answering(refusal, refusal) as server:
            send("http.client", server.url, CREATE, CREATE)
        assert conditions(server) == [True, True, False, later]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("idle", "lost"), [(3600, 0), (0, 1)])
def test_connections_that_were_dropped_in_silence(way, idle, lost, monkeypatch):
    """Only the wall clock moves, as on a machine that was suspended."""
    together, ended, first, dead, swallowed = threading.Event(), threading.Event(), [], [], []

    def nat(request):
        # On a busy machine, some of the first four time out and come again.
        if request.path.endswith("/first"):
            first.append(request)
            if len(first) >= 4:
                together.set()
            together.wait(10)
        elif request.connection in dead:
            swallowed.append(request.path)
            ended.wait(10)
        return agree(request)

    async def main(server):
        async with sending(way, server.url, timeout=0.5) as run:
            await run(each([Get("first")] * 4))
            dead.extend(server.sockets)
            monkeypatch.setattr(s3_idle, "time", types.SimpleNamespace(time=lambda: time.time() + idle))
            await run(one(Get("key")))
            await run(each([Get("key")] * 4))

    with Relay(NOWHERE, nat) as server:
        asyncio.run(main(server))
        ended.set()
    assert (len(dead) >= 4, len(swallowed)) == (True, lost)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=loopback"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    return folder


@contextmanager
def refusing_early(certificate, status, code, hangs_up):
    """A TLS server that answers once it has the headers, and reads no more."""
    context, body, connections = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), error_body(code), []
    context.load_cert_chain(certificate / "crt", certificate / "key")

    def serve():
        with suppress(OSError):
            while True:
                accepted, _ = listener.accept()
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connections.append(connection := context.wrap_socket(accepted, server_side=True))
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 %d No\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))
                if hangs_up:
                    connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"https://127.0.0.1:{listener.getsockname()[1]}", connections
    for connection in connections:
        connection.close()


@pytest.mark.slow
@every_way
@pytest.mark.parametrize("hangs_up", [True, False])
def test_a_large_upload_that_is_refused_early_over_tls(way, hangs_up, certificate, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate / "crt"))
    large = Put("key", bytes(32 << 20), immutable=True)
    with refusing_early(certificate, 412, "PreconditionFailed", hangs_up) as (url, connections):
        assert (send(way, url, large, timeout=0.5), len(connections)) == ([None], 1)
    with refusing_early(certificate, 403, "AccessDenied", hangs_up) as (url, connections):
        with pytest.raises(ConfigurationError, match="access was denied"):
            send(way, url, large, timeout=0.5)
        assert len(connections) == 1


@pytest.mark.slow
@every_way
def test_a_certificate_that_is_not_trusted(way, certificate):
    untrusted = pytest.raises(ConfigurationError, match="certificate is not trusted")
    with refusing_early(certificate, 403, "AccessDenied", True) as (url, _), untrusted:
        send(way, url, Get("key"))


@every_way
def test_a_policy_that_demands_a_kms_key(way):
    def policy(request):
        asked = [request.headers[f"x-amz-server-side-encryption{end}"] for end in ("", "-aws-kms-key-id")]
        is_allowed = request.command != "PUT" or asked == ["aws:kms", "alias/app"]
        return agree(request) if is_allowed else (403, error_body("AccessDenied"))

    writes = [CREATE, Put("empty"), Put("large", bytes(300_000)), Copy("key", "copy")]
    with Relay(NOWHERE, policy) as server:
        options = {"server_side_encryption": "aws:kms", "sse_kms_key_id": "alias/app"}
        assert all(send(way, server.url, *writes, Get("key"), **options))
        # S3 refuses a read that has the header.
        assert [name for name in server.seen[-1][2] if "encryption" in name] == []
        for write in (writes[0], writes[-1]):
            with pytest.raises(ConfigurationError, match="server_side_encryption and sse_kms_key_id"):
                send(way, server.url, write)


@pytest.mark.parametrize(
    "pages",
    [
        [listing("p/d", "p/c")],
        [listing("p/c", "p/c")],
        [listing("p/a")],
        [listing("p/c", "q/d")],
        [listing("p/d", token="next"), listing("p/c")],
        [listing("p/d", token="next"), listing(token="last"), listing("p/c")],
    ],
    ids=["swapped", "twice", "before the start", "outside the prefix", "across pages", "across an empty page"],
)
def test_a_page_out_of_order_raises(pages):
    with first_answering(*pages) as server, pytest.raises(ConfigurationError, match="out of order"):
        TigrisSaver("s3://bucket", endpoint_url=server.url)._driver.run(Pager("p/", "p/b").rest())


@every_way
def test_what_is_not_a_whole_listing_is_asked_for_again(way):
    broken = [b"", b"<ListBucketResult/>", b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"]
    with first_answering(*((200, body) for body in broken), listing("a", token="next")) as server:
        (page,) = send(way, server.url, List(""))
    assert ([meta.key for meta in page.objects], page.token) == (["a"], "next")


@every_way
def test_the_order_is_checked_on_every_way(way):
    with first_answering(listing("b", "a")) as server, pytest.raises(ConfigurationError, match="out of order"):
        send(way, server.url, List(""))
