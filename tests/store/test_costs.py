"""What the store's calls cost in requests and bytes, on namespaces that ordinary puts have filled."""

import os
import random
import tracemalloc
import uuid
from collections import Counter

import numpy
import pytest
from langgraph.store.base import GetOp, PutOp

from langgraph_tigris import ConfigurationError, TigrisStore
from langgraph_tigris._io.requests import Get, Put
from langgraph_tigris._io.waves import gather, relayed
from langgraph_tigris._store import merge
from tests.support.backends import Backend, checked, counting
from tests.support.graphs import prose
from tests.support.simulation import World

N, SIZE, DIMS = ("n",), 1500, 384


def embed(texts):
    return [numpy.random.default_rng(int(text)).standard_normal(DIMS) for text in texts]


INDEX = {"dims": DIMS, "embed": embed, "fields": ["id"]}


@pytest.fixture(scope="module")
def filled():
    """The backend, and the waves of each put that filled it."""
    backend, puts = Backend("memory", f"memory://{uuid.uuid4()}"), []
    (store := backend.store(INDEX)).setup()
    for number in range(SIZE):
        with counting(store) as tally:
            store.put(N, str(number), {"id": number, "group": number % 50, "text": prose(number, 30)})
        puts.append(tally)
    return backend, puts


def downloaded(tally):
    return sum(request.size for request in tally.requests if isinstance(request, Get))


def test_a_put_is_one_trip_and_merging_rewrites_little(filled):
    backend, puts = filled
    shapes = Counter(tuple(tuple(type(request).__name__ for request in wave) for wave in put.waves) for put in puts)
    assert shapes[("Call",), ("Put", "List")] > 0.8 * SIZE
    written = sum(len(request.data) for put in puts for request in put.requests if isinstance(request, Put))
    assert (written < 7 * backend.size(), len(backend.keys()) < 30) == (True, True)


def test_a_get_is_three_trips_cold_and_one_warm(filled):
    store = filled[0].store()
    with counting(store) as tally:
        assert store.get(N, "7").value["id"] == 7
    assert (len(tally.waves), downloaded(tally) < filled[0].size() / 5) == (3, True)
    with counting(store) as tally:
        assert store.get(N, "7")
    assert tally.kinds == {"List": 1}


@pytest.mark.parametrize(
    "options", [{}, {"filter": {"group": 7}}, {"query": "7"}, {"query": "7", "filter": {"group": 8}}]
)
def test_a_search_is_four_trips_cold_and_one_warm(filled, options):
    store = filled[0].store(INDEX)
    with counting(store) as tally:
        first = store.search(N, **options)
    assert (len(first), len(tally.waves) <= 4, len(tally.requests) <= 60) == (10, True, True)
    with counting(store) as tally:
        assert store.search(N, **options) == first
    assert len(tally.waves) == tally.kinds["List"] == 1


def test_a_new_query_is_one_trip_too(filled):
    (store := filled[0].store(INDEX)).search(N, query="7")
    with counting(store) as tally:
        assert [store.search(N, query=str(number))[0].key for number in range(20)] == list(map(str, range(20)))
    assert tally.kinds["List"] == len(tally.waves) == 20
    assert tally.kinds["Get"] == 0


@pytest.mark.parametrize("distance", ["cosine", "inner_product", "l2"])
def test_a_namespace_larger_than_the_cache_gives_the_same_results_from_fewer_bytes(filled, distance):
    results, sizes = [], []
    for cache_bytes in (1 << 26, 0):
        store = filled[0].store(INDEX | {"distance_type": distance}, cache_bytes=cache_bytes)
        with counting(store) as tally:
            store.search(N, query="9999", limit=1)
        sizes.append(downloaded(tally))
        results.append([item for query in range(3) for item in store.search(N, query=str(SIZE + query))])
    assert [item.key for item in results[0]] == [item.key for item in results[1]]
    assert [item.score for item in results[0]] == pytest.approx([item.score for item in results[1]], abs=1e-4)
    assert sizes[1] < sizes[0]


def test_a_batch_is_one_log_and_one_listing(judged):
    (store := judged.store()).setup()
    with counting(checked(store)) as tally:
        store.batch([PutOp(N, str(number), {"text": prose(number, 40)}) for number in range(1000)])
    assert tally.kinds == {"Put": 1, "List": 1}
    with counting(cold := judged.store()) as tally:
        cold.get(N, "0")
        items = cold.batch([GetOp(N, str(number)) for number in range(1000)])
    assert [item.value["text"] for item in items] == [prose(number, 40) for number in range(1000)]
    assert len(tally.requests) < 10


def test_a_get_does_not_fetch_a_large_neighbour(memory):
    (store := memory.store()).setup()
    store.batch([PutOp(N, str(number), {"blob": os.urandom(300_000 * (number % 2))}) for number in range(20)])
    with counting(cold := memory.store()) as tally:
        assert [bool(cold.get(N, str(number))) for number in range(0, 60, 2)] == [True] * 10 + [False] * 20
    assert downloaded(tally) < 100_000


