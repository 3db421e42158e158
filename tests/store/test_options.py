"""Each key of index= and ttl= either works or is refused."""

import json

import numpy
import pytest
from langgraph.store.memory import InMemoryStore

from langgraph_tigris import InvalidArgumentError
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
    ("index", "cause"),
    [
        ({"distance_type": "hamming"}, "one of cosine, inner_product, l2, not 'hamming'"),
        ({"distance_type": ["l2"]}, "distance_type must be"),
        ({"distance_type": ""}, "distance_type must be"),
        ({"ann_index_config": {"kind": "tree"}}, "ann_index_config must be"),
        ({"ann_index_config": "hnsw"}, "ann_index_config must be"),
        ({"feilds": ["at"]}, "'feilds' is not an option"),
        ({"text_fields": ["other"]}, "name different fields"),
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused(memory, index, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        memory.store(POINTS | index)


def test_postgres_options_that_leave_the_result_right(memory):
    index = POINTS | {"ann_index_config": {"kind": "hnsw", "m": 16, "vector_type": "halfvec"}}
    memory.store(index).put(("n",), "k", {"at": "[2, 0]"})
    with pytest.warns(UserWarning, match="an expired item is never returned"):
        store = memory.store(index, {"omit_expired": False})
    assert store.search(("n",), query="[1, 0]")[0].score == 1


def test_a_saver_cannot_omit_expired_threads(memory):
    with pytest.raises(InvalidArgumentError, match="until it is collected"):
        memory.saver(ttl={"default_ttl": 1, "omit_expired": True})
