"""open_persistence, open_graph and the settings."""

import asyncio
from dataclasses import dataclass

import pytest
from langgraph.config import get_store
from langgraph.types import Command, interrupt

from langgraph_tigris import (
    ConfigurationError,
    EncryptionError,
    InvalidArgumentError,
    UnsupportedError,
    aio,
    open_graph,
    open_persistence,
)
from langgraph_tigris._api.settings import Settings
from tests.support.backends import every_version, unchecked, versioned
from tests.support.graphs import Log, encrypted, line, on, put, values
from tests.support.models import Words


def note(state):
    get_store().put(("notes",), "answer", {"text": interrupt("?")})
    return {"log": ["noted"]}


BUILDER = line(Log, ("note", note))


@pytest.fixture(params=["memory", "folder", "minio", "sqlite", "postgres"])
def place(request, make_backend, make_database):
    if request.param in ("sqlite", "postgres"):
        return make_database(request.param), {}
    backend = make_backend(request.param, setup=False)
    return backend.url, backend.options


def test_an_application_moves_between_backends_by_one_string(place):
    url, options = place
    with open_graph(BUILDER, url, **options) as graph:
        graph.invoke({"log": []}, on("t"))

    async def resume():
        compiled = BUILDER.compile()
        async with aio.open_graph(compiled, url, **options) as graph:
            assert compiled.checkpointer is None
            return await graph.ainvoke(Command(resume="yes"), on("t"))

    assert asyncio.run(resume()) == {"log": ["noted"]}
    with open_persistence(url, **options) as persistence:
        assert persistence.store.get(("notes",), "answer").value == {"text": "yes"}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_what_a_database_cannot_do_is_a_clear_error(make_database, memory, kind):
    url = make_database(kind)
    for options in ({}, {"store_url": memory.url, "serde": encrypted()}):
        with open_persistence(url, **options) as persistence:
            put(persistence.checkpointer, on("t", user_id="ann"), {"x": [1]})
            for call in (persistence.fork, persistence.erase):
                with pytest.raises(UnsupportedError, match="Saver cannot fork or erase"):
                    call("ann")
            assert values(persistence.checkpointer, on("t")) == {"x": [1]}
    for options in ({"thread_ttl": {"default_ttl": 1}}, {"serde": encrypted()}):
        with pytest.raises(UnsupportedError), open_persistence(url, **options):
            pass


@pytest.mark.parametrize(
    "url",
    ["postgresql://me:hunter2@127.0.0.1:9/db", "postgres://me:hunter2%zz@127.0.0.1:9", "sqlite:////no/such/folder/x"],
)
def test_a_database_that_does_not_open_keeps_its_password(url):
    with pytest.raises(ConfigurationError, match="Check the URL") as raised, open_persistence(url):
        pass
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None


@pytest.mark.parametrize(("kind", "mode"), [("folder", "auto"), ("minio", "copy"), ("emulator", "auto")])
@pytest.mark.parametrize("apart", [False, True])
def test_one_fork_carries_threads_memories_and_cache(make_backend, kind, mode, apart):
    backend, entry = make_backend(kind), (("node",), "input")
    options = backend.options | {"index": Words().index} | ({"store_url": f"{backend.url}-memory"} if apart else {})
    with open_persistence(backend.url, **options) as source:
        assert apart or source.store._connection.driver is source.checkpointer._connection.driver
        put(source.checkpointer, on("t"), {"x": 1})
        for word in ("red", "green", "blue"):
            source.store.put(("n",), word, {"text": word})
        source.cache.set({entry: (1, None)})
        source.fork("exp", mode=mode).store.delete(("n",), "green")
        fork = source.open_fork("exp")
        cached = {} if fork.checkpointer.fork_kind == "overlay" else {entry: 1}
        assert (values(fork.checkpointer, on("t")), fork.cache.get([entry])) == ({"x": 1}, cached)
        assert [item.key for item in fork.store.search(("n",))] == ["blue", "red"]
        assert fork.store.search(("n",), query="red")[0].key == "red"
        assert len(source.store.search(("n",))) == 3
        source.drop_fork("exp")
        assert len(source.fork("exp").store.search(("n",))) == 3


