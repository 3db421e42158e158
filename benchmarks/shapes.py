"""Other shapes of state, 40 turns of each."""

import json
import operator
import random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.harness import CHAT, OURS, S3_PEERS, backend, cold, median, metered, on, open_saver, prose, single, user

TURNS = 40


def call(state):
    return {"messages": [AIMessage("", tool_calls=[{"name": "search", "args": {}, "id": str(len(state["messages"]))}])]}


def tool(state):
    seed = len(state["messages"])
    rows = [{"id": row, "text": prose(f"{seed} {row}", 80)} for row in range(100)]
    return {"messages": [ToolMessage(json.dumps(rows), tool_call_id=str(seed - 1))]}


def window(state):
    dropped = [RemoveMessage(message.id) for message in state["messages"][:-9]]
    return {"messages": [*dropped, ("ai", prose(state["messages"][-1].content, 250))]}


class Notes(TypedDict):
    turn: int
    notes: Annotated[dict, operator.or_]


class Image(TypedDict):
    turn: int
    image: bytes


def _nested(builder, depth):
    return _nested(single(MessagesState, builder.compile()), depth - 1) if depth else builder


def _numbered(turn):
    return {"turn": turn}


AGENT = StateGraph(MessagesState).add_sequence([call, tool, ("answer", CHAT.nodes["node"].runnable)])
NOTES = single(
    Notes, lambda state: {"notes": {f"{state['turn']}-{n}": prose(f"{state['turn']}-{n}", 30) for n in range(20)}}
)
IMAGE = single(Image, lambda state: {"image": random.Random(state["turn"]).randbytes(500_000)})
SHAPES = {
    "55 kB tool results": (AGENT.add_edge(START, "call"), user, None),
    "sliding window": (single(MessagesState, window), user, None),
    "growing dict": (NOTES, _numbered, None),
    "incompressible bytes": (IMAGE, _numbered, None),
    "subgraphs three deep": (_nested(CHAT, 3), user, None),
    "encrypted chat": (CHAT, user, EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)),
}


def _measure(name, builder, given, serde):
    with backend(name) as (wire, stored), open_saver(name, wire.port, serde) as saver:
        graph = builder.compile(saver)
        try:
            graph.invoke(given(0), on("t"))
        except ValueError as error:
            if name == OURS:
                raise
            print(f"{name} refuses this shape: {error}")
            return {}
        for turn in range(1, TURNS - 5):
            graph.invoke(given(turn), on("t"))
        figures = median(metered(wire, graph.invoke, given(turn), on("t")) for turn in range(TURNS - 5, TURNS))
        resume = cold(name, wire, builder, lambda graph: graph.get_state(on("t")), serde)
        return figures | {"kB stored": stored() / 1000, "cold resume ms": resume["ms"]}


def shapes():
    return {name: {shape: _measure(name, *work) for shape, work in SHAPES.items()} for name in (OURS, *S3_PEERS)}
