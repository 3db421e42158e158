"""The status of threads of generated graphs, against what LangGraph says of them."""

import random
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import islice

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_tigris._format.opaque import OpaqueSerializer
from tests.support.graphs import Log, on
from tests.support.simulation import LONG
from tests.threads.test_status import ready, status

T = on("t")


class Failure(Exception):
    pass


def action(generator):
    """One that fails does so once."""
    kind, calls = generator.choice(["works"] * 5 + ["asks", "fails"]), []

    def act(state=None):
        calls.append(None)
        if kind == "asks":
            interrupt("ok?")
        if kind == "fails" and len(calls) == 1:
            raise Failure

    return act


def route(name, targets):
    return RunnableLambda(lambda state: targets, name=f"to_{name}")


def state_graph(generator, saver, depth=0):
    builder, names = StateGraph(Log), [f"n{number}" for number in range(generator.randint(2, 5 - 2 * depth))]
    for at, name in enumerate(names):
        node = state_graph(generator, None, 1) if not depth and generator.random() < 0.15 else action(generator)
        builder.add_node(name, node, defer=at > 0 and generator.random() < 0.15)
        source, edge = generator.choice([START, *names[:at] * 2]), generator.choice(["edge", "branch", "send", "join"])
        if edge == "join" and at >= 2:
            builder.add_edge(generator.sample(names[:at], 2), name)
        elif edge == "send":
            builder.add_conditional_edges(source, route(name, [Send(name, {"log": []})] * 2))
        elif edge == "branch":
            taken = [name] if not at or generator.random() < 0.7 else []
            builder.add_conditional_edges(source, route(name, taken))
        else:
            builder.add_edge(source, name)
    before, after = ([name for name in names if generator.random() < 0.15] for _ in range(2))
    return builder.compile(saver, interrupt_before=before, interrupt_after=after)


def functional(generator, saver):
    steps = [(action(generator), generator.choice(["task", "caught", "inline"])) for _ in range(4)]

    @entrypoint(checkpointer=saver)
    def flow(_):
        for act, how in steps:
            with suppress(*[Failure] if how == "caught" else []):
                act() if how == "inline" else task(act)().result()
        return "done"

    return flow


def drive(graph, given, generator):
    """Gives how the run ended."""
    durability, chunks = generator.choice(["sync", "async", "exit"]), generator.choice([None, None, None, 1, 2])
    try:
        with closing(graph.stream(given, T, durability=durability, stream_mode="updates")) as stream:
            return "closed" if len(list(islice(stream, chunks))) == chunks else "returned"
    except Failure:
        return "failed"


def has_a_hidden_question(saved, state):
    """If a stream is closed as a `@task` asks, its caller stores nothing, and `get_state` shows only the caller."""
    answered = {task_id for task_id, channel, _ in saved.pending_writes if channel in ("__return__", "__error__")}
    asking = {task_id for task_id, channel, _ in saved.pending_writes if channel == "__interrupt__"}
    return bool(asking - answered - {each.id for each in state.tasks})


def allowed(state, ending, earlier):
    """LangGraph does not know why a run with work left has stopped, so the test says how it ended it.

    `earlier` has the statuses that the thread has had at this checkpoint.
    """
    if not state.tasks:
        return {"idle"}
    due = [each for each in state.tasks if each.result is None]
    if ending == "returned" or any(each.interrupts and not each.error for each in due):
        return {"interrupted"}
    if any(each.error and "Cancelled" not in str(each.error) for each in due):
        # A task keeps its error when a later run takes it on to a question or a pause.
        is_stale = state.interrupts or (ending == "closed" and "interrupted" in earlier)
        return {"error", "interrupted"} if is_stale else {"error"}
    assert ending == "closed"
    # After an error, a run with durability="exit" counts as cut off, since it saves the same checkpoint again.
    return earlier | {"unfinished"} if "error" in earlier else earlier or {"unfinished"}


@pytest.mark.parametrize("start", range(0, 400 if LONG else 50, 50))
def test_each_status_agrees_with_get_state(make_backend, start):
    seen = Counter()
    for seed in range(start, start + 50):
        generator, memory = random.Random(seed), make_backend("memory")
        saver, command = ready(memory), memory.saver(serde=OpaqueSerializer())
        graph = (functional if seed % 4 == 0 else state_graph)(generator, saver)
        given, history = {"log": []}, defaultdict(set)
        for _ in range(6):
            ending = drive(graph, given, generator)
            state, now = graph.get_state(T), status(saver)
            earlier = history[state.config["configurable"]["checkpoint_id"]]
            is_hidden = ending == "closed" and has_a_hidden_question(saver.get_tuple(T), state)
            assert now in ({"interrupted"} if is_hidden else allowed(state, ending, earlier)), (
                seed,
                ending,
                now,
                earlier,
            )
            earlier.add(now)
            (row,), (opaque,) = saver.search_threads(), command.search_threads()
            assert (opaque.status, len(opaque.interrupts)) == (now, len(row.interrupts)), seed
            if ending == "returned":
                assert sorted(each.id for each in row.interrupts) == sorted({each.id for each in state.interrupts}), (
                    seed
                )
            seen[now, bool(row.interrupts)] += 1
            answers = {each.id: "yes" for each in row.interrupts}
            given = Command(resume=answers) if answers else None if state.tasks else {"log": []}
    assert len(seen) == 5, seen
