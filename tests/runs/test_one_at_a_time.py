"""With no code from the user, no acknowledged run is lost from its thread, and an approval runs its tool once."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import Context

import pytest
from langchain_core.runnables import RunnableParallel
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_tigris import ConflictError, InvalidArgumentError, ThreadBusyError, open_graph
from langgraph_tigris._locks import locks
from langgraph_tigris._runs import chains
from tests.support.graphs import Log, Review, delta_state, line, on

T = on("t")
durabilities = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


@pytest.fixture
def waiters(monkeypatch):
    """Gives a function that returns once so many callers are waiting for a thread."""
    waiting, changed, pause = set(), threading.Condition(), locks.Patience.pause

    def note(patience):
        with changed:
            waiting.add(patience)
            changed.notify_all()
        return pause(patience)

    def wait_for(count):
        with changed:
            assert changed.wait_for(lambda: len(waiting) >= count, 30)

    monkeypatch.setattr(locks.Patience, "pause", note)
    return wait_for


def at_once(*calls):
    """Gives each call's result or error."""
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(call) for call in calls]
    return [future.exception() or future.result() for future in futures]


def echo(saver, during=lambda: None, state=Log, depth=0):
    builder = line(state, ("echo", lambda state: during() or {"log": [f"got {state['log'][-1]}"]}))
    if depth:
        inner = builder.compile()
        builder = line(state, ("outer", lambda state: {"log": inner.invoke(state)["log"][-1:]}))
    return builder.compile(saver)


def log_of(saver, state=Log):
    return echo(saver, state=state).get_state(T).values["log"]


def assert_all_kept(log, count):
    assert sorted(log[::2]) == list(range(count))
    assert log[1::2] == [f"got {number}" for number in log[::2]]


@durabilities
@pytest.mark.parametrize(("state", "depth"), [(Log, 0), (Log, 1), (delta_state(), 0)], ids=["plain", "deep", "delta"])
def test_four_sends_at_once_from_four_pods_are_all_kept(judged, waiters, durability, state, depth):
    def send(number):
        graph = echo(judged.saver(), lambda: waiters(3), state, depth)
        return lambda: graph.invoke({"log": [number]}, T, durability=durability)

    assert all(isinstance(result, dict) for result in at_once(*map(send, range(4))))
    assert_all_kept(log_of(judged.saver(), state), 4)


@durabilities
def test_async_runs_and_streams_wait_without_blocking_their_loop(judged, durability):
    async def reply(state):
        await asyncio.sleep(0.01)
        return {"log": [f"got {state['log'][-1]}"]}

    async def stream(number):
        return [chunk async for chunk in graph.astream({"log": [number]}, T, durability=durability)]

    async def main():
        await asyncio.gather(
            *(graph.ainvoke({"log": [n]}, T, durability=durability) for n in (0, 1)), *map(stream, (2, 3))
        )

    graph = line(Log, ("echo", reply)).compile(judged.saver())
    asyncio.run(main())
    assert_all_kept(log_of(judged.saver()), 4)


def test_the_functional_api_in_a_fork(judged, waiters):
    @task
    def note(number):
        waiters(3)
        return number

    @entrypoint(checkpointer=judged.saver().fork("exp"))
    def flow(number, *, previous=None):
        return [*(previous or []), note(number).result()]

    results = at_once(*(lambda number=number: flow.invoke(number, T) for number in range(4)))
    assert sorted(max(results, key=len)) == [0, 1, 2, 3]


@pytest.mark.parametrize("inside", ["a chain", "a lock"])
def test_siblings_are_rivals(judged, waiters, inside):
    graph = echo(saver := judged.saver(), lambda: waiters(2))
    branches = {str(n): (lambda _, n=n: graph.invoke({"log": [n]}, T)) for n in range(3)}
    with saver.lock("t") if inside == "a lock" else nullcontext():
        RunnableParallel(branches).invoke(None)
    assert_all_kept(log_of(saver), 3)


def refunding(saver, refunds, during=lambda: None, questions=1, depth=0):
    def approve(state):
        answers = []
        for _ in range(questions):
            answers.append(interrupt("approve?"))
            if len(answers) > len(refunds):
                during()
                refunds.append(answers[-1])
        return {"answer": "done"}

    builder = line(Review, ("approve", approve))
    return (line(Review, ("outer", builder.compile())) if depth else builder).compile(saver)


