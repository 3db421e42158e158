"""A search with `query=` on a store that has no embedding model."""

import asyncio
import math
import time
import tracemalloc
from dataclasses import dataclass
from datetime import date

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.base import PutOp

from langgraph_tigris import InvalidArgumentError
from langgraph_tigris._store import keywords
from tests.support.backends import counting, set_clock
from tests.support.graphs import Log, encrypted, prose
from tests.support.items import put_old
from tests.support.shell import Shell

pytestmark = pytest.mark.filterwarnings("error")
N = ("n",)


def fill(store, namespace=N, **texts):
    for key, text in texts.items():
        store.put(namespace, key, {"text": text})
    return store


def scores(store, query, prefix=N, **options):
    return {item.key: item.score for item in store.search(prefix, query=query, **options)}


def matching(store, query, prefix=N, **options):
    return [key for key, score in scores(store, query, prefix, **options).items() if score > 0]


def test_a_node_finds_the_memory_that_has_the_word(judged):
    store = fill(judged.store(serde=encrypted()), allergy="Allergic to peanuts", home="Fences in Leeds", pet="A cat")
    before = judged.objects()

    def recall(state, runtime):
        return {"log": [item.key for item in runtime.store.search(N, query="Any peanut dishes?")]}

    graph = StateGraph(Log).add_node(recall).add_edge(START, "recall").compile(store=store)
    assert graph.invoke({"log": []})["log"] == ["allergy", "pet", "home"]
    found = asyncio.run(judged.store(serde=encrypted()).asearch(N, query="peanuts"))
    assert [(item.key, item.score > 0) for item in found] == [("allergy", True), ("pet", False), ("home", False)]
    assert judged.objects() == before


def test_the_score_is_bm25_over_the_live_items_of_every_namespace(memory):
    store = memory.store()
    fill(store, ("n", "a"), short="tea", gone="tea tea", twice="coffee")
    fill(store, ("n", "a"), twice="tea tea and milk")
    fill(store, ("n", "b"), long="tea " + "word " * 200, none="water")
    fill(store, ("other",), elsewhere="tea")
    store.delete(("n", "a"), "gone")

    def bm25(count, length, having):
        average = (2 + 5 + 202 + 2) / 4
        rarity = math.log(1 + (4 - having + 0.5) / (having + 0.5))
        return rarity * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * length / average))

    expected = {"twice": bm25(2, 5, 3) + bm25(1, 5, 1), "short": bm25(1, 2, 3), "long": bm25(1, 202, 3), "none": 0}
    assert list(scores(store, "milk tea")) == list(expected)
    assert scores(store, "milk tea") == pytest.approx(expected)
    store.sweep_ttl()
    assert scores(memory.store(cache_bytes=0), "milk tea") == pytest.approx(expected)
    assert list(scores(store, "milk tea", limit=2, offset=1)) == ["short", "long"]
    assert list(scores(store, "milk tea", filter={"text": {"$in": ["water", "tea"]}})) == ["short", "none"]
    assert scores(store, "tea", limit=0) == {}


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Un CAFÉ crème", "cafe"),
        ("cafe", "Cafe\u0301"),
        ("Hauptstraße", "HAUPTSTRASSE"),
        ("Łódź", "lodz"),
        ("İstanbul", "istanbul"),
        ("Любит ЧАЙ", "чай"),
        ("Αθήνα", "αθηνα"),
        ("Tiếng Việt", "viet"),
        ("我对花生过敏", "花生"),
        ("她喜欢茶", "茶"),
        ("ピーナッツアレルギーがあります", "ﾋﾟｰﾅｯﾂ"),
        ("땅콩을 싫어해요", "땅콩"),
        ("ฉันแพ้ถั่ว", "ถั่ว"),
        ("मुझे चाय पसंद है", "चाय"),
        ("用iPhone拍照", "iphone"),
        ("nuts🥜🥜", "🥜"),
        ("Acme™ tools", "acme"),
        ("first\0second", "second"),
        ("order 4711", "4711"),
        ("it\u2019s «quoted»", "quoted"),
    ],
)
def test_words_match_in_any_script(memory, text, query):
    assert matching(fill(memory.store(), wanted=text, other="plain 東京 चार"), query) == ["wanted"]


def test_a_whole_chinese_word_beats_its_characters(memory):
    assert matching(fill(memory.store(), word="对花生过敏", apart="生日的花"), "花生") == ["word", "apart"]


