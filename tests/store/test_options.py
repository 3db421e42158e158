"""Each key of index= and ttl= either works or says that it does not."""

import json

import numpy
import pytest
from langgraph.store.memory import InMemoryStore

from langgraph_tigris._store import distances
from tests.support.models import Words

pytestmark = pytest.mark.filterwarnings("error")
POINTS = {"dims": 2, "embed": lambda texts: [json.loads(text) for text in texts], "fields": ["at"]}


@pytest.mark.parametrize(
    ("distance_type", "expected"),
    [
        ("l2", {"near": -0.5, "far": -9, "behind": -31}),
        ("inner_product", {"far": 10, "near": 1, "behind": -30}),
        ("cosine", {"far": 1, "near": 1.25**-0.5, "behind": -1}),
    ],
)
def test_distance_type(memory, distance_type, expected):
    store = memory.store(POINTS | {"distance_type": distance_type})
    for key, at in {"near": "[1, 0.5]", "far": "[10, 0]", "behind": "[-30, 0]"}.items():
        store.put(("n",), key, {"at": at})
    store.put(("n",), "no vector", {})
    ranked = store.search(("n",), query="[1, 0]")
    assert [item.key for item in ranked] == [*expected, "no vector"]
    assert [item.score for item in ranked[:3]] == pytest.approx(list(expected.values()))


@pytest.mark.parametrize("offset", [0, 1000])
def test_l2_is_exact_for_near_vectors_far_from_the_origin(offset):
    matrix = (numpy.random.default_rng(1).normal(size=(3000, 16)) + offset).astype("f4")
    scores = distances.BY_TYPE["l2"].exact(matrix, matrix[7], distances.squared_lengths(matrix))
    assert scores == pytest.approx(-numpy.linalg.norm(matrix.astype("f8") - matrix[7], axis=1), rel=1e-4)


def test_sqlite_stores_name_for_fields(memory):
    model = Words()
    memory.store(model.index | {"text_fields": ["title"]}).put(("n",), "k", {"title": "sea", "note": "cat"})
    assert model.embedded == ["sea"]


def test_another_stores_index_config_is_taken_quietly(memory):
    assert memory.store(InMemoryStore(index=POINTS).index_config, {"omit_expired": True}).search(()) == []


@pytest.mark.parametrize(
    ("index", "ttl", "remark"),
    [
        ({"distance_type": "hamming"}, None, "cosine is used"),
        ({"ann_index_config": {"kind": "hnsw"}}, None, "every search is exact"),
        ({"feilds": ["at"]}, None, "'feilds' is not an option"),
        ({"text_fields": ["other"]}, None, "text_fields has no effect"),
        ({}, {"omit_expired": False}, "an expired item is never returned"),
    ],
)
def test_an_option_without_effect_warns_and_the_store_works(memory, index, ttl, remark):
    with pytest.warns(UserWarning, match=remark):
        store = memory.store(POINTS | index, ttl)
    store.put(("n",), "k", {"at": "[2, 0]"})
    assert store.search(("n",), query="[1, 0]")[0].score == 1


def test_a_saver_cannot_omit_expired_threads(memory):
    with pytest.warns(UserWarning, match="until a sweep"):
        memory.saver(ttl={"default_ttl": 1, "omit_expired": True})


def test_a_store_without_an_index_says_that_it_embeds_nothing(memory):
    store = memory.store()
    with pytest.warns(UserWarning, match="put's index="):
        store.put(("n",), "k", {"text": "sea"}, index=["text"])
    with pytest.warns(UserWarning, match="query= has no effect"):
        assert [item.score for item in store.search(("n",), query="sea")] == [None]
