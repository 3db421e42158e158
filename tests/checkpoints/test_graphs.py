"""Real graphs. Where LangGraph decides the result, InMemorySaver is the judge."""

import asyncio
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_tigris import DamagedObjectError
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support import graphs
from tests.support.graphs import Log, counter, delta_state, line, nested, on, put, said, script, talk, values

DURABILITY = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


def like_in_memory(backend, scenario):
    """`scenario` gets a function that gives a saver: the same in-memory one, or each time a cold one."""
    reference = InMemorySaver()
    expected = scenario(lambda: reference)
    assert scenario(backend.saver) == expected
    return expected


def story(graph, config):
    return [(state.values, state.next, state.metadata["step"]) for state in graph.get_state_history(config)]


@pytest.mark.parametrize("kind", ["folder", "minio"])
@pytest.mark.slow
def test_another_process_resumes_the_thread(make_backend, kind):
    backend = make_backend(kind)
    nested(backend.saver()).invoke({"text": "trip"}, on("t"))
    program = f"""
import asyncio
from langgraph.types import Command
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.graphs import nested, on

async def main():
    async with AsyncTigrisSaver.from_conn_string({backend.url!r}, **{backend.options!r}) as saver:
        await saver.setup()
        print((await nested(saver).ainvoke(Command(resume="yes"), on("t")))["answer"])
asyncio.run(main())
"""
    done = subprocess.run(
        [sys.executable, "-W", "error::ResourceWarning", "-c", program], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("yes\n", "")
    assert nested(backend.saver()).get_state(on("t")).values["answer"] == "yes"


@DURABILITY
@pytest.mark.parametrize("lasting", [False, True])
def test_an_interrupt_in_nested_subgraphs(judged, durability, lasting):
    def scenario(saver):
        paused = nested(saver(), depth=3, lasting=lasting).invoke({"text": "a"}, on("t"), durability=durability)
        graph = nested(saver(), depth=3, lasting=lasting)
        done = graph.invoke(Command(resume="yes"), on("t"), durability=durability)
        return paused["__interrupt__"][0].value, done, story(graph, on("t"))

    assert like_in_memory(judged, scenario)[1]["answer"] == "yes"


@DURABILITY
def test_finished_sends_do_not_run_again(judged, durability):
    def scenario(saver):
        ran = []

        def work(number):
            answer = interrupt("?") if number == 3 else number
            ran.append(number)
            return {"log": [answer]}

        builder = StateGraph(Log).add_node(work)
        builder.add_conditional_edges(START, lambda _: [Send("work", number) for number in range(12)])
        builder.compile(saver()).invoke({"log": []}, on("t"), durability=durability)
        return builder.compile(saver()).invoke(Command(resume="x"), on("t"), durability=durability), sorted(ran)

    assert like_in_memory(judged, scenario)[1] == list(range(12))


def test_the_functional_api(judged):
    def scenario(saver):
        calls = []

        @task
        def double(number):
            calls.append(number)
            return 2 * number

        def flow(number, *, previous=None):
            return (previous or 0) + double(number).result() + interrupt("a") + interrupt("b")

        inputs = [1, Command(resume=10), Command(resume=100), 2, Command(resume=5), Command(resume=5)]
        return [entrypoint(checkpointer=saver())(flow).invoke(each, on("t")) for each in inputs][-1], calls

    assert like_in_memory(judged, scenario) == (126, [1, 2])


@pytest.mark.parametrize("state", [Log, delta_state(3)], ids=["plain", "delta"])
def test_time_travel_and_updates(judged, state):
    def scenario(saver):
        builder = line(state, ("a", lambda s: {"log": [graphs.prose(len(s["log"]))]}), ("b", lambda s: {"log": ["b"]}))
        for turn in range(3):
            builder.compile(saver()).invoke({"log": [turn]}, on("t"))
        graph = builder.compile(saver())
        past = list(graph.get_state_history(on("t")))[5]
        replayed = graph.invoke(None, past.config)
        edited = graph.invoke(None, graph.update_state(past.config, {"log": ["edit"]}))
        copied = graph.invoke(None, graph.update_state(past.config, None, as_node="__copy__"))
        return replayed, edited, copied, story(builder.compile(saver()), on("t"))

    like_in_memory(judged, scenario)


@DURABILITY
@pytest.mark.parametrize("warm", [False, True])
def test_delta_channel(judged, durability, warm):
    kept = judged.saver()
    for turn in range(12):
        graph = counter(kept if warm else judged.saver(), 5)
        assert graph.invoke({"log": []}, on("t"), durability=durability)["log"] == list(range(turn + 1))
    saver = judged.saver()
    for found in [*saver.list(on("t")), saver.get_tuple(on("t"))._replace(config=on("t"))]:
        base = BaseCheckpointSaver.get_delta_channel_history(saver, config=found.config, channels=["log"])
        assert saver.get_delta_channel_history(config=found.config, channels=["log"]) == base


def test_parallel_delta_writes_replay_in_the_live_order(judged):
    builder = StateGraph(delta_state())
    for number, name in enumerate("hcfadgbe"):
        builder.add_node(name, lambda _, n=number, name=name: time.sleep(n / 200) or {"log": [name]})
        builder.add_edge(START, name)
    live = builder.compile(judged.saver()).invoke({"log": []}, on("t"))
    assert sorted(live["log"]) == list("abcdefgh")
    assert builder.compile(judged.saver()).get_state(on("t")).values == live


@pytest.mark.parametrize("kind", ["manifest", "writes"])
def test_a_missing_delta_ancestor_is_an_error(judged, kind):
    graph = counter(judged.saver())
    for _ in range(4):
        graph.invoke({"log": []}, on("t"))
    judged.delete([key for key in judged.keys() if kind in key][5])
    with pytest.raises(DamagedObjectError, match="is missing"):
        counter(judged.saver()).get_state(on("t"))


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20])
@pytest.mark.parametrize("lost", [1, 5, 9])
def test_a_walk_by_id_also_raises_at_a_missing_ancestor(memory, cache_bytes, lost):
    graph = counter(memory.saver())
    for _ in range(4):
        graph.invoke({"log": []}, on("t"))
    memory.delete([key for key in memory.keys() if "manifest" in key][lost])
    with pytest.raises(DamagedObjectError):
        BaseCheckpointSaver.get_delta_channel_history(
            memory.saver(cache_bytes=cache_bytes), config=on("t"), channels=["log"]
        )