@durabilities
@pytest.mark.parametrize("how", ["by thread id", "by interrupt id", "by summary.config"])
@pytest.mark.parametrize(("questions", "depth"), [(1, 0), (2, 0), (2, 1)])
def test_four_approvals_at_once_make_one_refund(judged, waiters, durability, how, questions, depth):
    refunds = []
    refunding(judged.saver(), refunds, questions=questions, depth=depth).invoke({"text": "a"}, T, durability=durability)
    (summary,) = judged.saver().search_threads(status="interrupted")
    config = summary.config if how == "by summary.config" else T
    answer = Command(resume={summary.interrupts[0].id: "yes"} if how == "by interrupt id" else "yes")

    def click():
        graph = refunding(judged.saver(), refunds, lambda: waiters(3), questions, depth)
        return graph.invoke(answer, config, durability=durability)

    results = at_once(*[click] * 4)
    assert refunds == ["yes"]
    assert sorted(type(result).__name__ for result in results) == ["ConflictError"] * 3 + ["dict"]


def pausing(saver, ran, depth, during=lambda: None):
    """It pauses before each of its two nodes."""
    nodes = [(name, lambda state, name=name: during() or ran.append(name)) for name in "ab"]
    if not depth:
        return line(Review, *nodes).compile(saver, interrupt_before=["a", "b"])
    return line(Review, ("outer", line(Review, *nodes).compile(interrupt_before=["a", "b"]))).compile(saver)


@durabilities
@pytest.mark.parametrize("depth", [0, 1])
def test_two_clicks_at_once_pass_one_static_pause(judged, waiters, durability, depth):
    def click():
        return pausing(judged.saver(), ran, depth, lambda: waiters(1)).invoke(None, T, durability=durability)

    pausing(judged.saver(), ran := [], depth).invoke({"text": "a"}, T, durability=durability)
    results = at_once(click, click)
    assert (ran, sorted(type(result).__name__ for result in results)) == (["a"], ["ConflictError", "dict"])
    click()
    assert ran == ["a", "b"]


def test_a_click_that_waited_for_a_reader_passes_the_pause_in_a_subgraph(judged, waiters):
    pausing(judged.saver(), ran := [], 1).invoke({"text": "a"}, T)
    with ThreadPoolExecutor() as pool, judged.saver().lock("t"):
        pool.submit(pausing(judged.saver(), ran, 1).invoke, None, T)
        waiters(1)
    assert ran == ["a"]


def test_an_approval_that_comes_when_the_first_has_saved_a_step_is_no_time_travel(judged, waiters):
    def refund(state):
        refunds.append(1)
        started.set()
        waiters(1)

    def click():
        return builder.compile(judged.saver()).invoke(Command(resume="yes"), config, durability="sync")

    refunds, started = [], threading.Event()
    builder = line(Review, ("ask", lambda state: {"answer": interrupt("ok?")}), ("refund", refund))
    builder.compile(judged.saver()).invoke({"text": "a"}, T)
    config = judged.saver().get_tuple(T).config
    first, second = at_once(click, lambda: started.wait() and click())
    assert (first["answer"], type(second), refunds) == ("yes", ConflictError, [1])


def test_two_people_answer_two_questions_at_once(judged, waiters):
    def ask(name):
        return lambda state: {"log": [(interrupt(name), waiters(1))[0]]}

    builder = StateGraph(Log).add_node("a", ask("a")).add_node("b", ask("b")).add_edge(START, "a").add_edge(START, "b")
    asked = builder.compile(judged.saver()).invoke({"log": []}, T)["__interrupt__"]
    answers = [Command(resume={each.id: each.value}) for each in asked]
    at_once(*(lambda answer=answer: builder.compile(judged.saver()).invoke(answer, T) for answer in answers))
    assert sorted(log_of(judged.saver())) == ["a", "b"]


def while_it_runs(backend, action, **options):
    """Gives the result or the error of the action, made by another pod while a run is in its node."""
    outcome = []
    echo(backend.saver()).invoke({"log": [0]}, T)
    graph = echo(backend.saver(), lambda: outcome.extend(at_once(lambda: action(backend.saver(**options)))))
    graph.invoke({"log": [1]}, T, durability="sync")
    return outcome[0]


def test_a_run_gives_up_before_any_node_has_started_and_reads_never_wait(judged):
    def send_and_read(saver):
        with pytest.raises(ThreadBusyError, match="wait_seconds"):
            echo(saver, lambda: pytest.fail("It ran.")).invoke({"log": ["late"]}, T)
        return log_of(saver), len(list(saver.list(T)))

    assert while_it_runs(judged, send_and_read, wait_seconds=0) == ([0, "got 0", 1], 5)
    assert_all_kept(log_of(judged.saver()), 2)


@pytest.mark.parametrize("named", [False, True])
def test_update_state_beside_a_run_is_refused(judged, named):
    def update(saver):
        return echo(saver).update_state(saver.get_tuple(T).config if named else T, {"log": ["edit"]})

    assert isinstance(while_it_runs(judged, update, wait_seconds=0), ThreadBusyError)
    assert_all_kept(log_of(judged.saver()), 2)


