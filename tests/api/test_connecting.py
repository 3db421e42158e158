"""Connection strings, clients, setup, and the errors of each."""

import asyncio
import re
import sys
from pathlib import Path

import pytest
import xxhash

from benchmarks.servers import SECRET, free_port
from langgraph_tigris import (
    ConfigurationError,
    EncryptionError,
    FormatVersionError,
    InvalidArgumentError,
    TigrisCache,
    TigrisError,
    TigrisSaver,
    TigrisStore,
    UnavailableError,
)
from langgraph_tigris._buckets import s3_calls
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import counting, unchecked
from tests.support.graphs import encrypted, on, prose, put, values
from tests.support.intercept import EMPTY, intercept
from tests.support.relay import Relay, error_body


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("my-bucket", "tigris://my-bucket"),
        (" my-bucket/a//b/\n", "tigris://my-bucket/a/b"),
        ("TIGRIS://my-bucket/", "tigris://my-bucket"),
        ("S3://my-bucket/Pre fix", "s3://my-bucket/Pre fix"),
        ("file:///some/a%20b/", "file:///some/a%20b"),
        ("/some/a b", "file:///some/a%20b"),
        (Path("/some/folder"), "file:///some/folder"),
        ("./here", (Path.cwd() / "here").as_uri()),
        ("~/there", (Path.home() / "there").as_uri()),
        ("memory://name", "memory://name"),
    ],
)
def test_connection_strings(typed, url):
    assert TigrisSaver(typed).url == url
    assert TigrisSaver(url).url == url


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "empty"),
        (None, "empty"),
        ("s3://", "bucket name"),
        ("My_Bucket", "bucket name"),
        ("s3://key:hunter2@bucket", "Credentials go in the environment"),
        ("postgresql://me:hunter2@host/db", "scheme"),
        ("https://t3.storage.dev/bucket", "endpoint_url"),
        ("s3://bucket?secret=hunter2", "keywords"),
        ("file://relative/folder", "three slashes"),
        ("bucket/a/../b", "prefix"),
        ("bucket/" + "p" * 300, "limit"),
        ("s3://data--use1-az4--x-s3", "S3 Express"),
    ],
)
def test_bad_connection_strings(typed, cause):
    with pytest.raises(TigrisError, match=cause) as raised:
        TigrisSaver.from_conn_string(typed)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "x"},
        {"endpoint_url": "localhost:9000"},
        {"max_connections": 0},
        {"max_connections": float("inf")},
        {"timeout_seconds": float("inf")},
        {"allow_unencrypted": "perhaps"},
        {"client": 1},
        {"index_fields": "a"},
    ],
)
def test_bad_options(options):
    with pytest.raises(TigrisError, match=next(iter(options)).removesuffix("_url")):
        TigrisSaver("bucket", **options)


def no_bucket_yet():
    made = []

    def answer(request):
        if request.method == "PUT":
            made.append(request)
            return 200, b""
        return (200, EMPTY) if made else (404, error_body("NoSuchBucket"))

    return answer


