"""Settings as people really have them, in the shell and in .env, and what the constructors make of them."""

from dataclasses import dataclass

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris import (
    ConfigurationError,
    ThreadBusyError,
    TigrisCache,
    TigrisSaver,
    TigrisStore,
    open_persistence,
)
from langgraph_tigris._api.settings import Settings
from langgraph_tigris._io.requests import Put
from langgraph_tigris._io.waves import one
from langgraph_tigris.aio import AsyncTigrisSaver, AsyncTigrisStore
from tests.support.graphs import encrypted, on, put, said, script, talk, values
from tests.support.intercept import EMPTY, intercept

KEY = "k" * 32
KEYS = "LANGGRAPH_TIGRIS_ENCRYPTION_KEYS"
CLASSES = [TigrisSaver, AsyncTigrisSaver, TigrisStore, AsyncTigrisStore, TigrisCache]


@dataclass
class Ticket:
    number: int


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    monkeypatch.setitem(Settings.model_config, "env_file", tmp_path / ".env")
    return tmp_path / ".env"


@pytest.fixture
def no_shell_aws(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)


def first_request(**options):
    saver = TigrisSaver("s3://my-bucket", **options)
    sent = intercept(saver, lambda request: (200, EMPTY))
    saver.get_tuple(on("t"))
    return sent[0]


@pytest.mark.parametrize("where", ["shell", ".env"])
def test_constructors_encrypt_with_the_keys_of_the_settings(memory, monkeypatch, dotenv, where):
    monkeypatch.setenv(KEYS, KEY) if where == "shell" else dotenv.write_text(f"{KEYS}={KEY}\r\n", "utf-8-sig")
    with TigrisSaver.from_conn_string(memory.url) as saver:
        talk(saver, on("t"), 1)
    TigrisStore(memory.url).put(("n",), "k", {"diet": "no peanuts"})
    TigrisCache(memory.url, serde=JsonPlusSerializer(pickle_fallback=True)).set({(("n",), "k"): ("peanuts", None)})
    assert all(b"\x03aes" in memory.read(key) for key in memory.bodies())
    monkeypatch.delenv(KEYS) if where == "shell" else dotenv.unlink()
    assert said(memory.saver(serde=encrypted()), on("t")) == script(1)


def test_constructors_obey_the_allowlist_the_endpoint_the_region_and_the_fields(memory, monkeypatch):
    put(memory.saver(), on("t"), {"ticket": (ticket := Ticket(7))})
    for name, value in {"ALLOW": "a:B", "ENDPOINT_URL": "http://127.0.0.1:7", "REGION_NAME": "eu-west-1"}.items():
        monkeypatch.setenv(f"LANGGRAPH_TIGRIS_{name}", value)
    monkeypatch.setenv("LANGGRAPH_TIGRIS_INDEX_FIELDS", "tenant")
    assert not isinstance(values(TigrisSaver(memory.url), on("t"))["ticket"], Ticket)
    assert values(TigrisSaver(memory.url, allow=[Ticket]), on("t"))["ticket"] == ticket
    request = first_request()
    assert request.url.startswith("http://127.0.0.1:7/")
    assert "/eu-west-1/s3/" in request.headers["Authorization"]
    assert first_request(endpoint_url="http://127.0.0.1:8").url.startswith("http://127.0.0.1:8/")
    put(saver := TigrisSaver(memory.url), on("u", tenant="acme"))
    assert [row.thread_id for row in saver.search_threads({"tenant": "acme"})] == ["u"]


