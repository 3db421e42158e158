"""A thread of any size comes in as one draft. The batches are scaled down, so that small threads take many."""

import random
from functools import partial

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_tigris import ConflictError, DamagedObjectError, TigrisSaver, migrate
from langgraph_tigris._io.requests import ABOUT_OBJECTS, Put
from langgraph_tigris._migrate.importers import staging
from langgraph_tigris._migrate.importers.draft_view import DraftView
from tests.migrate.test_migrate import fill, histories, resume
from tests.proofs.test_named_races import before
from tests.support.backends import counting
from tests.support.graphs import counter, dump, encrypted, on, put, said, script, talk
from tests.support.simulation import World

BATCH = 4000


@pytest.fixture
def uploads(monkeypatch):
    """How many bytes were held back at each upload."""
    sizes, upload = [], DraftView.upload
    monkeypatch.setattr(staging, "BATCH_BYTES", BATCH)
    monkeypatch.setattr(DraftView, "upload", lambda view: sizes.append(view.held_bytes) or upload(view))
    return sizes


def noisy(saver, checkpoints, config=None, **metadata):
    config = config or on("t")
    for _ in range(checkpoints):
        config = put(saver, config, {"noise": random.randbytes(1000)}, **metadata)
    return config


def test_it_is_held_a_batch_at_a_time_and_shown_in_one_step(judged, uploads):
    noisy(old := InMemorySaver(), 40)
    with counting(saver := judged.saver(serde=encrypted())) as tally:
        assert migrate(old, saver).copied == 40
    assert len(uploads) >= 10
    assert max(uploads) < BATCH + 2000
    puts = [request.key for request in tally.requests if isinstance(request, Put)]
    # The draft's marker is stored when it opens, and again before the commit.
    assert [sum(kind in key for key in puts) for kind in ("!draft", "manifest", "!fence")] == [2, 40, 1]
    assert dump(saver, "t") == dump(old, "t")
    assert saver.verify().problems == []


def test_round_trips_do_not_grow_with_the_checkpoints_of_a_batch(make_backend):
    def trips(checkpoints):
        noisy(old := InMemorySaver(), checkpoints)
        with counting(saver := make_backend("memory").saver()) as tally:
            migrate(old, saver)
        return sum(any(isinstance(request, ABOUT_OBJECTS) for request in wave) for wave in tally.waves)

    assert trips(100) == trips(2)


@pytest.mark.parametrize("by_fallback", [False, True])
def test_graphs_carry_on(memory, uploads, monkeypatch, by_fallback):
    monkeypatch.setattr(staging, "BATCH_BYTES", 1)
    # So that each put has to fetch its parent from the bucket.
    monkeypatch.setattr(staging, "_CACHE_BYTES", 0)
    fill(old := InMemorySaver())
    saver = memory.saver(fallback=old if by_fallback else None)
    if not by_fallback:
        migrate(old, saver)
    assert histories(saver) == histories(old)
    resume(saver, 1)
    assert saver.verify().problems == []


def test_what_was_uploaded_is_read_back(memory, uploads, monkeypatch):
    noisy(old := InMemorySaver(), 10)
    bucket = memory.connection.driver.bucket
    write = bucket.write
    monkeypatch.setattr(
        bucket, "write", lambda key, data, *rest: write(key, data[:-1] if "manifest" in key else data, *rest)
    )
    with pytest.raises(DamagedObjectError, match="In the target"):
        migrate(old, memory.url)
    assert memory.keys("threads/") == []


def test_a_source_that_fails_halfway_leaves_the_target_as_it_was(memory, uploads, monkeypatch):
    noisy(old := InMemorySaver(), 20, user_id="ann")
    get_tuple = old.get_tuple
    monkeypatch.setattr(old, "get_tuple", lambda config: 1 / 0 if len(uploads) == 2 else get_tuple(config))
    with pytest.raises(ZeroDivisionError):
        migrate(old, memory.url)
    assert memory.keys("threads/") + memory.keys("index/") == []


def test_an_erased_user_who_appears_late_takes_the_draft_along(memory, uploads):
    noisy(old := InMemorySaver(), 1, noisy(old, 10), user_id="ann")
    (saver := memory.saver(fallback=old)).erase("ann")
    assert saver.get_tuple(on("t")) is None
    assert uploads
    assert memory.keys("threads/") == []


def test_a_deleted_run_that_was_uploaded_is_taken_out(memory, uploads):
    first = noisy(old := InMemorySaver(), 2, run_id="first")
    noisy(old, 10, first, run_id="second")
    (saver := memory.saver(fallback=old)).delete_for_runs(["second"])
    assert saver.get_tuple(on("t")).config == first
    assert sum("manifest" in key for key in memory.keys()) == 2
    assert saver.verify().problems == []


def test_a_second_pass_keeps_what_only_the_source_has_pruned(make_backend, uploads):
    source, backup = make_backend("memory").saver(), make_backend("memory").saver()
    talk(source, on("t", user_id="ann"), 2)
    for _ in range(3):
        counter(source, 4).invoke({"log": []}, on("delta"))
    migrate(source, backup)
    backup.hold("t")
    earlier = dump(backup, "t")
    talk(source, on("t"), 1, start=2)
    counter(source, 4).invoke({"log": []}, on("delta"))
    migrate(source, backup, thread_ids=["delta"])
    counted = dump(backup, "delta")
    talk(source, on("t"), 1, start=3)
    counter(source, 4).invoke({"log": []}, on("delta"))
    source.prune(["t", "delta"], grace_seconds=0)
    assert migrate(source, backup, thread_ids=["t"]).copied == 1
    migrate(source, backup)
    assert dump(backup, "delta")[: len(counted)] == counted
    assert dump(backup, "t") == earlier + dump(source, "t")
    assert said(backup, on("t")) == script(4)
    assert counter(backup, 4).invoke({"log": []}, on("delta"))["log"] == list(range(6))
    assert (migrate(source, backup, thread_ids=["t"]).copied, backup.verify().problems) == (0, [])
    assert backup.sweep(0).threads == ["delta"]
    assert backup.erase("ann").threads == ["t"]


def test_a_second_pass_does_not_replace_a_turn_that_is_saved_beside_it(monkeypatch, uploads):
    old, world = InMemorySaver(), World()
    first = noisy(old, 1)
    migrate(old, saver := world.open(TigrisSaver))
    noisy(old, 10, first)
    turn = partial(put, saver, first, {"x": "bucket"})
    before(monkeypatch, world, lambda request: isinstance(request, Put) and "!draft" in request.key, turn)
    with pytest.raises(ConflictError, match="diverged"):
        migrate(old, world.open(TigrisSaver))
    assert saver.get_tuple(on("t")).checkpoint["channel_values"] == {"x": "bucket"}


def test_a_prune_in_the_source_alone_hides_nothing_in_the_backup(make_backend):
    source, backup = make_backend("memory").saver(), make_backend("memory").saver()
    talk(source, on("t"), 3)
    migrate(source, backup)
    whole = dump(backup, "t")
    source.prune(["t"])
    assert (migrate(source, backup).copied, dump(backup, "t")) == (0, whole)
