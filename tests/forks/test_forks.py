"""Forks and snapshots. The native ones run on the emulator, and live when TIGRIS_TEST_BUCKET is set."""

import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command

from langgraph_tigris import ConflictError, InvalidArgumentError, TigrisSaver, UnsupportedError
from langgraph_tigris._forks import tigris_snapshots
from langgraph_tigris._io.requests import DeleteBucket
from langgraph_tigris._io.waves import one
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.conftest import LIVE
from tests.support.backends import counting
from tests.support.graphs import (
    counter,
    dump,
    encrypted,
    nested,
    on,
    put,
    said,
    script,
    talk,
    values,
)
from tests.support.relay import Relay
from tests.support.simulation import LONG

KIND_OF = {"emulator": "native", "live": "native"}


def dropping(backend):
    yield backend

    def drop_all(saver):
        for name in saver.forks():
            drop_all(saver.open_fork(name))
            saver.drop_fork(name)

    if backend.kind == "live":
        drop_all(backend.saver())


@pytest.fixture(params=["memory", "folder", "emulator", "minio", *LIVE])
def anywhere(request, make_backend):
    yield from dropping(make_backend(request.param))


@pytest.fixture(params=["emulator", *LIVE])
def tigris(request, make_backend):
    yield from dropping(make_backend(request.param))


@pytest.mark.parametrize("mode", ["auto", "copy"])
def test_a_fork_is_whole_and_isolated(anywhere, mode):
    kind = KIND_OF.get(anywhere.kind, "overlay") if mode == "auto" else mode
    saver = anywhere.saver(serde=encrypted(), index_fields=["team"])
    for thread_id in ("kept", "ours", "theirs"):
        talk(saver, on(thread_id, team="blue"), 2)
    nested(saver).invoke({"text": "a"}, on("paused"))
    before = dump(saver, "kept")
    fork = saver.fork("Exp 1/é", mode=mode)
    assert (type(fork), fork.fork_kind, saver.fork_kind) == (TigrisSaver, kind, None)
    assert dump(fork, "kept") == before

    talk(fork, on("kept"), 1, start=2)
    fork.delete_thread("theirs")
    saver.delete_thread("ours")
    assert nested(fork).invoke(Command(resume="yes"), on("paused"))["answer"] == "yes"
    assert dump(saver, "kept") == before
    assert nested(saver).get_state(on("paused")).next
    assert [thread.thread_id for thread in saver.threads(team="blue")] == ["kept", "theirs"]

    reopened = anywhere.saver(serde=encrypted(), index_fields=["team"]).open_fork("Exp 1/é")
    assert [thread.thread_id for thread in reopened.threads(team="blue")] == ["kept", "ours"]
    assert said(TigrisSaver(fork.url, serde=encrypted(), **anywhere.options), on("kept")) == script(3)


@pytest.mark.parametrize("mode", ["auto", "copy"])
def test_forks_of_forks_taken_names_and_dropping(anywhere, mode):
    saver = anywhere.saver()
    put(saver, on("t"), {"x": "source"})
    before = anywhere.keys()
    child = saver.fork("exp", mode=mode)
    put(child, on("t"), {"x": "child"})
    grandchild = child.fork("exp")
    assert values(grandchild, on("t")) == {"x": "child"}
    assert (saver.forks(), child.forks(), grandchild.forks()) == (["exp"], ["exp"], [])

    with_forks = anywhere.keys()
    with pytest.raises(ConflictError, match="already a fork"):
        saver.fork("exp")
    with pytest.raises(ConflictError, match="forks of its own"):
        saver.drop_fork("exp")
    for name in (anywhere.name[-50:], "other", "ex", ".."):
        for call in (saver.drop_fork, saver.open_fork):
            with pytest.raises(InvalidArgumentError, match="not a fork"):
                call(name)
    assert anywhere.keys() == with_forks

    child.drop_fork("exp")
    saver.drop_fork("exp")
    assert (saver.forks(), anywhere.keys()) == ([], before)
    assert values(saver.fork("exp"), on("t")) == {"x": "source"}


