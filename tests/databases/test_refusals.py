"""Redis and MongoDB URLs that fail with no server."""

import sys
import traceback

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris import ConfigurationError, UnsupportedError, migrate, open_persistence
from tests.databases.conftest import PASSWORD
from tests.support.graphs import encrypted

REDIS, MONGODB = "redis://127.0.0.1:9", "mongodb://127.0.0.1:9"
INDEX = {"dims": 1, "embed": lambda texts: [[1.0] for _ in texts]}


@pytest.mark.parametrize(
    ("url", "options", "says"),
    [
        (REDIS, {"serde": JsonPlusSerializer()}, "its own serializer"),
        (REDIS, {"allow": []}, "its own serializer"),
        (REDIS, {"serde": encrypted(), "store_url": "memory://store"}, "its own serializer"),
        (REDIS, {"setup": False}, "Leave setup out"),
        (REDIS, {"thread_ttl": {"default_ttl": 5}}, "cannot expire"),
        (MONGODB, {"thread_ttl": {"default_ttl": 5}}, "cannot expire"),
        (MONGODB, {"store_ttl": {"default_ttl": 5}}, "no TTL"),
        (MONGODB, {"index": INDEX}, "no index"),
        (MONGODB, {"serde": encrypted()}, "cannot encrypt"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(url, options, says):
    with pytest.raises(UnsupportedError, match=says), open_persistence(url, **options):
        pass


@pytest.mark.parametrize(("url", "options"), [(REDIS, {"allow": []}), (MONGODB, {"index": INDEX})])
def test_a_migration_refuses_them_too(memory, url, options):
    with pytest.raises(UnsupportedError, match=f"In the target: .*{min(options)}"):
        migrate(memory.url, url, **options)


@pytest.mark.parametrize("scheme", ["redis", "rediss", "mongodb", "mongodb+srv"])
def test_a_missing_extra_is_named(scheme, monkeypatch):
    extra = "redis" if "redis" in scheme else "mongodb"
    monkeypatch.delitem(sys.modules, f"langgraph_tigris._api.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, f"langgraph.checkpoint.{extra}", None)
    with pytest.raises(ConfigurationError, match=f"`{extra}` extra"), open_persistence(f"{scheme}://127.0.0.1:9"):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("redis://:{}@127.0.0.1:9", "Connection refused"),
        ("rediss://:{}@127.0.0.1:9", "Connection refused"),
        ("mongodb://me:{}@127.0.0.1:9/?serverSelectionTimeoutMS=100", "Connection refused"),
        ("redis://127.0.0.1:{}/x@127.0.0.1:9", "malformed"),
        ("redis://127.0.0.1:{}", "malformed"),
        ("redis://:{}@127.0.0.1:9?unknown=1", "malformed"),
        ("mongodb://me:x@{}@127.0.0.1:9", "malformed"),
        ("mongodb://127.0.0.1:{}", "malformed"),
        ("mongodb+srv://127.0.0.1:{}?x@127.0.0.1", "malformed"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, says):
    with pytest.raises(ConfigurationError, match=says) as caught, open_persistence(url.format(PASSWORD)):
        pass
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
