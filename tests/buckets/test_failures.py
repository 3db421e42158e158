"""Each failure of a request names its cause, through both clients."""

import asyncio
import json
import socket
import sys

import boto3
import pytest
from botocore.config import Config

from langgraph_tigris import ConfigurationError, UnavailableError
from langgraph_tigris._buckets import s3_calls
from langgraph_tigris._io.requests import Delete, Get, Head, Put
from langgraph_tigris._io.waves import one
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.relay import Relay, error_body

NOWHERE = "http://127.0.0.1:9"
GET = Get("key")


@pytest.fixture(params=["threads", "aiohttp"])
def send(request):
    async def main(endpoint, sent, options):
        saver = AsyncTigrisSaver("s3://bucket", endpoint_url=endpoint, **options)
        if request.param == "threads":
            with saver:
                return saver._run(one(sent))
        async with saver:
            return await saver._arun(one(sent))

    return lambda endpoint, sent=GET, **options: asyncio.run(main(endpoint, sent, options))


def answering(status, body):
    return Relay(NOWHERE, lambda request: (status, body))


@pytest.fixture
def profile(monkeypatch, tmp_path):
    def use(text):
        (tmp_path / "config").write_text(f"[default]\n{text}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    return use


@pytest.mark.parametrize("sent", [GET, Head("key"), Put("key"), Delete(["key"])])
def test_the_404_of_another_web_server_is_not_an_absent_object(send, sent):
    with answering(404, b"<html>Not found</html>") as server, pytest.raises(ConfigurationError, match="S3 server's"):
        send(server.url, sent)


def test_a_head_in_a_missing_bucket(send):
    with answering(404, error_body("NoSuchBucket")) as server, pytest.raises(ConfigurationError, match="not exist"):
        send(server.url, Head("key"))


def test_expired_credentials(send):
    with answering(400, error_body("ExpiredToken")) as server, pytest.raises(ConfigurationError, match="have expired"):
        send(server.url)
    assert len(server.seen) == 1


def test_a_role_that_cannot_be_assumed(send, profile, monkeypatch):
    keys = "[profile source]\naws_access_key_id = dummy\naws_secret_access_key = dummy"
    profile(f"role_arn = arn:aws:iam::123456789012:role/app\nsource_profile = source\n{keys}")
    with answering(403, b"<ErrorResponse>%s</ErrorResponse>" % error_body("AccessDenied")) as sts:
        monkeypatch.setenv("AWS_ENDPOINT_URL", sts.url)
        with pytest.raises(ConfigurationError, match=r"refreshed \(AssumeRole answered AccessDenied\)"):
            send(NOWHERE)
        with pytest.raises(ConfigurationError, match=r"refreshed \(AssumeRole answered AccessDenied\)"):
            send(None, client=boto3.Session().client("s3", endpoint_url=NOWHERE))
    assert len(sts.seen) == 2


@pytest.mark.parametrize("sent", [GET, Delete(["key"])], ids=["direct", "through botocore"])
def test_a_missing_web_identity_token(send, profile, tmp_path, sent):
    profile(f"role_arn = arn:aws:iam::123456789012:role/app\nweb_identity_token_file = {tmp_path}/absent")
    with pytest.raises(ConfigurationError, match=r"credentials could not be .* \(FileNotFoundError\)"):
        send(NOWHERE, sent)


def test_a_credential_process_that_is_not_installed(send, profile, tmp_path):
    profile(f"credential_process = {tmp_path}/absent")
    with pytest.raises(ConfigurationError, match=r"credentials could not be .* \(FileNotFoundError\)"):
        send(NOWHERE)


def test_credentials_that_are_still_expired_after_a_refresh(send, profile, tmp_path):
    stale = {"Version": 1, "AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Expiration": "2001-01-01T00:00:00Z"}
    (tmp_path / "stale.py").write_text(f"print({json.dumps(stale)!r})")
    profile(f"credential_process = {sys.executable} {tmp_path}/stale.py")
    with pytest.raises(ConfigurationError, match="have expired too"):
        send(NOWHERE)


def test_a_line_break_in_a_token_is_named_and_the_token_is_not(send):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "aws_session_token": "hunter2\n"}
    with answering(200, b"") as server, pytest.raises(ConfigurationError, match="line breaks") as raised:
        send(server.url, **keys)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None


@pytest.mark.parametrize(
    "places",
    [
        ["botocore.auth.SigV4Auth.add_auth"],
        ["http.client.HTTPConnection.connect", "aiohttp.ClientSession._request"],
    ],
    ids=["signing", "sending"],
)
def test_a_bug_is_raised_as_it_is_and_not_retried(send, monkeypatch, places):
    calls = []

    def bug(*_, **__):
        calls.append(1)
        raise TypeError("a bug")

    for place in places:
        monkeypatch.setattr(place, bug)
    with pytest.raises(TypeError, match="a bug"):
        send(NOWHERE)
    assert calls == [1]


@pytest.mark.parametrize("size", [0, 12 << 20])
def test_a_server_that_never_answers_gets_two_attempts(send, monkeypatch, size):
    # The default timeout and the patience, both at a five-hundredth.
    monkeypatch.setattr(s3_calls, "_PATIENCE_SECONDS", s3_calls._PATIENCE_SECONDS / 500)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UnavailableError, match="after 2 attempts"):
        send(f"http://127.0.0.1:{silent.getsockname()[1]}", Put("key", bytes(size)), timeout_seconds=0.02)


def test_an_upload_through_the_callers_async_client_to_a_server_that_stops_reading(monkeypatch):
    monkeypatch.setattr(s3_calls, "_PATIENCE_SECONDS", 0)
    session, config = (
        pytest.importorskip("aioboto3").Session(),
        Config(read_timeout=0.002, retries={"total_max_attempts": 1}),
    )

    async def main(port):
        async with session.client("s3", endpoint_url=f"http://127.0.0.1:{port}", config=config) as client:
            await AsyncTigrisSaver("s3://bucket", client=client)._arun(one(Put("key", bytes(12 << 20))))

    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UnavailableError, match="after 2 attempts"):
        asyncio.run(main(silent.getsockname()[1]))