def test_a_query_is_text_and_not_syntax(memory):
    store = fill(memory.store(), tea="green tea", logic="near and far", other="teapot")
    for query in ['"tea', "tea*", "-tea", "NOT tea", "x:tea", "^tea", "(tea", "tea'; --", "tea\0", "\ud800tea"]:
        assert matching(store, query) == ["tea"], query
    assert matching(store, "AND") == matching(store, "NEAR(a b)") == ["logic"]
    for query in ['"', "*", "-", " ", "🙂", "я" * 40_000, " ".join(map(str, range(3000)))]:
        assert list(scores(store, query).items()) == [("other", 0), ("logic", 0), ("tea", 0)]
    assert scores(store, "") == {"other": None, "logic": None, "tea": None}
    with pytest.raises(InvalidArgumentError, match="query must be a string"):
        store.search(N, query=["tea"])


@dataclass
class Trip:
    city: str


@pytest.mark.filterwarnings("ignore")
def test_every_field_counts_whatever_a_put_asks_to_embed(memory, monkeypatch, capsys):
    store, shell = memory.store(), Shell(memory, monkeypatch, capsys)
    store.put(N, "k", {"allergy": [{"to": "nuts"}], "on": date(2031, 1, 2), "trip": Trip("Oslo")}, index=False)
    with pytest.warns(UserWarning, match="in all the others"):
        store.put(N, "fields", {"title": "sea", "note": "cat"}, index=["title"])
    for query, key in {"allergy": "k", "nuts": "k", "2031": "k", "oslo": "k", "sea": "fields", "cat": "fields"}.items():
        assert matching(store, query) == [key]
        assert [it["key"] for it in shell.json("store", "search", "--query", query) if it["score"]] == [key]


def test_expired_items_are_left_out_and_hits_are_refreshed(memory):
    now = [time.time()]
    store = set_clock(memory.store(), lambda: now[0])
    store.put(N, "read", {"text": "tea"}, ttl=1)
    store.put(N, "unread", {"text": "tea and cake"}, ttl=1)
    now[0] += 40
    assert matching(store, "tea", limit=1) == ["read"]
    now[0] += 40
    assert list(scores(store, "tea")) == ["read"]


def test_items_of_format_1_are_ranked_too(memory):
    put_old(store := memory.store(), N, "old", {"text": "tea"})
    assert matching(fill(store, new="cake"), "tea") == ["old"]


def test_a_merge_in_the_middle_of_a_search_changes_nothing(memory, monkeypatch):
    writer = memory.store()
    writer.batch([PutOp(N, str(n), {"text": f"{prose(n, 20)} id{n}", "blob": n.to_bytes(2)}) for n in range(50)])
    fill(writer, last="cake")
    expected, add = scores(memory.store(), "id7 cake"), keywords.Keywords.add

    def add_then_merge(self, listing):
        yield from add(self, listing)
        for pack in listing.packs:
            pack.hold(b"")
        writer.sweep_ttl()

    monkeypatch.setattr(keywords.Keywords, "add", add_then_merge)
    assert scores(memory.store(cache_bytes=0), "id7 cake") == expected


def test_a_warm_search_is_one_request_whatever_the_query(memory):
    (writer := memory.store()).setup()
    writer.batch([PutOp(N, str(n), {"text": f"{prose(n, 60)} id{n}"}) for n in range(5000)])
    with counting(store := memory.store()) as tally:
        assert matching(store, "id7") == ["7"]
    assert len(tally.waves) <= 4
    with counting(store) as tally:
        assert [matching(store, f"id{n}") for n in range(0, 5000, 1000)] == [[str(n)] for n in range(0, 5000, 1000)]
    assert tally.kinds == {"List": 5}


def test_a_namespace_is_not_held_in_memory_whole(memory, monkeypatch):
    monkeypatch.setattr(keywords, "_SLICE_BLOCKS", 4)
    memory.store().batch([PutOp(N, str(n), {"text": f"id{n}" + " " * 200_000}) for n in range(100)])
    store = memory.store(cache_bytes=0)
    tracemalloc.start()
    try:
        assert matching(store, "id7", limit=1) == ["7"]
        assert tracemalloc.get_traced_memory()[1] < 100 * 200_000 / 4
    finally:
        tracemalloc.stop()
