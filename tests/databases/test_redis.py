"""What can be shown without RediSearch and RedisJSON, which conda-forge's and Debian's servers lack."""

import asyncio
import sys
import traceback

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_tigris import ConfigurationError, UnsupportedError, aio, migrate, open_persistence
from tests.databases.conftest import PASSWORD
from tests.support.graphs import nested, on, put, said, script, talk

pytestmark = pytest.mark.slow


def open_sync(url):
    with open_persistence(url):
        pass


def open_async(url):
    async def run():
        async with aio.open_persistence(url):
            pass

    asyncio.run(run())


WAYS = {
    "sync": open_sync,
    "async": open_async,
    "source": lambda url: migrate(url, "memory://redis"),
    "target": lambda url: migrate("memory://redis", url),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("extra", "says"), [("", "lacks RediSearch and RedisJSON"), ("x", "refused the user")])
def test_a_server_that_cannot_be_used_says_why(redis_host, way, extra, says, caplog):
    from redis import Redis

    caplog.set_level("DEBUG")
    with Redis.from_url(f"redis://:{PASSWORD}@{redis_host}") as client:
        if "search" in str(client.module_list()):
            pytest.skip("this server has the modules")
        with pytest.raises(ConfigurationError, match=says) as caught:
            WAYS[way](f"redis://:{PASSWORD}{extra}@{redis_host}")
        assert client.dbsize() == 0
    assert PASSWORD not in "".join([*traceback.format_exception(caught.value), caplog.text])


def test_values_cross_between_the_redis_serializer_and_a_bucket(memory):
    from langgraph.checkpoint.redis.jsonplus_redis import JsonPlusRedisSerializer

    old, new = (InMemorySaver(serde=JsonPlusRedisSerializer()) for _ in range(2))
    talk(old, on("chat"), 2)
    nested(old).invoke({"text": "a"}, on("paused"))
    for ends in ((old, memory.url), (memory.url, new)):
        assert migrate(*ends).threads == 2
    for saver in (memory.saver(), new):
        assert said(saver, on("chat")) == script(2)
        assert nested(saver).invoke(Command(resume="yes"), on("paused"))["answer"] == "yes"


def test_an_object_whose_class_is_missing_is_not_copied_as_plain_data(memory, make_backend, tmp_path, monkeypatch):
    from langgraph.checkpoint.redis.jsonplus_redis import JsonPlusRedisSerializer

    (tmp_path / "planted.py").write_text("import dataclasses\n@dataclasses.dataclass\nclass Thing:\n    n: int")
    old, new = (InMemorySaver(serde=JsonPlusRedisSerializer()) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        for saver in (old, memory.saver()):
            put(saver, on("t"), {"x": [__import__("planted").Thing(1)]})
    del sys.modules["planted"]
    for ends in ((old, make_backend("memory").url), (memory.url, new)):
        with pytest.raises(UnsupportedError, match=r"planted\.Thing cannot be imported"):
            migrate(*ends)
