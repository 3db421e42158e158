"""Each status of a thread, and what sweeps, expiry and erasure do with its tickets."""

import asyncio
import json
import threading
from contextlib import suppress
from contextvars import Context

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_tigris import migrate
from langgraph_tigris._format.opaque import OpaqueSerializer
from langgraph_tigris._index import summary
from langgraph_tigris._locks import tickets
from tests.runs.test_endings import two_steps
from tests.support.backends import HOUR, counting, every_version, versioned
from tests.support.command import spawn
from tests.support.graphs import Log, encrypted, line, on, put

T = on("t", user_id="ann")
STATUSES = ("idle", "interrupted", "error", "busy", "unfinished")


def status(saver, thread_id="t"):
    """Every way of asking must agree."""
    (row,) = (row for row in saver.search_threads() if row.thread_id == thread_id)
    assert saver.search_threads(thread_ids=[thread_id, "no such thread"]) == [row]
    assert [each for each in STATUSES if row in saver.search_threads(status=each)] == [row.status]
    return row.status


def elsewhere(function, *args, **options):
    return Context().run(function, *args, **options)


def ready(backend, **options):
    (saver := backend.saver(**options)).setup()
    return saver


def hang_up(graph, config=T):
    next(stream := graph.stream({"log": []}, config, durability="sync"))
    stream.close()


def kill(backend, config=T, **options):
    """Leaves the tickets as they were in the middle of the run's second step, and that step without a result."""
    folder, held = f"locks/{config['configurable']['thread_id']}/", {}

    def die(state):
        held.update({key: backend.read(key) for key in backend.keys(folder)})
        raise SystemExit

    with pytest.raises(SystemExit):
        two_steps(backend.saver(**options), die).invoke({"log": []}, config, durability="sync")
    for key, body in held.items():
        backend.write(key, body)


def test_a_running_thread_is_busy(judged):
    saver, seen = ready(judged), []
    graph = two_steps(saver, lambda state: seen.extend([status(saver), elsewhere(status, judged.saver())]))
    graph.invoke({"log": []}, T, durability="sync")
    with saver.lock("t"):
        assert (status(saver), elsewhere(status, saver), status(judged.saver())) == ("idle", "busy", "busy")
        graph.invoke({"log": []}, T, durability="sync")
    assert (seen, status(saver)) == (["busy"] * 4, "idle")


def test_a_first_run_that_has_stored_nothing_has_no_row(memory):
    saver, seen = ready(memory), []
    two_steps(saver, lambda state: seen.extend(saver.search_threads(status="busy"))).invoke(
        {"log": []}, T, durability="exit"
    )
    assert seen == []


def test_a_run_that_begins_after_the_tickets_were_listed_is_no_pause(memory, monkeypatch):
    def search(state):
        monkeypatch.setattr(tickets, "by_thread", lambda ctx: (yield from ()) or {})
        seen.extend(row.status for row in saver.search_threads())

    saver, seen = ready(memory), []
    two_steps(saver, search).invoke({"log": []}, T, durability="sync")
    assert seen == ["busy"]


def test_a_run_that_also_ends_during_the_search_is_no_pause(memory, monkeypatch):
    def after_the_run(*args):
        elsewhere(list, stream)
        return summarize(*args)

    saver, summarize = ready(memory), summary.summarize
    elsewhere(next, stream := two_steps(saver).stream({"log": []}, T, durability="sync"))
    monkeypatch.setattr(tickets, "by_thread", lambda ctx: (yield from ()) or {})
    monkeypatch.setattr(summary, "summarize", after_the_run)
    assert [row.status for row in memory.saver().search_threads()] == ["busy"]


