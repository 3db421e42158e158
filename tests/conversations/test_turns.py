import asyncio
import operator
from datetime import datetime
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_tigris import migrate
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.conversations.desk import STATES, desk, look, texts, user
from tests.support.backends import counting
from tests.support.graphs import encrypted, line, on, script, talk

STORY = [
    ("input", ["hi", "Looking.", "hi of 2"], [], None),
    ("input", ["refund", "Looking."], ["Refund?"], None),
    ("resume", ["yes"], [], None),
    ("update", ["a note"], [], None),
    ("input", ["boom", "Looking."], [], "ValueError('bad')"),
]


def tell(graph, durability="async"):
    for given in (user("hi"), user("refund"), Command(resume="yes")):
        graph.invoke(given, on("t", user_id="ann"), durability=durability)
    graph.update_state(on("t"), {"messages": [AIMessage("a note")]})
    with pytest.raises(ValueError, match="bad"):
        graph.invoke(user("boom"), on("t", user_id="ann"), durability=durability)


def outline(turns):
    return [(turn.kind, texts(turn), [each.value for each in turn.interrupts], turn.error) for turn in turns]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("state", STATES)
def test_each_run_is_a_turn(memory, state, durability):
    tell(desk(STATES[state]).compile(memory.saver()), durability)
    turns = list(memory.saver().turns("t"))
    assert outline(turns) == STORY
    assert [turn.before for turn in turns] == [None, *(turn.after for turn in turns[:-1])]
    times = [time for turn in turns for time in (turn.started_at, turn.ended_at)]
    assert times[::2] == sorted(times[::2])
    assert all(turn.current and turn.started_at <= turn.ended_at for turn in turns)
    if durability != "exit":
        assert [turn.nodes for turn in turns] == [*[["look", "answer"]] * 2, ["answer"], [], ["look", "answer"]]
        assert [turn.input for turn in turns][2:4] == ["yes", None]
        assert turns[0].metadata == {"user_id": "ann"}