def test_erase_takes_threads_and_memories_with_their_versions(minio):
    async def main():
        async with aio.open_persistence(versioned(minio).url, **minio.options) as persistence:
            for user in ("ann", "anna"):
                put(persistence.checkpointer, on(f"chat-{user}", user_id=user))
                for namespace in (("facts", user), ("facts", user), ("facts", user, "old")):
                    await persistence.store.aput(namespace, "k", {})
            await persistence.cache.aset({(("node",), "input"): (1, None)})
            for namespaces in (("facts", "ann"), [()]):
                with pytest.raises(InvalidArgumentError, match="list of tuples"):
                    await persistence.erase("ann", namespaces)
            assert len((await persistence.erase("ann", dry_run=True)).unreached) == 1
            return await persistence.erase("ann", namespaces=[("facts", "ann")], clear_cache=True)

    report = asyncio.run(main())
    assert (report.threads, report.items, report.unreached) == (["chat-ann"], 2, [])
    # Each erased namespace keeps one empty pack, which holds its floor.
    floors = [meta.key for meta in minio.objects("items/facts/ann/") if not meta.size]
    assert ([key for key in every_version(minio) if "anna" not in key], len(floors)) == (floors, 2)
    assert len(minio.store().search(())) == 2


@dataclass
class Ticket:
    number: int


@dataclass
class Other:
    number: int


@pytest.mark.parametrize("serde", [None, encrypted()])
def test_allow_turns_on_the_allowlist(memory, serde):
    state = {"ticket": Ticket(1), "other": Other(2)}
    put(memory.saver(serde=serde), on("t"), state)
    for allow, expected in (([Ticket], state | {"other": {"number": 2}}), ([Ticket, f"{__name__}:Other"], state)):
        with open_persistence(memory.url, allow=allow, serde=serde) as persistence:
            assert values(persistence.checkpointer, on("t")) == expected
    with pytest.raises(InvalidArgumentError, match="module:Class"), open_persistence(memory.url, allow=["a.B"]):
        pass


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(Settings.model_config, "env_file", ".env")
    return tmp_path / ".env"


def test_with_no_settings_it_uses_a_local_folder_and_says_so(dotenv, caplog):
    with open_persistence() as persistence:
        assert persistence.checkpointer.url == (dotenv.parent / ".langgraph-tigris").as_uri()
    assert "local folder" in caplog.text


@pytest.mark.parametrize(
    "spelling",
    ["{}={}\n", "export {}='{}'\r\n", '{} = "{}"  # why\n\n', "\t{}={} \r"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_dotenv_as_people_save_it(dotenv, monkeypatch, spelling, encoding):
    lines = {"URL": "MEMORY://dotenv/", "STORE_URL": "memory://apart", "ENCRYPTION_KEYS": f"{'n' * 16}, {'o' * 16}"}
    text = "".join(spelling.format(f"LANGGRAPH_TIGRIS_{name}", value) for name, value in lines.items())
    dotenv.write_bytes(f"{text}OTHER_TOOL=1\n".encode(encoding))
    with open_persistence() as persistence:
        assert (persistence.checkpointer.url, persistence.store.url) == ("memory://dotenv", "memory://apart")
        put(persistence.checkpointer, on("t"))
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", "o" * 16)
    with open_persistence("memory://dotenv") as persistence, pytest.raises(EncryptionError):
        persistence.checkpointer.get_tuple(on("t"))
    assert persistence.store.url == "memory://dotenv"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"LANGGRAPH_TIGRIS_ULR=hunter2", "LANGGRAPH_TIGRIS_ULR is not a setting"),
        (b"LANGGRAPH_TIGRIS_EMBED_DIMS=hunter2", "LANGGRAPH_TIGRIS_EMBED_DIMS: Input should be"),
        ("LANGGRAPH_TIGRIS_URL=hunter2".encode("utf-16"), "Save it as UTF-8"),
        (b'# note\nLANGGRAPH_TIGRIS_URL="hunter2\n', "line 2"),
        (b"LANGGRAPH_TIGRIS_URL: hunter2\n", "line 1"),
    ],
)
def test_a_bad_dotenv_names_the_cause(dotenv, content, cause):
    dotenv.write_bytes(content)
    with pytest.raises(ConfigurationError, match=cause) as raised, open_persistence():
        pass
    assert "hunter2" not in str(raised.value)


def test_binary_keys_in_a_dotenv(dotenv, memory):
    keys = [b"\xfb" * 32, b"\xff" * 16]
    dotenv.write_text(f"LANGGRAPH_TIGRIS_ENCRYPTION_KEYS=hex:{'fb' * 32}, base64:{'/' * 21}w==\n")
    for key in keys:
        put(unchecked(memory.saver(serde=encrypted(key))), on(key.hex()), {"x": 1})
    with open_persistence(memory.url) as persistence:
        assert [values(persistence.checkpointer, on(key.hex())) for key in keys] == [{"x": 1}] * 2


def test_a_sweep_interval_needs_no_default_ttl(memory, make_database, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_SWEEP_INTERVAL_MINUTES", "60")
    expected = {"default_ttl": None, "sweep_interval_minutes": 60}
    with open_persistence(memory.url) as persistence:
        assert persistence.checkpointer.ttl_config == persistence.store.ttl_config == expected
    with open_persistence(make_database("sqlite")) as persistence:
        assert persistence.store.ttl_config == expected