def test_the_async_twins(anywhere):
    async def main():
        async with anywhere.open(AsyncTigrisSaver) as saver:
            put(saver, on("t", user_id="ann"), {"x": 1})
            async with await saver.fork("exp") as fork:
                assert isinstance(fork, AsyncTigrisSaver)
                await fork.branch(on("t"), "u")
                assert [thread.thread_id async for thread in fork.threads(user_id="ann")] == ["t", "u"]
                assert (await fork.verify()).ok
                assert (await fork.erase("ann")).threads == ["t", "u"]
            assert await saver.forks() == ["exp"]
            await saver.drop_fork("exp")
            return (await saver.sweep(0, grace_seconds=0)).threads

    assert asyncio.run(main()) == ["t"]


@pytest.mark.slow
def test_a_native_fork_costs_the_same_at_any_size(make_backend):
    costs = []
    for threads in (10, 1000 if LONG else 50):
        saver = make_backend("emulator").saver()
        for thread in range(threads):
            put(saver, on(thread), {"x": thread})
        with counting(saver) as tally:
            fork = saver.fork("exp", mode="native")
        assert values(fork, on(threads - 1)) == {"x": threads - 1}
        costs.append(tally.kinds)
    requests = {"Get": 3, "HeadBucket": 2, "Describe": 1, "Put": 1, "CreateBucket": 1, "List": 2}
    assert costs[0] == costs[1] == requests | {"Sleep": 2}


def test_fork_headers_stay_off_other_requests_on_the_client(make_backend):
    backend, made = make_backend("emulator"), []

    def meanwhile(request):
        if "x-tigris-fork-source-bucket" in request.headers and not made:
            made.append(f"{backend.name}-plain")
            client.create_bucket(Bucket=made[0])

    with Relay(backend.options["endpoint_url"], meanwhile) as relay:
        client = backend.client(endpoint_url=relay.url)
        TigrisSaver(backend.url, client=client).fork("exp")
        assert (
            "x-tigris-fork-source-bucket" not in client.head_bucket(Bucket=made[0])["ResponseMetadata"]["HTTPHeaders"]
        )


def test_a_fork_is_waited_for_and_survives_a_lost_reply(make_backend):
    backend, faults = make_backend("emulator"), []

    def slow(request):
        if "x-tigris-fork-source-bucket" in request.headers and not relay.spoiled:
            faults.extend(["403"] * 3)
            return "lost reply"
        return faults.pop() if faults and request.command == "HEAD" else None

    put(backend.saver(), on("t"), {"x": 1})
    with Relay(backend.options["endpoint_url"], slow) as relay:
        assert values(backend.saver(endpoint_url=relay.url).fork("exp"), on("t")) == {"x": 1}
    assert len(relay.spoiled) == 4


def test_a_server_that_ignores_the_headers_never_passes_for_a_fork(minio, monkeypatch):
    saver = minio.saver()
    buckets = minio.s3.list_buckets()["Buckets"]
    with pytest.raises(UnsupportedError, match="snapshots enabled"):
        saver.fork("exp", mode="native")
    saver.snapshot("s")
    assert len(minio.keys("pins/")) == 1
    with pytest.raises(UnsupportedError, match="mode='native'"):
        saver.fork("exp", mode="native", snapshot="s")
    saver.drop_snapshot("s")

    def claims_snapshots(bucket):
        yield from ()
        return True

    monkeypatch.setattr(tigris_snapshots, "enabled", claims_snapshots)
    monkeypatch.setattr("langgraph_tigris._forks.tigris._WAIT_SECONDS", 0)
    with pytest.raises(UnsupportedError, match="empty bucket"):
        saver.fork("exp")
    assert (minio.s3.list_buckets()["Buckets"], minio.keys()) == (buckets, [])


def test_drop_fork_leaves_alone_a_bucket_that_only_has_the_name(make_backend):
    backend = make_backend("emulator")
    saver, client = backend.saver(), backend.s3
    name = saver.fork("exp")._connection.address.name
    backend.run(one(DeleteBucket(name, {"tigris-force-delete": "true"})))
    client.create_bucket(Bucket=name)
    with pytest.raises(ConflictError, match="left alone"):
        saver.drop_fork("exp")
    assert name in [bucket["Name"] for bucket in client.list_buckets()["Buckets"]]


def test_every_eval_starts_from_the_snapshot(tigris):
    saver, name = tigris.saver(), f"before; name=é\r\n{tigris.prefix}"
    put(saver, on("t"), {"x": "then"})
    taken = saver.snapshot(name)
    put(saver, on("t"), {"x": "now"})
    assert taken in saver.snapshots()
    for number, wanted in enumerate((taken, taken.version, name)):
        assert values(saver.fork(f"exp-{number}", snapshot=wanted), on("t")) == {"x": "then"}
    with pytest.raises(ConflictError, match="already a snapshot"):
        saver.snapshot(name)
    with pytest.raises(InvalidArgumentError, match="no snapshot"):
        saver.fork("exp", snapshot="unknown")