def test_the_writes_of_an_exit_may_land_in_any_order(memory, monkeypatch):
    def put_after_the_writes(*arguments):
        while held:
            put_writes(*held.pop())
        return put(*arguments)

    saver, held = memory.saver(), []
    graph = desk(STATES["delta"]).compile(saver)
    graph.invoke(user("one"), on("t"))
    put, put_writes = saver.put, saver.put_writes
    monkeypatch.setattr(saver, "put", put_after_the_writes)
    monkeypatch.setattr(
        saver,
        "put_writes",
        lambda config, writes, task_id, task_path: held.append((config, writes, task_id, task_path)),
    )
    graph.invoke(user("two"), on("t"), durability="exit")
    assert texts(list(saver.turns("t"))[-1]) == ["two", "Looking.", "two of 5"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("state", STATES)
def test_a_deleted_run_is_in_no_turn(memory, state, durability):
    graph = desk(STATES[state]).compile(saver := memory.saver())
    graph.invoke(user("one"), on("t"), durability="exit")
    graph.invoke(user("secret"), on("t") | {"metadata": {"run_id": "r"}}, durability="exit")
    saver.delete_for_runs(["r"])
    assert [texts(turn) for turn in saver.turns("t")] == [first := ["one", "Looking.", "one of 2"]]
    graph.invoke(user("two"), on("t"), durability=durability)
    assert [texts(turn) for turn in saver.turns("t")] == [first, ["two", "Looking.", "two of 5"]]


def test_encrypted_async_and_in_a_fork(judged):
    tell(desk().compile(judged.saver(serde=encrypted())))

    async def main():
        async with judged.open(AsyncTigrisSaver, serde=encrypted()) as saver:
            fork = await saver.fork("exp")
            return [turn async for turn in fork.turns("t")], [turn async for turn in fork.turns("absent")]

    turns, none = asyncio.run(main())
    assert (outline(turns), none) == (STORY, [])
    assert isinstance(turns[0].messages[0], HumanMessage)


def test_a_migrated_thread_keeps_its_turns_and_their_times(memory):
    tell(desk().compile(old := InMemorySaver()))
    last = old.get_tuple(on("t")).checkpoint["ts"]
    migrate(old, memory.saver())
    turns = list(memory.saver().turns("t"))
    assert [text for turn in turns for text in texts(turn)] == [text for _, said, _, _ in STORY for text in said]
    assert turns[-1].ended_at.isoformat() == last


def test_a_node_whose_writes_came_before_their_checkpoint_ends_with_its_step(memory):
    desk().compile(old := InMemorySaver()).invoke(user("hi"), on("t"))
    migrate(old, saver := memory.saver())
    (turn,) = saver.turns("t")
    times = sorted(datetime.fromisoformat(each.checkpoint["ts"]) for each in old.list(on("t")))
    assert [(step.started_at, step.ended_at) for step in turn.steps] == list(pairwise(times))


@pytest.mark.parametrize("state", STATES)
def test_an_edit_leaves_a_branch_behind(memory, state):
    graph = desk(STATES[state]).compile(saver := memory.saver())
    graph.invoke(user("one"), on("t"))
    after_one = graph.get_state(on("t")).config
    graph.invoke({"messages": [HumanMessage("two", id="same")]}, on("t"))
    graph.invoke({"messages": [HumanMessage("two", id="same")]}, after_one)
    turns = list(saver.turns("t"))
    assert [(texts(turn)[0], turn.current) for turn in turns] == [("one", True), ("two", False), ("two", True)]
    assert turns[2].before == turns[0].after


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_static_pause_ends_a_turn(memory, durability):
    graph = desk().compile(saver := memory.saver(), interrupt_before=["answer"])
    for given in (user("hi"), None):
        graph.invoke(given, on("t"), durability=durability)
    assert outline(saver.turns("t")) == [("input", ["hi", "Looking."], [], None), ("resume", ["hi of 2"], [], None)]


@pytest.mark.parametrize("pause", [{}, {"interrupt_before": ["answer"]}])
def test_an_update_in_the_place_of_a_waiting_node(memory, pause):
    graph = desk().compile(saver := memory.saver(), **pause)
    graph.invoke(user("refund"), on("t"))
    graph.update_state(on("t"), {"messages": [AIMessage("No.")]}, as_node="answer")
    assert [(turn.kind, texts(turn)) for turn in saver.turns("t")] == [
        ("input", ["refund", "Looking."]),
        ("update", ["No."]),
    ]


def test_two_questions_of_one_node_and_an_answer_by_id(memory):
    ask = ("ask", lambda state: {"messages": [("ai", interrupt("first?") + interrupt("second?"))]})
    graph = line(MessagesState, ask).compile(saver := memory.saver())
    (first,) = graph.invoke(user("hi"), on("t"))["__interrupt__"]
    graph.invoke(Command(resume={first.id: "a"}), on("t"))
    graph.invoke(Command(resume="b"), on("t"))
    assert [(turn.input, texts(turn)) for turn in saver.turns("t")][1:] == [("a", []), ("b", ["ab"])]


def test_a_subgraph_that_gives_back_the_whole_chat_adds_only_its_own(memory):
    trim = ("trim", lambda state: {"messages": [RemoveMessage(state["messages"][0].id)]})
    graph = line(MessagesState, ("inner", line(MessagesState, ("look", look)).compile()), trim).compile(memory.saver())
    for text in ("one", "two", "two"):
        graph.invoke(user(text), on("t"))
    assert [texts(turn) for turn in memory.saver().turns("t")] == [[t, "Looking."] for t in ("one", "two", "two")]


def test_sends_have_their_nodes_names(memory):
    class State(TypedDict):
        done: Annotated[list, operator.add]

    builder = StateGraph(State).add_node("work", lambda number: {"done": [number]})
    builder.add_conditional_edges(START, lambda _: [Send("work", number) for number in range(3)])
    builder.compile(saver := memory.saver()).invoke({"done": []}, on("t"))
    (turn,) = saver.turns("t")
    assert turn.nodes == ["work"] * 3
    assert sorted(step.updates for step in turn.steps if step.node) == [[("done", [number])] for number in range(3)]


def test_the_functional_api_with_an_error_that_it_catches(memory):
    @task
    def fail():
        raise ValueError("caught")

    @entrypoint(checkpointer=(saver := memory.saver()))
    def flow(number):
        try:
            fail().result()
        except ValueError:
            return number + interrupt("more?")

    flow.invoke(1, on("t"))
    flow.invoke(Command(resume=2), on("t"))
    first, second = saver.turns("t")
    assert (first.input, first.error, first.interrupts[0].value) == (1, None, "more?")
    assert (second.input, second.steps[-1].updates) == (2, [("__end__", 3)])


@pytest.mark.parametrize("state", STATES)
def test_a_pruned_thread_still_has_all_its_messages(memory, state):
    graph = desk(STATES[state]).compile(saver := memory.saver())
    for text in "abcd":
        graph.invoke(user(text), on("t"))
    saver.prune(["t"], grace_seconds=0)
    wanted = [message.content for message in graph.get_state(on("t")).values["messages"]]
    assert [text for turn in memory.saver().turns("t") for text in texts(turn)] == wanted


def test_it_reads_each_object_once_and_builds_no_state(memory, monkeypatch):
    talk(memory.saver(), on("t"), 30)
    decoded, decode = set(), ObjectReader.decode
    monkeypatch.setattr(ObjectReader, "decode", lambda *given: decoded.add(given[2]) or decode(*given))
    with counting(saver := memory.saver(cache_bytes=0)) as tally:
        assert [text for turn in saver.turns("t") for text in texts(turn)] == script(30)
    assert (tally.kinds["Get"], decoded) == (5 * 30, {"__start__"})
    assert len(tally.waves) <= 4