@pytest.mark.parametrize("secret", [False, True])
def test_a_killed_run_is_unfinished_once_its_lease_has_ended(judged, secret):
    options = {"serde": encrypted()} if secret else {}
    saver = ready(judged, **options)
    kill(judged, **options)
    assert (status(saver), saver.verify(repair=True).problems) == ("busy", [])
    judged.pass_time(40)
    assert (status(saver), saver.verify(repair=True).problems) == ("unfinished", [])
    judged.pass_time(HOUR)
    for sweeper in (saver, judged.saver()):
        sweeper.sweep(grace_seconds=0)
    with saver.lock("t", wait_seconds=0):
        assert status(saver) == "unfinished"
    assert status(saver) == "unfinished"
    assert two_steps(saver).invoke(None, T)["log"] == ["a", "b"]
    assert status(saver) == "idle"
    saver._driver.settle()
    saver.sweep(grace_seconds=0)
    assert judged.keys("locks/") == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_client_that_hangs_up_leaves_it_unfinished(judged, durability):
    async def main():
        async def forever(state):
            started.set()
            await asyncio.Event().wait()

        started = asyncio.Event()
        run = asyncio.create_task(two_steps(saver, forever).ainvoke({"log": []}, T, durability=durability))
        await started.wait()
        run.cancel()
        await asyncio.wait([run])
        async with saver.lock("t", wait_seconds=10):
            pass

    saver = ready(judged)
    asyncio.run(main())
    assert status(saver) == "unfinished"
    with pytest.raises(ZeroDivisionError):
        two_steps(saver, lambda state: 1 / 0).invoke(None, T)
    assert status(saver) == "error"


@pytest.mark.parametrize("pause", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}])
def test_a_static_pause_is_interrupted_wherever_it_goes(memory, make_backend, pause):
    saver, target = ready(memory), make_backend("memory")
    two_steps(saver, **pause).invoke({"log": []}, T)
    saver.copy_thread("t", "copy")
    saver.branch(on("t"), "branch")
    migrate(memory.url, target.url)
    assert {status(place, name) for place in (saver, target.saver()) for name in ("t", "copy", "branch")} == {
        "interrupted"
    }
    assert saver.sweep(older_than=0, spare_interrupted=True).spared == 3
    assert saver.sweep(older_than=0).interrupted == 3


def test_a_pause_that_was_never_entered_is_spared_and_repaired(memory):
    two_steps(saver := ready(memory), interrupt_before=["b"]).invoke({"log": []}, T)
    memory.delete(*(key for key in memory.keys() if "interrupted" in key))
    assert saver.search_threads()[0].status == "interrupted"
    assert saver.sweep(older_than=0, spare_interrupted=True).spared == 1
    assert saver.verify(repair=True).problems
    assert status(saver) == "interrupted"


def test_a_subgraph_that_failed_and_then_paused(memory):
    fails = iter([0, 1])
    nodes = ("a", lambda state: None), ("b", lambda state: {"log": [1 / next(fails)]}), ("c", lambda state: None)
    graph = line(Log, ("outer", line(Log, *nodes).compile(interrupt_before=["b", "c"]))).compile(saver := ready(memory))
    seen = []
    for given in ({"log": []}, None, None, None):
        with suppress(ZeroDivisionError):
            graph.invoke(given, T)
        saver.copy_thread("t", copy := f"copy {len(seen)}")
        seen.append({status(saver), status(saver, copy)})
    assert seen == [{"interrupted"}, {"error"}, {"interrupted"}, {"idle"}]


def test_a_cut_off_run_that_goes_on_to_a_subgraphs_pause(memory):
    kill(memory)
    memory.pass_time(40)
    inner = line(Log, ("x", lambda state: None), ("y", lambda state: None)).compile(interrupt_before=["y"])
    two_steps(saver := ready(memory), inner).invoke(None, T)
    assert status(saver) == "interrupted"


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_question_that_is_stored_before_the_threads_first_checkpoint(memory, durability):
    saver, asked = ready(memory), threading.Event()
    put_now, put_writes = saver.put, saver.put_writes
    saver.put = lambda *args: asked.wait(10) and put_now(*args)
    saver.put_writes = lambda *args: (put_writes(*args), asked.set())
    flow = entrypoint(checkpointer=saver)(lambda _: interrupt("ok?"))
    next(stream := flow.stream(0, T, durability=durability))
    stream.close()
    saver._driver.settle()
    assert status(saver) == "interrupted"