@pytest.mark.parametrize("named", [False, True])
def test_update_state_that_waited_for_a_run_is_not_dropped_in_silence(judged, waiters, named):
    def update():
        assert started.wait(30)
        saver = judged.saver()
        return echo(saver).update_state(saver.get_tuple(T).config if named else T, {"log": ["edit"]})

    started = threading.Event()
    graph = echo(judged.saver(), lambda: started.set() or waiters(1))
    _, updated = at_once(lambda: graph.invoke({"log": [0]}, T, durability="sync"), update)
    assert (type(updated), log_of(judged.saver())) == (ConflictError, [0, "got 0"])
    graph.update_state(T, {"log": ["edit"]})
    assert log_of(judged.saver())[-1] == "edit"


def test_time_travel_still_branches_even_after_a_wait(judged, waiters):
    started = threading.Event()
    for number in range(2):
        echo(judged.saver()).invoke({"log": [number]}, T)
    past = list(echo(judged.saver()).get_state_history(T))[3].config
    running = echo(judged.saver(), lambda: started.set() or waiters(1))
    at_once(
        lambda: running.invoke({"log": [2]}, T),
        lambda: started.wait() and echo(judged.saver()).invoke({"log": ["again"]}, past),
    )
    assert log_of(judged.saver()) == [0, "got 0", "again", "got again"]
    echo(judged.saver()).update_state(past, {"log": ["edit"]})
    assert log_of(judged.saver()) == [0, "got 0", "edit"]


@durabilities
def test_a_run_that_we_do_not_recognize_is_not_lost_in_silence(judged, monkeypatch, durability):
    monkeypatch.setattr(chains, "just_started", lambda: None)
    echo(judged.saver()).invoke({"log": [0]}, T)
    rival = echo(judged.saver())
    graph = echo(judged.saver(), lambda: Context().run(rival.invoke, {"log": [1]}, T) and None)
    with pytest.raises(ConflictError, match="Another writer"):
        graph.invoke({"log": ["lost"]}, T, durability="sync" if durability == "async" else durability)
    assert log_of(judged.saver())[-2:] == [1, "got 1"]


@pytest.mark.parametrize("steps", [1, 2])
def test_safety_does_not_rest_on_the_lease(judged, steps):
    def take_the_ticket_and_run(state):
        judged.delete(*judged.keys("locks/"))
        Context().run(echo(judged.saver()).invoke, {"log": [1]}, T)

    nodes = [("first", take_the_ticket_and_run), ("second", lambda state: {"log": ["lost"]})][:steps]
    with pytest.raises(ConflictError, match="Another writer"):
        line(Log, *nodes).compile(judged.saver()).invoke({"log": [0]}, T, durability="sync")
    assert log_of(judged.saver()) == [0, 1, "got 1"]


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_resume_from_inside_the_stream(judged, durability):
    graph = refunding(judged.saver(wait_seconds=0), refunds := [])

    async def main():
        async for chunk in graph.astream({"text": "b"}, T, durability=durability):
            if "__interrupt__" in chunk:
                refunds.clear()
                assert (await graph.ainvoke(Command(resume="async"), T))["answer"] == "done"

    for chunk in graph.stream({"text": "a"}, T, durability=durability):
        if "__interrupt__" in chunk:
            assert graph.invoke(Command(resume="yes"), T)["answer"] == "done"
    assert refunds == ["yes"]
    asyncio.run(main())
    assert (refunds, graph.get_state(T).next) == (["async"], ())


def test_a_stream_that_is_overtaken_from_inside_says_so(judged):
    graph = line(Log, ("a", lambda state: {"log": ["a"]}), ("b", lambda state: {"log": ["b"]})).compile(judged.saver())
    stream = graph.stream({"log": [0]}, T, durability="sync")
    next(stream)
    inner = graph.invoke({"log": [1]}, T)
    with pytest.raises(ConflictError, match="Another writer"):
        list(stream)
    assert log_of(judged.saver()) == inner["log"]


def test_a_node_may_run_a_graph_and_take_the_lock_on_its_own_thread(judged):
    def node(state):
        with saver.lock("t"):
            return {"log": echo(saver).invoke({"log": ["inner"]}, on("t", checkpoint_ns=""))["log"][-1:]}

    saver = judged.saver(wait_seconds=0)
    assert line(Log, ("node", node)).compile(saver).invoke({"log": [0]}, T)["log"] == [0, "got inner"]
    assert log_of(saver) == [0, "got inner"]


def test_wait_seconds_is_checked_and_reaches_the_bundle_and_its_forks(memory):
    for bad in (-1, "60", float("nan"), True):
        with pytest.raises(InvalidArgumentError, match="wait_seconds"):
            memory.saver(wait_seconds=bad)
    with open_graph(echo(None), memory.url, wait_seconds=0) as graph:
        fork = graph.checkpointer.fork("exp")
        with memory.saver().open_fork("exp").lock("t"), pytest.raises(ThreadBusyError):
            echo(fork).invoke({"log": [0]}, T)