def test_one_users_work_does_not_grow_with_other_users(make_backend):
    costs = []
    for users in (15, 1500):
        backend = make_backend("memory")
        backend.store().setup()
        names = [f"user-{number}" for number in random.Random(1).sample(range(10_000), users)]
        writer = backend.store()
        for name in names:
            writer.put(("users", name), "k", {})
        with counting(store := backend.store()) as tally:
            store.put(("users", "ann"), "k", {})
            assert len(store.search(("users", "ann"))) == 1
            assert store.list_namespaces(limit=10) == sorted(("users", name) for name in ["ann", *names])[:10]
        costs.append(tally.kinds)
        with counting(store) as tally:
            assert [item.namespace[1] for item in store.search(("users",), limit=3)] == ["ann", *names[:-3:-1]]
        assert tally.kinds["Get"] <= 3
    assert costs[0] == costs[1]


def test_a_writers_merge_keeps_to_its_bound(memory, monkeypatch):
    monkeypatch.setattr(merge, "MOST_BYTES", 20_000)
    (store := memory.store()).setup()
    for number in range(100):
        store.put(N, str(number), {"blob": os.urandom(1000)})
    assert (len(memory.keys()) < 20, max(meta.size for meta in memory.objects()) <= 20_000) == (True, True)


def test_a_key_that_may_not_delete_still_works_and_stops_merging(memory, monkeypatch, caplog):
    def deny(keys):
        raise ConfigurationError("Denied.")

    monkeypatch.setattr(memory.connection.driver.bucket, "remove", deny)
    store = memory.store()
    for number in range(30):
        store.put(N, str(number), {})
    assert (len(store.search(N, limit=99)), len(memory.keys()), caplog.text.count("Denied.")) == (30, 31, 1)


def test_a_sweep_of_a_store_at_rest_only_lists(memory):
    (store := memory.store()).setup()
    for number in range(40):
        store.put((str(number % 10),), str(number), {})
    store.sweep_ttl()
    with counting(cold := memory.store()) as tally:
        cold.sweep_ttl()
    assert (len(memory.keys()), tally.kinds) == (10, {"List": 2})


def test_a_put_that_stops_during_a_merge_does_not_stop_merging(memory):
    store = checked(memory.store())
    for number in range(merge.FEWEST - 1):
        store.put(N, str(number), {})
    # As a cancelled call leaves it, for as long as something holds the traceback.
    stopped = store._batch([PutOp(N, "last", {})])
    wave = next(stopped)
    while not any(isinstance(request, Put) and "1-pack" in request.key for request in wave):
        wave = stopped.send(store._driver._wave(wave))
    for number in range(100):
        store.put(N, str(number), {})
    assert len(memory.keys()) < 30


@pytest.mark.parametrize(("count", "trip_seconds"), [(2, 0.02), (16, 0.02), (16, 0.8)])
def test_many_writers_on_one_namespace_do_not_all_merge(count, trip_seconds):
    world, rounds = World(), 320 // count
    stores = [checked(world.open(TigrisStore)) for _ in range(count)]

    def writing(store):
        for number in range(rounds):
            yield from store._batch([PutOp(N, f"{stores.index(store)}.{number}", {})])

    # They go in step, a round trip at a time.
    requests = []

    def trip(wave):
        requests.extend(wave)
        world.now += trip_seconds
        return (yield wave)

    stores[0]._run(relayed(gather(map(writing, stores)), trip))
    assert len(requests) < 6 * 320
    assert len(world.keys()) < 200
    assert len(world.open(TigrisStore).search(N, limit=999)) == 320


def test_a_merge_opens_one_large_value_at_a_time(memory):
    store, size = checked(memory.store(cache_bytes=1 << 20)), 1 << 18
    tracemalloc.start()
    try:
        for number in range(70):
            store.put(N, str(number), {"text": f"{number:8}" * (size // 8)})
        store.sweep_ttl()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (peak < 16 * size, len(memory.keys())) == (True, 1)
    assert store.get(N, "33").value == {"text": f"{33:8}" * (size // 8)}


def test_emptied_namespaces_cost_only_their_listing(memory):
    store = memory.store()
    for value in ({}, None):
        store.batch([PutOp((f"a{number}",), "k", value) for number in range(300)])
    store.put(("b",), "k", {})
    with counting(cold := checked(memory.store())) as tally:
        assert cold.list_namespaces(limit=10) == [("b",)]
    assert tally.kinds == {"List": 2}
    with counting(cold) as tally:
        assert len(cold.search(())) == 1
    assert tally.kinds == {"List": 1, "Get": 1}


def test_a_search_across_swept_namespaces_reads_one_object_of_each_or_only_the_newest(memory):
    store = memory.store()
    for key in "abc":
        store.batch([PutOp(("users", str(number)), key, {"n": number}) for number in range(200)])
    store.sweep_ttl()
    with counting(cold := checked(memory.store())) as tally:
        assert len(cold.search(("users",), filter={"n": 7})) == 3
    assert tally.kinds == {"List": 1, "Get": 200}
    with counting(cold := checked(memory.store())) as tally:
        assert [item.value["n"] for item in cold.search(("users",))] == list(range(199, 189, -1))
    assert tally.kinds["Get"] < 100