@pytest.mark.slow
def test_snapshots_are_paged(tigris_saver):
    for number in range(102):
        tigris_saver.snapshot(f"s{number}")
    assert [each.name for each in tigris_saver.snapshots()] == [f"s{number}" for number in reversed(range(102))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["memory", "folder", "minio"])
def test_a_fork_copies_nothing(make_backend, kind):
    backend = make_backend(kind)
    saver = backend.saver()
    talk(saver, on("t"), 2)
    saver.store().put(("n",), "k", {"v": 1})
    before = set(backend.keys())
    fork = saver.fork("exp")
    added = sorted(key.removeprefix(backend.prefix).partition("/")[0] for key in set(backend.keys()) - before)
    assert (fork.fork_kind, added) == ("overlay", ["overlaid", "overlays", "pins"])
    assert (said(fork, on("t")), fork.store().get(("n",), "k").value) == (script(2), {"v": 1})


@pytest.mark.filterwarnings("error")
def test_a_server_that_cannot_hold_an_overlay_gets_a_copy(memory, monkeypatch):
    saver, bucket = memory.saver(), memory.connection.driver.bucket
    monkeypatch.setattr(bucket, "put", lambda request: bucket.write(request.key, request.data, False))
    talk(saver, on("t"), 2)
    fork = saver.fork("exp")
    assert (fork.fork_kind, said(fork, on("t")), memory.keys("pins/")) == ("copy", script(2), [])
    with pytest.raises(UnsupportedError, match="create-only"):
        saver.fork("other", mode="overlay")


def test_a_native_fork_of_a_folder_is_an_overlay_that_moves_with_the_folder(tmp_path):
    saver = TigrisSaver(tmp_path / "here")
    talk(saver, on("t"), 1)
    fork = saver.fork("exp", mode="native")
    assert fork.fork_kind == fork.fork("inner", mode="native").fork_kind == "overlay"
    talk(saver, on("t"), 1, start=1)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert said(TigrisSaver(tmp_path / "there").open_fork("exp"), on("t")) == script(1)


def test_a_linked_fork_of_an_earlier_release_opens_promotes_and_drops(make_backend):
    backend = make_backend("folder")
    saver = backend.saver()
    talk(saver, on("t"), 1)
    saver.fork("exp", mode="copy")
    records = saver._forking().records
    record = backend.run(records.get("exp"))
    backend.run(records.delete("exp"))
    backend.run(records.claim(record._replace(kind="link")))
    fork = saver.open_fork("exp")
    talk(fork, on("t"), 1, start=1)
    assert (fork.fork_kind, saver.promote("exp").threads.changed) == ("link", ["t"])
    saver.drop_fork("exp")
    assert (said(saver, on("t")), backend.keys("forked/")) == (script(2), [])


def test_a_copy_reports_progress(memory):
    saver, calls = memory.saver(), []
    for thread in range(20):
        put(saver, on(thread))
    fork = saver.fork("exp", mode="copy", progress=lambda *call: calls.append(call))
    assert (calls, len(list(fork.threads()))) == ([(32, 40), (40, 40), (40, 40)], 20)


def test_a_copy_taken_while_graphs_run_holds_only_checkpoints_that_load(judged):
    stop, has_talked = threading.Event(), threading.Event()

    def keep_talking(thread_id):
        saver = judged.saver()
        for turn in range(40):
            talk(saver, on(thread_id), 1, start=turn)
            has_talked.set()
            counter(saver).invoke({"log": []}, on(f"{thread_id}-delta"))
            saver.prune([thread_id], keep_last=4)
            if stop.wait(0.005):
                break

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(keep_talking, thread_id) for thread_id in "ab"]
        assert has_talked.wait(60)
        copies = [judged.saver().fork(f"exp-{number}", mode="copy") for number in range(4) if not stop.wait(0.1)]
        stop.set()
    assert [each.result() for each in running] == [None, None]
    reports = [copy.verify() for copy in copies]
    assert all(report.ok for report in reports)
    assert reports[-1].checkpoints
    texts = said(copies[-1], on("a"))
    assert texts == script(40)[: len(texts)]
