"""What a process refuses before its first write, and what it can still do in a place that is refused."""

import asyncio
import uuid

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState

from langgraph_tigris import ConfigurationError, EncryptionError, KeyRing, TigrisSaver, migrate, open_persistence
from langgraph_tigris._io.requests import CreateBucket
from langgraph_tigris._io.waves import one
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import Backend, counting, unchecked
from tests.support.graphs import chat, encrypted, line, on, put, said, script, talk
from tests.support.planting import plant_legacy
from tests.support.relay import Relay

HELLO = {"messages": [("user", "hello")]}
OTHER = b"o" * 32


def writes(saver):
    """Every way to store something new."""
    return [
        lambda: talk(saver, on("new"), 1),
        lambda: put(saver, on("new")),
        lambda: saver.put_writes(on("t", checkpoint_id="1"), [("x", 1)], "task"),
        lambda: chat(saver).update_state(on("new"), HELLO),
        lambda: saver.copy_thread("t", "new"),
        lambda: saver.store().put(("n",), "new", {}),
        saver.setup,
    ]


def assert_refused(backend, calls, kind, cause):
    before = backend.keys()
    for call in calls:
        with pytest.raises(kind, match=cause):
            call()
    assert backend.keys() == before


def fill(saver):
    talk(saver, on("t", user_id="ann"), 1)
    talk(saver, on("u"), 1)
    saver.store().put(("n",), "k", {"v": 1})


def assert_can_be_emptied(backend, target):
    with open_persistence(backend.url, **backend.options) as persistence:
        assert said(persistence.checkpointer, on("t")) == script(1)
        assert persistence.store.get(("n",), "k").value == {"v": 1}
        assert migrate(persistence, target.url).threads == 2
        persistence.checkpointer.delete_thread("u")
        persistence.store.delete(("n",), "k")
        assert persistence.erase("ann", [("n",)]).threads == ["t"]
        assert (list(persistence.checkpointer.list(None)), persistence.store.search(())) == ([], [])


@pytest.mark.parametrize("headers", [{}, {"x-tigris-regions": "iad,ord"}])
def test_a_global_or_dual_region_bucket(tigris_emulator, memory, monkeypatch, headers):
    backend = Backend("emulator", f"test-{uuid.uuid4().hex[:12]}", **tigris_emulator.options)
    backend.run(one(CreateBucket(backend.name, headers)))
    fill(backend.saver(single_region=True))
    assert_refused(backend, writes(backend.saver()), ConfigurationError, "bucket's type.*single_region=True")
    assert_can_be_emptied(backend, memory)
    monkeypatch.setenv("LANGGRAPH_TIGRIS_SINGLE_REGION", "true")
    talk(backend.saver(), on("new"), 1)


def set_rule(backend, prefix, **action):
    rule = {"ID": "tidy-up", "Status": "Enabled", "Filter": {"Prefix": prefix}, **action}
    backend.s3.put_bucket_lifecycle_configuration(Bucket=backend.name, LifecycleConfiguration={"Rules": [rule]})


@pytest.mark.parametrize("kind", ["minio", "moto"])
def test_a_lifecycle_rule_that_expires_objects(make_backend, memory, kind):
    fill((backend := make_backend(kind)).saver())
    for prefix, action in [
        ("logs/", {"Expiration": {"Days": 1}}),
        ("app/cache/", {"Expiration": {"Days": 1}}),
        ("", {"NoncurrentVersionExpiration": {"NoncurrentDays": 1}}),
    ]:
        set_rule(backend, prefix, **action)
        backend.saver().setup()
    for prefix in ("", "app/threads/"):
        set_rule(backend, prefix, Expiration={"Days": 30})
        assert_refused(backend, writes(saver := backend.saver()), ConfigurationError, "lifecycle rule 'tidy-up'")
    assert_can_be_emptied(backend, memory)
    backend.s3.delete_bucket_lifecycle(Bucket=backend.name)
    talk(saver, on("new"), 1)


