import asyncio
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy

from langgraph_tigris import ConfigurationError, DamagedObjectError, InvalidArgumentError, TigrisCache, TigrisStore
from langgraph_tigris.aio import AsyncTigrisStore
from tests.conftest import in_the_long_form
from tests.support.backends import counting, set_clock
from tests.support.graphs import Log, encrypted
from tests.support.items import stored_values
from tests.support.models import Words


def keys_of(found):
    return [item.key for item in found]


labels = st.sampled_from(["a", "A", "a_b", "a-b", "a/b", "é" * 60])
namespaces = st.lists(labels, min_size=1, max_size=3).map(tuple)
item_keys = st.sampled_from(["k", "K", "", "a", "k.item", "../k", "x" * 300])
numbers = st.integers(0, 3)
words = st.lists(st.sampled_from(["red", "green", "blue"]), min_size=1, max_size=3).map(" ".join)
contents = st.fixed_dictionaries(
    {"n": numbers, "text": words},
    optional={"deep": st.fixed_dictionaries({"n": numbers}), "list": st.lists(numbers, max_size=2)},
)
tests = numbers | st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), numbers, min_size=1)
filters = st.none() | st.fixed_dictionaries(
    {}, optional={"n": tests, "deep": st.fixed_dictionaries({"n": tests}), "list": st.lists(numbers, max_size=2)}
)
paths = st.lists(labels | st.just("*"), min_size=1, max_size=2).map(tuple)
conditions = st.lists(st.builds(MatchCondition, st.sampled_from(["prefix", "suffix"]), paths), max_size=2).map(tuple)
puts = st.builds(PutOp, namespaces, item_keys, st.none() | contents | contents, st.none(), st.none())
operations = st.one_of(
    puts,
    puts,
    st.builds(GetOp, namespaces, item_keys),
    st.builds(SearchOp, st.lists(labels, max_size=2).map(tuple), filters, st.just(500), st.just(0), st.none() | words),
    st.builds(ListNamespacesOp, conditions, st.none() | st.integers(1, 3), st.integers(0, 9), st.integers(0, 2)),
)


def comparable(op, result):
    if isinstance(op, SearchOp):
        assert result == sorted(result, key=lambda item: item.score or 0, reverse=True)
        return sorted((i.namespace, i.key, repr(i.value), i.score and round(i.score, 4)) for i in result)
    return (result.namespace, result.key, result.value) if isinstance(op, GetOp) and result else result


