"""What the viewer's pages cost on large data, in a bucket in memory: python -m benchmarks.viewer"""

import base64
import operator
import random
import time
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from starlette.testclient import TestClient

from langgraph_tigris import TigrisSaver
from langgraph_tigris._ui import source
from langgraph_tigris._ui.app import application


class Chat(TypedDict):
    # `add_messages` would take minutes over 2,000 turns.
    messages: Annotated[list, operator.add]


def _talk(saver, turns, reply):
    """The messages are dicts with the fields of LangChain's own, which are quicker to store."""
    builder = StateGraph(Chat).add_node("reply", lambda state: {"messages": [dict(reply(len(state["messages"])))]})
    graph = builder.add_edge(START, "reply").compile(saver)
    for turn in range(turns):
        asked = dict(HumanMessage(f"Question {turn}", id=f"asked-{turn}"))
        graph.invoke({"messages": [asked]}, {"configurable": {"thread_id": "t"}})


def _long_thread(saver):
    _talk(saver, 2000, lambda number: AIMessage(f"Answer {number}. " * 20, id=str(number)))
    return ["thread?id=t", f"step?id=t&at={saver.get_thread('t').config['configurable']['checkpoint_id']}"]


def _huge_result(saver):
    text = base64.b64encode(random.Random(0).randbytes(7_500_000)).decode()
    _talk(saver, 1, lambda number: ToolMessage(text, tool_call_id="1", id=str(number)))
    return ["thread?id=t"]


def _many_threads(saver):
    for number in range(10_000):
        values = {"messages": [HumanMessage(f"Order {number}")]}
        checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": {"messages": 1}}
        saver.put({"configurable": {"thread_id": str(number), "checkpoint_ns": ""}}, checkpoint, {}, {})
    return ["", "?q=absent", "?status=interrupted"]


def _measure(url, link):
    """On a new viewer, which has nothing cached."""
    with source.opened(url) as shown, TestClient(application(shown)) as client:
        client.get("/odd")
        with shown.bundle.checkpointer.meter() as used:
            began, cpu = time.perf_counter(), time.process_time()
            response = client.get(f"/{link}").raise_for_status()
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    return f"{dict(used.requests_by_kind)}, {seconds:.2f} s ({cpu:.2f} s of CPU), {len(response.content):,} bytes"


if __name__ == "__main__":
    for fill in (_huge_result, _many_threads, _long_thread):
        with TigrisSaver(url := f"memory://{fill.__name__.strip('_').replace('_', '-')}") as saver:
            links = fill(saver)
        for link in links:
            print(f"{url:24}/{link[:24]:26}", _measure(url, link), flush=True)