def test_a_key_that_may_not_ask_is_logged_once_and_not_refused(minio, caplog):
    def deny(request):
        return "403" if request.path.endswith(("?lifecycle", "?location")) else None

    with Relay(minio.options["endpoint_url"], deny) as relay:
        fill(saver := minio.saver(endpoint_url=relay.url))
        assert said(saver, on("t")) == script(1)
    assert [caplog.text.count(f"may not read the {what}") for what in ("lifecycle", "location")] == [1, 1]


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "as 0.2 left it"])
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (encrypted(), None, "has no key"),
        (None, encrypted(), "allow_unencrypted=True"),
        (encrypted(), encrypted(OTHER), "another encryption key"),
    ],
)
def test_a_process_with_other_keys_is_refused_before_it_writes(judged, marked, first, second, cause):
    saver = judged.saver(serde=first)
    fill(saver if marked else unchecked(saver))
    saver.cache().set({(("n",), "k"): (1, None)})
    other = judged.saver(serde=second)
    calls = [*writes(other), lambda: other.cache().set({(("n",), "new"): (1, None)})]
    assert_refused(judged, calls, EncryptionError, cause)
    fill(judged.saver(serde=first))


@pytest.mark.parametrize("cls", [TigrisSaver, AsyncTigrisSaver])
def test_a_refused_run_starts_no_node(memory, cls):
    fill(memory.saver(serde=encrypted()))
    ran = []
    graph = line(MessagesState, ("refund", ran.append)).compile(memory.open(cls))
    for run in (graph.invoke, lambda *arguments: asyncio.run(graph.ainvoke(*arguments))):
        with pytest.raises(EncryptionError):
            run(HELLO, on("new"))
    assert ran == []


def test_two_pods_that_start_at_once_on_a_new_prefix(memory):
    async def main():
        savers = [memory.saver(serde=serde) for serde in (None, encrypted())]
        runs = (chat(saver).ainvoke(HELLO, on(str(at))) for at, saver in enumerate(savers))
        return await asyncio.gather(*runs, return_exceptions=True)

    assert sorted(type(outcome).__name__ for outcome in asyncio.run(main())) == ["EncryptionError", "dict"]


def test_an_encrypted_saver_beside_a_plain_store(memory):
    talk(memory.saver(serde=encrypted()), on("t"), 1)
    memory.store().put(("n",), "k", {"v": 1})
    talk(memory.saver(serde=encrypted()), on("t"), 1, start=1)
    assert said(memory.saver(serde=encrypted()), on("t")) == script(2)


def test_turning_encryption_on_and_changing_the_key(memory):
    def ring(*keys):
        return EncryptedSerializer(KeyRing(*keys))

    fill(memory.saver())
    fill(turning_on := memory.saver(serde=ring(OTHER), allow_unencrypted=True))
    assert_refused(memory, writes(memory.saver())[:2], EncryptionError, "has no key")
    turning_on.rekey()
    fill(changing := memory.saver(serde=ring(b"n" * 32, OTHER)))
    # A pod that has yet to be deployed goes on.
    talk(memory.saver(serde=ring(OTHER)), on("old pod"), 1)
    changing.rekey()
    assert_refused(memory, writes(memory.saver(serde=ring(OTHER)))[:2], EncryptionError, "another encryption key")
    fill(memory.saver(serde=ring(b"n" * 32)))


def test_threads_of_the_earlier_saver_do_not_start_again_from_nothing(minio):
    plant_legacy(minio)
    assert_refused(minio, writes(minio.saver())[:2], ConfigurationError, "langgraph-tigris migrate")


def test_the_check_adds_no_trip_to_a_cold_read_or_to_a_cold_run(judged):
    fill(judged.saver())
    with counting(reader := judged.saver()) as read:
        reader.get_tuple(on("t"))
    assert set(read.kinds) == {"List", "Get"}
    assert not any("encryption" in getattr(request, "key", "") for request in read.requests)
    with counting(runner := judged.saver()) as run:
        runner.get_tuple(on("t", __pregel_runtime=object()))
    assert len(run.waves) == len(read.waves)
    assert any("encryption" in getattr(request, "key", "") for request in run.waves[0])