def test_every_step_of_a_chat_reads_back_cold(judged):
    talk(judged.saver(), on("t"), 30)
    history = [state.values.get("messages", []) for state in graphs.chat(judged.saver()).get_state_history(on("t"))]
    assert len(history) == 90
    assert all([message.content for message in messages] == script(30)[: len(messages)] for messages in history)


@pytest.mark.parametrize("cache_bytes", [0, 20_000])
def test_the_cache_changes_speed_only_and_keeps_its_bound(memory, cache_bytes):
    saver = memory.saver(cache_bytes=cache_bytes)
    talk(saver, on("t"), 15)
    assert said(saver, on("t")) == script(15)
    assert saver._ctx.cache.size <= cache_bytes


def test_callers_may_change_what_they_gave_and_got(memory):
    saver, given = memory.saver(), {"list": ["x" * 500], "buffer": bytearray(b"y" * 500)}
    put(saver, on("t"), given)
    for changed in (given, values(saver, on("t"))):
        changed["list"].append(1)
        changed["buffer"][0] = 0
    assert values(saver, on("t")) == {"list": ["x" * 500], "buffer": bytearray(b"y" * 500)}


def test_a_saver_serves_any_thread_and_event_loop(judged):
    async def turn(saver):
        await graphs.chat(saver).ainvoke({"messages": [("user", "hi")]}, on("t"))

    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            await turn(saver)
            await asyncio.to_thread(asyncio.run, turn(saver))
            await asyncio.to_thread(talk, saver, on("t"), 1)
        return saver

    saver = asyncio.run(main())
    asyncio.run(turn(saver))
    assert len(said(saver, on("t"))) == 8


@dataclass
class Ticket:
    number: int


def test_with_allowlist_applies_to_the_clone_alone(memory):
    strict = JsonPlusSerializer(allowed_msgpack_modules=None)
    for thread, serde in enumerate((strict, type(graphs.encrypted())(graphs.encrypted().cipher, strict))):
        saver = memory.saver(serde=serde, prefix=str(thread))
        put(saver, on(thread), {"ticket": Ticket(7)})
        assert values(saver.with_allowlist([(__name__, "Ticket")]), on(thread)) == {"ticket": Ticket(7)}
        assert values(saver, on(thread)) == {"ticket": {"number": 7}}
