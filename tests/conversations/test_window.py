"""Windows of any size, put end to end, say what the whole read of the turns says."""

from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.types import Command

from langgraph_tigris import migrate
from langgraph_tigris._conversations import stored_replays, window
from langgraph_tigris._format.messages import said
from tests.conversations.desk import STATES, desk, look, texts, user
from tests.support.backends import checked, counting
from tests.support.graphs import line, nested, on, talk


def windows(saver, size, checkpoint_ns=""):
    found = [saver._run(window.newest(saver._ctx, "t", checkpoint_ns, None, size))]
    while found[0].older:
        found.insert(0, saver._run(window.newest(saver._ctx, "t", checkpoint_ns, found[0].older, size)))
    return found


def steps(turns):
    return [
        (step.config, step.node, [said(each).text for each in step.messages], step.interrupts, step.error, turn.current)
        for turn in turns
        for step in turn.steps
    ]


def assert_any_size_agrees(saver):
    whole = list(saver.turns("t"))
    for size in (1, 2, 3, 5, 8):
        assert steps(turn for each in windows(saver, size) for turn in each.turns) == steps(whole), size
    assert windows(saver, 100)[0].turns == whole


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("state", STATES)
def test_questions_errors_updates_and_branches(memory, state, durability):
    graph = desk(STATES[state]).compile(saver := memory.saver())

    def run(*inputs, config=None):
        for given in inputs:
            with suppress(ValueError):
                graph.invoke(given, config or on("t"), durability=durability)
        return graph.get_state(on("t")).config

    early = run(user("hi"))
    run(user("refund"), Command(resume="yes"))
    graph.update_state(on("t"), {"messages": [AIMessage("a note")]})
    run(user("boom"), {"messages": [HumanMessage("two", id="same")]})
    run({"messages": [HumanMessage("two", id="same")]}, config=early)
    for note in ("an edit", "another edit"):
        graph.update_state(early, {"messages": [AIMessage(note)]})
        run(user("more"))
    assert_any_size_agrees(saver)


def test_a_subgraph_gives_back_messages_from_before_the_window(memory):
    graph = line(MessagesState, ("inner", line(MessagesState, ("look", look)).compile())).compile(memory.saver())
    for text in ("one", "two", "two", "three"):
        graph.invoke(user(text), on("t"))
    assert_any_size_agrees(memory.saver())


@pytest.mark.parametrize("state", STATES)
def test_a_migrated_and_then_pruned_thread(memory, state):
    graph = desk(STATES[state]).compile(old := InMemorySaver())
    for given in (user("hi"), user("refund"), Command(resume="yes"), user("more")):
        graph.invoke(given, on("t"))
    graph.update_state(on("t"), {"messages": [AIMessage("a note")]})
    migrate(old, saver := memory.saver())
    assert_any_size_agrees(saver)
    saver.prune(["t"], keep_last=3, grace_seconds=0)
    assert_any_size_agrees(saver)


def test_a_window_begins_with_a_turn_and_costs_the_same_in_a_longer_thread(memory):
    costs = []
    for start in (0, 10):
        talk(memory.saver(), on("t"), 10, start)
        with counting(saver := checked(memory.saver())) as tally:
            found = saver._run(window.newest(saver._ctx, "t", size=10))
        assert (len(found.turns), found.begins_midway) == (3, False)
        costs.append(tally.kinds)
    # The state before the window takes a few pieces more or less.
    assert [(cost["List"], cost["Get"] < 40) for cost in costs] == [(1, True)] * 2


@pytest.mark.parametrize("lasting", [False, True])
def test_steps_lead_to_their_subgraphs(memory, lasting):
    nested(saver := memory.saver(), lasting=lasting).invoke({"text": "hi"}, on("t"))
    path, checkpoint_ns = [], ""
    while checkpoint_ns is not None:
        (found,) = windows(saver, 10, checkpoint_ns)
        called = saver._run(window.subgraphs(saver._ctx, "t", checkpoint_ns, found))
        path.append(found.turns[0].nodes)
        (checkpoint_ns,) = [each for names in called.values() for each in names] or [None]
    assert path == [["level1"], ["level0"], ["draft", "ask"]]


@pytest.mark.parametrize("state", STATES)
def test_a_replay_reads_back_as_it_was_given(memory, state):
    # More steps than the first window has.
    idle = [(f"idle{number}", lambda state: None) for number in range(9)]
    graph = desk(STATES[state]).add_sequence(idle).add_edge("answer", "idle0").compile(saver := memory.saver())
    for given in (user("same"), user("refund"), Command(resume="yes"), user("other"), user("boom")):
        with suppress(ValueError):
            graph.invoke(given, on("t"))

    def answer(state):
        return {"messages": [("ai", {"same": "same of 2", "boom": "Mended."}[state["messages"][-2].content])]}

    fork = saver.fork("exp")
    given = [row for row in fork.replay(desk(STATES[state], answer)) if not row.skipped]
    (thread_ids,) = fork._run(stored_replays.replays(fork._ctx)).values()
    read = fork._run(stored_replays.rows_of(fork._ctx, thread_ids))

    def outline(rows):
        return [(r.thread_id, texts(r.turn), r.input, r.recorded, r.answer, r.error, r.changed, r.config) for r in rows]

    assert outline(read) == outline(given)
    assert [row.changed for row in read] == [False, True, True, True]