@pytest.mark.parametrize("kind", ["memory", "folder", *in_the_long_form("minio")])
@settings(derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(batches=st.lists(st.lists(operations, min_size=1, max_size=8), min_size=3, max_size=8))
def test_random_batches_match_in_memory_store(make_backend, kind, batches):
    backend, index = make_backend(kind), Words().index | {"fields": ["text"]}
    reference, ours = InMemoryStore(index=index), [backend.store(index) for _ in range(2)]
    for number, batch in enumerate(batches):
        # It lists namespaces that are empty or were only read, and cannot embed one text twice in a batch.
        expected = []
        for op in batch:
            for namespace in [namespace for namespace, held in reference._data.items() if not held]:
                del reference._data[namespace]
            expected.append(None if isinstance(op, PutOp) else comparable(op, reference.batch([op])[0]))
        for op in batch:
            reference.batch([op] if isinstance(op, PutOp) else [])
        assert list(map(comparable, batch, ours[number % 2].batch(batch))) == expected


def test_search_matches_whole_labels(memory):
    store = memory.store()
    for key, namespace in enumerate([("t", "a_b"), ("t", "a-b"), ("t", "a_bc"), ("t", "a_b", "x")]):
        store.put(namespace, str(key), {})
    assert keys_of(store.search(("t", "a_b"))) == ["3", "0"]


def test_an_overwrite_keeps_only_created_at(memory):
    store = memory.store(Words().index)
    store.put(("n",), "k", {"old": "apple"}, ttl=0.0001)
    store.put(("n",), "other", {"text": "pear"})
    store.put(("n",), "kept", {"old": "apple"}, ttl=60)
    first = store.get(("n",), "kept")
    store.put(("n",), "kept", {"new": 1}, index=False)
    later = set_clock(memory.store(Words().index), lambda: time.time() + 7200)
    second = later.get(("n",), "kept")
    assert (second.value, second.created_at) == ({"new": 1}, first.created_at)
    assert second.updated_at > first.updated_at
    assert [(item.key, item.score is None) for item in later.search(("n",), query="apple")] == [
        ("other", False),
        ("kept", True),
    ]
    later.sweep_ttl()
    assert {"old": "apple"} not in stored_values(later)


def test_pages_are_stable_newest_first_and_cheap(judged):
    (store := judged.store()).setup()
    store.batch([PutOp(("n", f"sub{number % 3}"), str(number), {"n": number}) for number in range(120)])
    cold = judged.store()
    with counting(cold) as tally:
        assert keys_of(cold.search(("n",), limit=5)) == ["119", "118", "117", "116", "115"]
    # A new store looks for old items once, in the same trip.
    assert (len(tally.waves), tally.kinds) == (2, {"List": 2, "Get": 3})
    pages = [cold.search(("n",), limit=50, offset=offset) for offset in (0, 50, 100)]
    assert [item.value["n"] for page in pages for item in page] == list(reversed(range(120)))
    with counting(cold) as tally:
        assert keys_of(cold.search(("n",), filter={"n": {"$lt": 2}})) == ["1", "0"]
        assert cold.list_namespaces(prefix=("n",), suffix=("sub1",)) == [("n", "sub1")]
    assert tally.kinds == {"List": 2}
    with counting(cold) as tally:
        assert cold.get(("n", "sub0"), "0").value == {"n": 0}
    assert tally.kinds == {"List": 1}
    store.put(("n", "sub0"), "0", {"n": -1})
    assert cold.search(("n",), limit=1)[0].value == {"n": -1}


def test_a_warm_semantic_search_of_1000_items_is_one_wave(memory):
    model = Words()
    store = memory.store(model.index | {"fields": ["text"]})
    store.setup()
    store.batch([PutOp(("n",), str(number), {"text": f"word{number} " * 2 + "common"}) for number in range(1000)])
    with counting(store) as tally:
        assert store.search(("n",), query="word7 word7 common")[0].score == pytest.approx(1)
    assert (len(tally.waves), tally.kinds, len(model.embedded)) == (1, {"List": 1, "Call": 1}, 1000)


def test_fields_and_per_item_index(memory):
    model = Words()
    store = memory.store(model.index | {"fields": ["title", "parts[*].text"]})
    store.put(("n",), "book", {"title": "sea", "parts": [{"text": "whale"}, {"text": "ship"}], "note": "cat"})
    store.put(("n",), "memo", {"title": "whale", "note": "cat"}, index=["note"])
    cold = memory.store(model.index)
    assert [keys_of(cold.search(("n",), query=query, limit=1)) for query in ("whale", "cat")] == [["book"], ["memo"]]
    assert model.embedded == ["sea", "whale", "ship", "cat"]
    with pytest.raises(ConfigurationError, match="embedded with 64 dimensions, and index= has 8"):
        memory.store(Words(8).index).search(("n",), query="whale")
    with pytest.raises(ConfigurationError, match="gave 8 numbers"):
        memory.store({"dims": 64, "embed": Words(8)}).put(("n",), "new", {"a": "b"})


def test_order_filters_skip_what_they_cannot_compare(memory):
    store = memory.store()
    for key, value in {"none": {}, "text": {"at": "2026-03-01"}, "number": {"at": 5}}.items():
        store.put(("n",), key, value)
    assert keys_of(store.search(("n",), filter={"at": {"$gt": 1}})) == ["number"]
    assert keys_of(store.search(("n",), filter={"at": {"$gt": "2026-01-01"}})) == ["text"]


@pytest.mark.parametrize(
    "bad",
    [
        SearchOp(("n",), {"a": {"b": {"$regex": "a"}}}),
        SearchOp(("n",), limit=-1),
        PutOp(("n",), "k", ["list"]),
        PutOp(("n",), "k", {}, ttl=-1),
        "put",
    ],
)
def test_a_batch_with_a_bad_operation_stores_nothing(memory, bad):
    with pytest.raises(InvalidArgumentError):
        memory.store().batch([PutOp(("n",), "good", {}), bad])
    assert memory.keys() == []


class Clock:
    def __init__(self):
        self.skew = 0

    def __call__(self):
        return time.time() + self.skew * 60


def test_an_expired_item_is_invisible_at_once_and_stays_so(judged):
    clock = Clock()
    store = set_clock(judged.store(ttl={"default_ttl": 10}), clock)
    store.setup()
    store.put(("gone",), "k", {})
    store.put(("kept",), "k", {}, ttl=None)
    clock.skew = 11
    for _ in range(2):
        assert store.get(("gone",), "k") is None
        assert ([item.namespace for item in store.search(())], store.list_namespaces()) == ([("kept",)], [("kept",)])
    assert (store.sweep_ttl(), store.sweep_ttl()) == (1, 0)
    assert stored_values(store) == [{}]
    # The delete is forgotten after the grace period, and the empty pack that is left goes after a week.
    for seconds in (3601, 7 * 86400 + 1):
        judged.pass_time(seconds)
        store.sweep_ttl()
    assert not [key for key in judged.keys() if "gone" in key]


def test_reading_refreshes_without_changing_the_order(judged):
    clock = Clock()
    store = set_clock(judged.store(ttl={"default_ttl": 10}), clock)
    store.setup()
    for key in ("got", "searched", "peeked", "unread"):
        store.put(("n",), key, {"key": key})
    before = store.get(("n",), "got")
    for clock.skew in (6, 12, 18):
        assert store.get(("n",), "got") == before
        assert store.search(("n",), filter={"key": "searched"})
        store.get(("n",), "peeked", refresh_ttl=False)
    assert keys_of(store.search(("n",), refresh_ttl=False)) == ["searched", "got"]
    assert (store.sweep_ttl(), len(judged.keys()), len(stored_values(store))) == (2, 1, 2)
    with counting(store) as tally:
        store.search(("n",))
    assert tally.kinds == {"List": 1}


@pytest.mark.parametrize("meanwhile", [{"new": 1}, None])
def test_a_late_refresh_undoes_neither_a_put_nor_a_delete(memory, meanwhile):
    clock = Clock()
    reader, writer = (set_clock(memory.store(), clock) for _ in range(2))
    writer.put(("n",), "k", {"old": 1}, ttl=10)
    clock.skew, send = 5, reader._connection.driver._wave

    def wave(requests):
        if type(requests[0]).__name__ == "Put":
            writer.batch([PutOp(("n",), "k", meanwhile, ttl=1)])
        return send(requests)

    reader._connection.driver._wave = wave
    assert reader.get(("n",), "k").value == {"old": 1}
    assert getattr(writer.get(("n",), "k", refresh_ttl=False), "value", None) == meanwhile
    clock.skew = 7
    assert (writer.get(("n",), "k"), writer.list_namespaces()) == (None, [])


def test_a_damaged_item_is_named_and_can_be_put_again(memory):
    store = memory.store(serde=encrypted())
    store.put(("n",), "k", {"secret": "hunter2"})
    (key,) = memory.keys("items/")
    assert b"hunter2" not in memory.read(key)
    memory.write(key, b"nonsense")
    store = memory.store(serde=encrypted())
    for read in (lambda: store.search(("n",)), lambda: store.get(("n",), "k")):
        with pytest.raises(DamagedObjectError, match=key):
            read()
    assert [problem.object_key for problem in memory.saver().verify().problems] == [key]
    store.put(("n",), "k", {})
    assert store.get(("n",), "k").value == {}
    assert memory.saver(serde=encrypted()).verify(repair=True).ok
    assert [item.value for item in store.search(("n",))] == [{}]


def test_the_async_store(judged):
    async def embed(texts):
        return Words().embed_documents(texts)

    async def main():
        options = {"index": {"dims": 64, "embed": embed}, "ttl": {"default_ttl": 5}, **judged.options}
        async with AsyncTigrisStore.from_conn_string(judged.url, **options) as store:
            await store.setup()
            sweeping = await store.start_ttl_sweeper()
            await asyncio.gather(*(store.aput(("n",), word, {"text": word}) for word in ("red", "green")))
            assert await store.stop_ttl_sweeper()
            await sweeping
            assert store.get(("n",), "red")
            return await store.asearch(("n",), query="green"), await store.sweep_ttl()

    found, swept = asyncio.run(main())
    assert (keys_of(found), swept) == (["green", "red"], 0)
    with TigrisStore.from_conn_string(judged.url, **judged.options) as store:
        assert store.list_namespaces() == [("n",)]


def test_the_node_cache(judged):
    ran, clock = [], Clock()
    builder = StateGraph(Log).add_edge(START, "work")
    builder.add_node("work", lambda state: ran.append(1) or {"log": ["done"]}, cache_policy=CachePolicy(ttl=600))

    def graph():
        return builder.compile(cache=set_clock(judged.saver(serde=encrypted()).cache(), clock))

    assert graph().invoke({"log": [1]}) == asyncio.run(graph().ainvoke({"log": [1]})) == {"log": [1, "done"]}
    assert len(ran) == 1
    graph().clear_cache(["work"])
    graph().invoke({"log": [1]})
    graph().invoke({"log": [2]})
    clock.skew = 11
    graph().invoke({"log": [1]})
    assert (len(ran), graph().cache.sweep_ttl(), len(judged.keys())) == (4, 1, 1)


def test_clearing_the_cache_takes_exact_namespaces(memory):
    entries = {(("a",), "k"): (1, None), (("a", "b"), "k"): (None, None), (("c.d",), "k"): (3, 0)}
    with TigrisCache.from_conn_string(memory.url, **memory.options) as cache:
        cache.set(entries)
        cache.clear([("a",)])
        cache.clear([])
        assert cache.get(list(entries)) == {(("a", "b"), "k"): None}
        asyncio.run(cache.aclear())
    assert memory.keys() == []
