"""Finding threads among 10,000, and what keeping them findable adds to a turn."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import MessagesState
from langgraph.types import Command, Interrupt, interrupt

from benchmarks.harness import CHAT, OURS, backend, cold, metered, open_saver, single, user

THREADS, THREADS_A_USER = 10_000, 100
ASKS = single(MessagesState, lambda state: {"messages": [("ai", interrupt("Go on?"))]})
PAGES = {
    "all threads": {},
    "one user's": {"metadata": {"user_id": "user-1"}},
    "one user's, with a title": {"metadata": {"user_id": "user-1"}, "values": ["title"]},
    "waiting for approval": {"status": "interrupted"},
    "one user's, waiting for approval": {"metadata": {"user_id": "user-0"}, "status": "interrupted"},
}


def _config(thread_id, user_id="ann"):
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": "", "user_id": user_id}}


def _fill(saver, number):
    checkpoint = empty_checkpoint() | {"channel_values": {"title": f"Order {number}"}, "channel_versions": {"title": 1}}
    config = saver.put(_config(str(number), f"user-{number % (THREADS // THREADS_A_USER)}"), checkpoint, {}, {})
    if number % 4 == 0:
        saver.put_writes(config, [("__interrupt__", [Interrupt("Go on?")])], "task")


def _turn(wire, graph, given, thread_id):
    """With the requests that it leaves to the background."""
    figures = metered(wire, lambda: (graph.invoke(given, _config(thread_id)), time.sleep(0.3)))
    return {figure: figures[figure] for figure in ("requests", "$ per million")}


def thread_index():
    card = {}
    with backend(OURS) as (wire, _), open_saver(OURS, wire.port) as saver:
        chat, asks = CHAT.compile(saver), ASKS.compile(saver)
        card["its first turn, with a user_id"] = _turn(wire, chat, user(0), "chat")
        card["a turn that pauses for approval"] = _turn(wire, asks, user(1), "chat")
        card["the turn that resumes it"] = _turn(wire, asks, Command(resume="Yes."), "chat")
        paused = time.monotonic()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: _fill(saver, number), range(THREADS)))
        for name, filters in PAGES.items():
            card[name] = cold(OURS, wire, CHAT, partial(_page, filters))
        time.sleep(max(0, paused + 61 - time.monotonic()))
        card["its first turn in a minute, with a user_id"] = _turn(wire, chat, user(2), "chat")
    return {OURS: card}


def _page(filters, graph):
    assert len(graph.checkpointer.search_threads(**filters)) == 20
