"""The manual's cost table has the requests that real graphs and searches make."""

import re

from langchain.agents import create_agent
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from tests.manual.test_docs import PRODUCTION
from tests.support.backends import set_clock, still_clock
from tests.support.graphs import on
from tests.support.models import model_that_calls

ROW = re.compile(r"^\| (.*?) \| (\d+) \| (\d+) \| (\d+) \| \$([\d.]+) \|$", re.M)


def look_up(order: str) -> str:
    """Find an order."""
    return "It has been sent."


def test_the_cost_table(minio, no_hedging):
    def clock():
        return now() - seconds_behind

    def count(work, *args, **options):
        with saver.meter() as used:
            result = work(*args, **options)
        kinds = used.requests_by_kind
        # Deletes are free. A GET would be paid for, and the table has no column for it.
        assert set(kinds) <= {"LIST", "PUT", "HEAD", "DELETE"}
        counted.append((str(kinds["LIST"]), str(kinds["PUT"]), str(kinds["HEAD"]), f"{used.dollars * 1e6:.2f}"))
        return result

    def turn(durability):
        agent.invoke({"messages": "Where is it?"}, on(durability, user_id="bob"), durability=durability)

    now = still_clock()
    saver, counted, seconds_behind = set_clock(minio.saver(), clock), [], 90
    saver._ctx.sequencer._clock = clock
    agent = create_agent(model_that_calls(*[("look_up", {"order": "7"})] * 9), [look_up], checkpointer=saver)
    for durability in ("exit", "exit", "async"):
        turn(durability)
    count(turn, "async")
    seconds_behind = 0
    count(turn, "async")
    count(turn, "exit")

    ask = StateGraph(MessagesState).add_node("ask", lambda state: interrupt("Refund?")).add_edge(START, "ask")
    chat = StateGraph(MessagesState).add_node("reply", lambda state: {}).add_edge(START, "reply").compile(saver)
    for number in range(21):
        chat.invoke({"messages": "Hello"}, on(f"chat-{number}", user_id="ann"), durability="exit")
        saver.update_thread(f"chat-{number}", {"title": "Hello"})
    saver.search_threads({"user_id": "ann"})
    assert len(count(saver.search_threads, {"user_id": "ann"})) == 20
    assert count(saver.search_threads, status="interrupted") == []
    for number in range(3):
        ask.compile(saver).invoke({"messages": "Refund me"}, on(f"ask-{number}", user_id="cy"))
    saver.search_threads(status="interrupted")
    assert len(count(saver.search_threads, status="interrupted")) == 3

    assert counted == [tuple(figures) for _, *figures in ROW.findall(PRODUCTION.read_text())]
