"""What a value or a filter may hold, and which models may embed it."""

import asyncio
import json
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import ip_address
from pathlib import Path
from uuid import UUID

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, SecretStr

from langgraph_tigris import InvalidArgumentError
from langgraph_tigris._format.limits import FILTER_DEPTH, ITEM_DEPTH
from langgraph_tigris._store import vectors
from langgraph_tigris.aio import AsyncTigrisStore
from tests.support.graphs import Log
from tests.support.models import Words

N = ("n",)


class Colour(Enum):
    RED = "red"


@dataclass
class Box:
    content: object


class Person(BaseModel):
    born: date


VALUES = [
    (datetime(2031, 1, 2, tzinfo=UTC), "2031-01-02T00:00:00+00:00"),
    (date(2031, 1, 2), "2031-01-02"),
    (time(9, 30), "09:30:00"),
    (timedelta(hours=1), "1:00:00"),
    (UUID(int=1), str(UUID(int=1))),
    (Decimal("1.50"), "1.50"),
    (Path("notes"), "notes"),
    (ip_address("127.0.0.1"), "127.0.0.1"),
    (b"\xff\x00", None),
    ({"b", "a"}, ["a", "b"]),
    (deque([1]), [1]),
    (Colour.RED, "red"),
    (Box("tea"), {"content": "tea"}),
    (Person(born=date(2001, 1, 2)), {"born": "2001-01-02"}),
    (SecretStr("hunter2"), "**********"),
    ({1: "a", "b": "c"}, {"1": "a", "b": "c"}),
]


@pytest.mark.parametrize(("value", "embedded"), VALUES, ids=[type(value).__name__ for value, _ in VALUES])
def test_the_default_index_takes_what_the_serializer_does(memory, value, embedded):
    store = memory.store((model := Words()).index)
    store.put(N, "k", {"it": value})
    assert store.get(N, "k").value == store.search(N, query="it")[0].value == {"it": value}
    assert list(map(json.loads, model.embedded)) == [{"it": embedded}]


def test_a_field_path_reaches_into_those_types(memory):
    store = memory.store((model := Words()).index | {"fields": ["at", "said[*].content"]})
    store.put(N, "k", {"at": date(2031, 1, 2), "said": (HumanMessage("hello"),)})
    assert model.embedded == ["2031-01-02", "hello"]


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


def too_deep():
    cycle, in_a_list, box = {}, {"$or": []}, Box(None)
    cycle.update(a=cycle, b=cycle)
    in_a_list["$or"] += [in_a_list, in_a_list]
    box.content = box
    return [cycle, in_a_list, {"a": {"$eq": cycle}}, {"a": box}, nested(500), nested(50_000)]


def test_a_cyclic_or_deep_filter_is_refused(memory):
    store, saver = memory.store(), memory.saver()
    for wanted in [*too_deep(), nested(FILTER_DEPTH + 1)]:
        with pytest.raises(InvalidArgumentError, match="limit of 100 levels"):
            store.search(N, filter=wanted)
        with pytest.raises(InvalidArgumentError, match="limit of 100 levels"):
            list(saver.list(None, filter=wanted))
    store.put(N, "k", nested(FILTER_DEPTH))
    assert len(store.search(N, filter=nested(FILTER_DEPTH))) == 1


@pytest.mark.parametrize("index", [None, Words().index])
def test_a_cyclic_or_deep_value_is_refused(memory, index):
    store = memory.store(index)
    for value in [*too_deep(), nested(ITEM_DEPTH + 1)]:
        with pytest.raises(InvalidArgumentError, match="limit of 250 levels"):
            store.put(N, "k", value)
    assert memory.keys() == []
    store.put(N, "k", nested(ITEM_DEPTH))
    assert store.search(N, query="a")[0].value == nested(ITEM_DEPTH)


def remember(state, runtime):
    runtime.store.put(N, "tea", {"text": "green tea"})
    runtime.store.put(N, "home", {"text": "Leeds"})
    return {"log": [runtime.store.search(N, query="tea")[0].key]}


def test_a_sync_node_uses_an_async_model_on_the_applications_loop(judged):
    loops = set()

    async def embed(texts):
        loops.add(asyncio.get_running_loop())
        return Words().embed_documents(texts)

    store = judged.open(AsyncTigrisStore, index={"dims": 64, "embed": embed})
    graph = StateGraph(Log).add_node(remember).add_edge(START, "remember").compile(store=store)

    async def main():
        async with store:
            assert (await graph.ainvoke({"log": []}))["log"] == ["tea"]
            assert loops == {asyncio.get_running_loop()}
            assert store.search(N, query="leeds")[0].key == "home"

    asyncio.run(main())
    assert graph.invoke({"log": []})["log"] == ["tea"]


def test_a_sync_graph_that_holds_up_the_loop_uses_an_async_model(memory, monkeypatch):
    monkeypatch.setattr(vectors, "_LOOP_SECONDS", 0.01)

    async def embed(texts):
        return Words().embed_documents(texts)

    async def notebook_cell():
        builder = StateGraph(Log).add_node("a", remember).add_node("b", remember)
        builder.add_edge(START, "a").add_edge(START, "b")
        return builder.compile(store=memory.store({"dims": 64, "embed": embed})).invoke({"log": []})

    assert asyncio.run(notebook_cell())["log"] == ["tea", "tea"]


def test_a_model_class_that_has_only_async_methods(memory):
    class AsyncWords(Words):
        def embed_documents(self, texts):
            raise NotImplementedError

        async def aembed_documents(self, texts):
            return Words().embed_documents(texts)

    store = memory.store(AsyncWords().index)
    graph = StateGraph(Log).add_node(remember).add_edge(START, "remember").compile(store=store)
    assert asyncio.run(graph.ainvoke({"log": []}))["log"] == ["tea"]