def test_on_tigris_a_new_bucket_needs_a_consistent_location(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    saver = TigrisSaver("my-bucket")
    sent = intercept(saver, no_bucket_yet())
    with pytest.raises(ConfigurationError, match=r"setup\(location="):
        saver.setup()
    for location in ("global", "iad,fra", ""):
        with pytest.raises(InvalidArgumentError, match="Single-region"):
            saver.setup(location=location)
    assert [request.method for request in sent] == ["GET"]
    saver.setup(location="IAD")
    create = next(request for request in sent if request.method == "PUT")
    assert (create.method, create.url, create.body) == ("PUT", "https://my-bucket.t3.storage.dev/", None)
    assert create.headers["x-tigris-regions"] == b"iad"
    assert "x-tigris-enable-snapshot" not in create.headers
    assert b"/auto/s3/" in create.headers["Authorization"]
    assert b"x-tigris-regions" in create.headers["Authorization"]


def test_tigris_is_asked_for_the_location_at_the_buckets_own_host(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    saver = TigrisSaver("my-bucket")
    where = b"<LocationConstraint>global</LocationConstraint>"
    sent = intercept(saver, lambda request: (200, where if "?location" in request.url else EMPTY))
    with pytest.raises(ConfigurationError, match="is Global"):
        saver.setup()
    assert "https://my-bucket.t3.storage.dev/?location" in [request.url for request in sent]


def test_the_environment_chooses_the_endpoint(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:7")
    assert TigrisSaver("bucket")._connection.endpoint == "http://127.0.0.1:7"
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    saver = TigrisSaver("s3://bucket", region_name="eu-west-1")
    sent = intercept(saver, no_bucket_yet())
    saver.setup()
    create = next(request for request in sent if request.method == "PUT")
    assert create.url == "https://bucket.s3.eu-west-1.amazonaws.com/"
    assert b"<LocationConstraint>eu-west-1" in create.body


@pytest.mark.parametrize(
    "profile",
    [
        "endpoint_url = https://t3.storageapi.dev",
        "endpoint_url = http://127.0.0.1:9\nservices = own\n[services own]\ns3 =\n  endpoint_url = https://t3.storageapi.dev",
    ],
)
def test_tigris_is_recognised_in_an_aws_profile(monkeypatch, tmp_path, profile):
    (tmp_path / "config").write_text(f"[profile work]\n{profile}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    saver = TigrisSaver("s3://my-bucket")
    sent = intercept(saver, no_bucket_yet())
    with pytest.raises(ConfigurationError, match=r"setup\(location="):
        saver.setup()
    assert sent[0].url.startswith("https://my-bucket.t3.storageapi.dev/?")
    assert "/auto/s3/" in sent[0].headers["Authorization"]
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    assert TigrisSaver("s3://my-bucket")._connection.endpoint is None


@pytest.mark.parametrize("endpoint", ["https://my-bucket.s3.example.test", "https://t3.storage.dev/my-bucket"])
def test_an_endpoint_that_holds_the_bucket_is_listed_before_any_write(endpoint):
    store = TigrisStore("my-bucket", endpoint_url=endpoint)
    sent = intercept(store, lambda request: (404, error_body("NoSuchKey")))
    for call in (lambda: store.get(("n",), "k"), lambda: store.put(("n",), "k", {})):
        with pytest.raises(ConfigurationError, match=f"{endpoint}.* without the bucket's name"):
            call()
    # The first-use check also asks about the bucket. No request names an object.
    assert all(re.search(r"\?(list-type|location|lifecycle)", request.url) for request in sent)


def test_a_gateway_under_a_path_costs_one_listing():
    cache = TigrisCache("storage", endpoint_url="http://127.0.0.1:9/storage")
    sent = intercept(cache, lambda request: (200, EMPTY) if "?" in request.url else (404, error_body("NoSuchKey")))
    assert [cache.get([(("n",), "k")]), cache.get([(("n",), "k")])] == [{}, {}]
    assert ["list-type" in request.url for request in sent] == [True, False, False]


def failures(backend, **options):
    """The errors of a read and a write, through both clients."""

    async def main():
        async with backend.open(AsyncTigrisSaver, **options) as saver:
            config = on("t", checkpoint_id="1")
            calls = [saver.aget_tuple(config), saver.aput_writes(config, [("x", 1)], "task")]
            calls += [asyncio.to_thread(saver.get_tuple, config), asyncio.to_thread(put, saver, on("t"))]
            return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(main())


def assert_all(errors, kind, cause):
    assert [type(error) for error in errors if not isinstance(error, kind)] == []
    assert all(cause in str(error) and SECRET not in str(error) for error in errors), errors


@pytest.mark.slow
def test_a_missing_bucket(make_backend):
    assert_all(failures(make_backend("minio", setup=False)), ConfigurationError, "does not exist")


@pytest.mark.parametrize("key_id", ["loopback", "unknown"])
def test_bad_credentials(minio, key_id):
    errors = failures(minio, aws_access_key_id=key_id, aws_secret_access_key=SECRET + "x")
    assert_all(errors, ConfigurationError, "credentials were rejected")


def test_absent_credentials(minio, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert_all(failures(minio), ConfigurationError, "no credentials")


@pytest.mark.parametrize("server", ["minio", "moto"])
@pytest.mark.parametrize("path", ["", "/", "/app"])
def test_an_endpoint_that_ends_in_the_bucket(make_backend, server, path):
    backend = make_backend(server)
    backend.store().put(("n",), "k", {"v": 1})
    keys, endpoint = backend.keys(), f"{backend.options['endpoint_url']}/{backend.name}{path}"
    assert_all(failures(backend, endpoint_url=endpoint), ConfigurationError, endpoint)
    with pytest.raises(ConfigurationError, match="without the bucket's name"):
        backend.store(endpoint_url=endpoint).get(("n",), "k")
    in_bucket = [each["Key"] for each in backend.s3.list_objects_v2(Bucket=backend.name)["Contents"]]
    assert in_bucket == ["app/encryption/store", *keys]


def test_denied_access(minio, no_hedging):
    with Relay(minio.options["endpoint_url"], lambda request: "403") as relay:
        assert_all(failures(minio, endpoint_url=relay.url), ConfigurationError, "access was denied")
    # Each call lists the thread and the tombstones, and two also list their checkpoint. None is tried twice.
    assert len(relay.seen) == 10


@pytest.mark.slow
def test_an_unreachable_endpoint(make_backend, monkeypatch):
    monkeypatch.setattr(s3_calls, "_LONGEST_PAUSE_SECONDS", 0.002)
    backend = make_backend("moto", setup=False)
    assert_all(failures(backend, endpoint_url=f"http://127.0.0.1:{free_port()}"), UnavailableError, "the network")


def test_a_link_to_nowhere_in_place_of_the_folder(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "unmounted")
    saver = TigrisSaver(tmp_path / "link")
    for call in (saver.setup, lambda: put(saver, on("t"))):
        with pytest.raises(ConfigurationError, match="Name a folder"):
            call()


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "file").touch()
    saver = TigrisSaver(tmp_path / "file")
    for call in (saver.setup, lambda: saver.get_tuple(on("t")), lambda: put(saver, on("t"))):
        with pytest.raises(ConfigurationError, match="Name a folder"):
            call()


def test_encryption_keys(memory):
    put(memory.saver(serde=encrypted()), on("secret"), {"x": 1})
    put(unchecked(memory.saver()), on("plain"), {"x": prose(1)})
    with pytest.raises(EncryptionError, match="key is wrong"):
        memory.saver(serde=encrypted(b"x" * 32)).get_tuple(on("secret"))
    with pytest.raises(EncryptionError, match="is encrypted"):
        memory.saver().get_tuple(on("secret"))
    with pytest.raises(EncryptionError, match="allow_unencrypted"):
        memory.saver(serde=encrypted()).get_tuple(on("plain"))
    migrating = memory.saver(serde=encrypted(), allow_unencrypted=True)
    put(migrating, migrating.get_tuple(on("plain")).config, {"x": prose(1) + "!"})
    assert values(memory.saver(serde=encrypted()), on("plain")) == {"x": prose(1) + "!"}


def test_a_newer_format(memory):
    put(memory.saver(), on("t"))
    (key,) = memory.bodies()
    rest = b"\x02" + memory.read(key)[13:]
    memory.write(key, b"LGTG" + xxhash.xxh3_64_digest(rest) + rest)
    with pytest.raises(FormatVersionError, match="Upgrade"):
        memory.saver().get_tuple(on("t"))


def test_input_past_a_limit_is_refused_before_any_request(memory):
    saver, huge = memory.saver(), bytes(256 * 2**20 + 1)
    calls = {
        "thread id": lambda: put(saver, on("t" * 321)),
        "checkpoint id": lambda: put(saver, on("t"), {}, "c" * 81),
        "value of 'x'": lambda: put(saver, on("t", user_id="ann"), {"x": huge}),
        "write to 'x'": lambda: saver.put_writes(on("t", checkpoint_id="1"), [("x", huge)], "task"),
        "names no thread": lambda: saver.get_tuple({}),
    }
    with counting(saver) as tally:
        for cause, call in calls.items():
            with pytest.raises(InvalidArgumentError, match=cause):
                call()
    assert tally.waves == []


def test_the_callers_client_is_unchanged_for_its_other_uses(minio):
    with Relay(minio.options["endpoint_url"]) as relay:
        client = minio.client(endpoint_url=relay.url)
        with TigrisSaver.from_conn_string(minio.url, client=client) as saver:
            put(saver, on("t"), {"x": 1})
            assert values(saver, on("t")) == {"x": 1}
        assert not any("Expect" in headers for _, _, headers in relay.seen)
        client.put_object(Bucket=minio.name, Key="own", Body=b"data")
        assert relay.seen[-1][2]["Expect"] == "100-continue"
        stored = [each["Key"] for each in client.list_objects_v2(Bucket=minio.name)["Contents"]]
        folders = [key.removeprefix("app/").partition("/")[0] for key in stored]
        assert folders == ["encryption", "recent", "threads", "threads", "upgraded", "own"]


def test_clients_share_one_parsed_model_of_s3():
    first, second = (TigrisSaver("bucket", endpoint_url="http://127.0.0.1:9") for _ in range(2))
    models = [saver._connection.driver.bucket.clients.sync().meta.service_model for saver in (first, second)]
    assert models[0].metadata is models[1].metadata


def test_the_callers_async_client(minio):
    aioboto3 = pytest.importorskip("aioboto3")

    async def main():
        async with aioboto3.Session().client("s3", **minio.options) as client:
            async with AsyncTigrisSaver.from_conn_string(minio.url, client=client) as saver:
                await asyncio.to_thread(put, saver, on("t"), {"x": 1})
                assert (await saver.aget(on("t")))["channel_values"] == {"x": 1}
                with pytest.raises(ConfigurationError, match="its own event loop"):
                    saver.get_tuple(on("t"))
            return (await client.list_objects_v2(Bucket=minio.name, Prefix="app/threads/"))["KeyCount"]

    # The manifest and the activity.
    assert asyncio.run(main()) == 2


@pytest.mark.parametrize("installed", [True, False])
def test_the_async_saver_uses_aiohttp_when_it_is_installed(minio, monkeypatch, installed):
    if installed:
        pytest.importorskip("aiohttp")
    else:
        monkeypatch.setitem(sys.modules, "aiohttp", None)

    async def main(url):
        async with minio.open(AsyncTigrisSaver, endpoint_url=url) as saver:
            await unchecked(saver).aput_writes(on("t", checkpoint_id="1"), [("x", 1)], "task")

    with Relay(minio.options["endpoint_url"]) as relay:
        asyncio.run(main(relay.url))
    assert [method for method, _, _ in relay.seen] == ["GET", "GET", "PUT"]
    assert {("aiohttp" in headers["User-Agent"], "Expect" in headers) for _, _, headers in relay.seen} == {
        (installed, False)
    }


@pytest.mark.parametrize(("given", "allowed"), [("false", False), ("0", False), ("True", True), (1, True)])
def test_allow_unencrypted_as_text(given, allowed):
    assert TigrisSaver("memory://", allow_unencrypted=given)._ctx.codec.allow_unencrypted is allowed