def test_an_approval_that_is_cut_off_is_asked_again(memory):
    def die(state):
        raise SystemExit

    graph = two_steps(saver := ready(memory), die, interrupt_before=["b"])
    graph.invoke({"log": []}, T)
    with pytest.raises(SystemExit):
        graph.invoke(None, T)
    assert status(saver) == "interrupted"


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("inside_a_task", [False, True])
def test_a_question_after_a_caught_error_is_listed_once(judged, durability, inside_a_task):
    @task
    def fails():
        raise ValueError

    @task
    def asks():
        return interrupt("ok?")

    @entrypoint(checkpointer=(saver := ready(judged)))
    def flow(_):
        with suppress(ValueError):
            fails().result()
        return asks().result() if inside_a_task else interrupt("ok?")

    (question,) = flow.invoke(0, T, durability=durability)["__interrupt__"]
    assert (status(saver), saver.search_threads()[0].interrupts) == ("interrupted", [question])
    assert len(judged.saver(serde=OpaqueSerializer()).search_threads()[0].interrupts) == 1
    flow.invoke(Command(resume={question.id: "yes"}), T)
    assert status(saver) == "idle"


@pytest.mark.slow
def test_the_command(make_backend):
    folder = make_backend("folder")
    saver, builder = ready(folder), StateGraph(Log)
    for name in "abcd":
        builder.add_node(name, lambda state: None)
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    builder.add_conditional_edges("c", lambda state: [Send("d", state)])
    for pause in "cd":
        builder.compile(saver, interrupt_before=[pause]).invoke({"log": []}, on(pause))
    builder.compile(saver).invoke({"log": []}, on("done"))
    hang_up(two_steps(saver))
    rows = json.loads(spawn("threads", "--url", folder.url, "--json").stdout)
    expected = {"c": "interrupted", "d": "interrupted", "done": "idle", "t": "unfinished"}
    assert {row["thread_id"]: row["status"] for row in rows} == expected


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_three_unfinished_among_any_number_take_under_twenty_requests(memory, count):
    saver = ready(memory)
    for name in "abc":
        kill(memory, on(name))
    memory.pass_time(40)
    for number in range(count):
        put(saver, on(number))
    with counting(cold := memory.saver()) as tally:
        assert [row.thread_id for row in cold.search_threads(status="unfinished")] == ["c", "b", "a"]
    assert len(tally.requests) < 20
    first = cold.search_threads(status="unfinished", limit=2)
    assert [row.thread_id for row in cold.search_threads(status="unfinished", before=first[-1])] == ["a"]


def test_expiry_leaves_a_busy_thread(memory):
    saver, reports = ready(memory), []
    graph = two_steps(saver, lambda state: reports.append(memory.saver().sweep(older_than=0, grace_seconds=0)))
    assert graph.invoke({"log": [0]}, T, durability="sync")["log"] == [0, "a"]
    assert [(report.threads, report.spared) for report in reports] == [([], 1)]
    assert saver.sweep(older_than=0).threads == ["t"]


def test_a_sweep_lets_a_ticket_linger(minio):
    two_steps(saver := minio.saver()).invoke({"log": []}, T)
    saver._driver.settle()
    (ticket,) = minio.keys("locks/")
    # As if the pod had frozen before it could mark the ticket, after a run that took 20 seconds.
    minio.write(ticket, tickets.HELD)
    minio.pass_time(20)
    manifest = min(key for key in minio.keys("threads/") if "manifest" in key)
    minio.write(manifest, minio.read(manifest))
    saver.sweep()
    assert (minio.keys("locks/"), status(saver)) == ([ticket], "idle")
    minio.pass_time(20)
    saver.sweep()
    assert minio.keys("locks/") == []


@pytest.mark.parametrize("deleted_before", [False, True])
def test_an_erasure_leaves_no_ticket(minio, deleted_before):
    saver = versioned(minio).saver()
    line(Log, ("a", lambda state: None)).compile(saver).invoke({"log": []}, T)
    hang_up(two_steps(saver))
    if deleted_before:
        saver.delete_thread("t")
    saver.erase("ann")
    assert every_version(minio) == []


def test_an_erasure_leaves_a_live_lock(memory):
    hang_up(two_steps(saver := memory.saver()))
    with saver.lock("t"):
        memory.saver().erase("ann")
        assert len(memory.keys("locks/")) == 1