def test_a_setting_says_how_long_a_run_waits(memory, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_WAIT_SECONDS", "0")
    with memory.saver().lock("t"), open_persistence(memory.url) as opened:
        for saver in (TigrisSaver(memory.url), opened.checkpointer):
            with pytest.raises(ThreadBusyError):
                talk(saver, on("t"), 1)
    assert [TigrisSaver(memory.url, wait_seconds=given)._ctx.wait_seconds for given in (None, 5)] == [0, 5]


def test_a_ttl_never_reaches_a_constructor_and_an_embedder_is_refused(memory, monkeypatch):
    for name in ("THREAD_TTL_MINUTES", "STORE_TTL_MINUTES", "SWEEP_INTERVAL_MINUTES"):
        monkeypatch.setenv(f"LANGGRAPH_TIGRIS_{name}", "1")
    assert (TigrisSaver(memory.url).ttl_config, TigrisStore(memory.url).ttl_config) == (None, None)
    monkeypatch.setenv("LANGGRAPH_TIGRIS_EMBED", "openai:text-embedding-3-small")
    with pytest.raises(ConfigurationError, match=r"EMBED is set.*pass index="):
        TigrisStore(memory.url)
    assert TigrisStore(memory.url, index=None).index_config is None


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("value", ["${UNSET}", '"${UNSET},' + KEY + '"', "", '""', ",", f",{KEY}", "${UNSET:-}"])
def test_keys_that_come_out_empty_are_an_error(dotenv, cls, value):
    dotenv.write_text(f"{KEYS}={value}\n")
    with pytest.raises(ConfigurationError, match=KEYS) as raised:
        cls("memory://")
    assert ("${UNSET}" in str(raised.value)) == ("${UNSET}" in value)
    assert KEY not in str(raised.value)


def test_an_empty_setting_counts_only_if_the_other_source_has_none(dotenv, monkeypatch):
    monkeypatch.setenv(KEYS, " ")
    with pytest.raises(ConfigurationError, match=f"{KEYS} is set, but empty"):
        TigrisSaver("memory://")
    monkeypatch.setenv(KEYS, KEY)
    dotenv.write_text(f"{KEYS}=${{UNSET}}\nOTHER=${{UNSET}}\n")
    assert isinstance(TigrisSaver("memory://").serde, EncryptedSerializer)
    monkeypatch.delenv(KEYS)
    dotenv.write_text(f"MINE={KEY}\n{KEYS}=${{MINE}}\n")
    assert isinstance(TigrisSaver("memory://").serde, EncryptedSerializer)


def test_an_empty_url_is_not_the_local_folder(monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_URL", "")
    with pytest.raises(ConfigurationError, match="URL is set, but empty"), open_persistence():
        pass


def test_credentials_come_whole_from_one_source(dotenv, monkeypatch):
    dotenv.write_text("AWS_ACCESS_KEY_ID=old\nAWS_SECRET_ACCESS_KEY=old-secret\nAWS_SESSION_TOKEN=old-token\n")

    def sender(**options):
        headers = first_request(**options).headers
        token = headers.get("x-amz-security-token") or headers.get("X-Amz-Security-Token")
        return headers["Authorization"].split("Credential=")[1].split("/")[0], token

    assert sender() == ("loopback", None)
    assert sender(aws_access_key_id="given", aws_secret_access_key="s") == ("given", None)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(ConfigurationError, match="in the environment, but AWS_SECRET_ACCESS_KEY is not"):
        sender()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "stray")
    assert sender() == ("old", "old-token")
    with pytest.raises(ConfigurationError, match="aws_access_key_id= is not"):
        sender(aws_session_token="token")


@pytest.mark.parametrize("name", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_the_profile_the_region_and_the_ca_bundle_in_a_dotenv(dotenv, no_shell_aws, monkeypatch, tmp_path, name):
    (tmp_path / "config").write_text("[profile work]\naws_access_key_id = profiled\naws_secret_access_key = s\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    dotenv.write_text(f"AWS_PROFILE=work\n{name}=eu-north-1\n")
    assert "Credential=profiled/" in (signed := first_request().headers["Authorization"])
    assert "/eu-north-1/s3/" in signed
    assert "/auto/s3/" in first_request(endpoint_url="https://t3.storage.dev").headers["Authorization"]
    dotenv.write_text("AWS_PROFILE=work\nAWS_CA_BUNDLE=private.pem\n")
    session = TigrisSaver("s3://my-bucket")._driver.bucket.clients.settings.session()
    assert session.get_config_variable("ca_bundle") == "private.pem"


def test_the_variables_of_a_kubernetes_service_are_not_settings(monkeypatch):
    for name in ("API_SERVICE_HOST", "API_PORT", "API_SERVICE_PORT_HTTP", "API_PORT_80_TCP_ADDR", "SERVICE_PORT"):
        monkeypatch.setenv(f"LANGGRAPH_TIGRIS_{name}", "10.0.0.1")
    with open_persistence("memory://kubernetes") as persistence:
        assert persistence.checkpointer.get_tuple(on("t")) is None
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEY", KEY)
    with pytest.raises(ConfigurationError, match="ENCRYPTION_KEY is not a setting"):
        TigrisSaver("memory://kubernetes")


def test_server_side_encryption_from_a_keyword_or_a_setting(monkeypatch):
    def headers(**options):
        saver = TigrisSaver("s3://my-bucket", **options)
        sent = intercept(saver, lambda request: (200, EMPTY))
        saver._run(one(Put("key", b"body")))
        return {name.lower(): value for name, value in sent[0].headers.items()}

    assert "x-amz-server-side-encryption" not in headers()
    assert headers(server_side_encryption="AES256")["x-amz-server-side-encryption"] == "AES256"
    monkeypatch.setenv("LANGGRAPH_TIGRIS_SERVER_SIDE_ENCRYPTION", "aws:kms")
    monkeypatch.setenv("LANGGRAPH_TIGRIS_SSE_KMS_KEY_ID", "alias/agents")
    assert headers()["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/agents"
