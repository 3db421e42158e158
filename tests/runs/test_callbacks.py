"""The callbacks by which we see a run begin and end, in the places where a program may run a graph."""

import asyncio
import contextvars
import copy
import multiprocessing

import pytest
from langchain_core.runnables import RunnableLambda

from langgraph_tigris import ThreadBusyError
from tests.runs.test_endings import is_free
from tests.runs.test_one_at_a_time import T, echo, log_of
from tests.support.graphs import on


def holding(backend):
    """A graph whose node checks that its run holds the thread."""

    def check():
        with pytest.raises(ThreadBusyError):
            is_free(backend)

    return echo(backend.saver(), check)


def test_a_deep_copy_of_a_config_with_callbacks(memory):
    def call(_, config):
        copied = copy.deepcopy(config)
        assert RunnableLambda(count_handlers).invoke(0, copied) == count_handlers(0, config)
        return graph.invoke({"log": [0]}, copied | T)

    def count_handlers(_, config):
        return len(config["callbacks"].handlers)

    graph = holding(memory)
    assert RunnableLambda(call).invoke(0) == {"log": [0, "got 0"]}
    assert is_free(memory)


@pytest.mark.parametrize("how", ["astream_events", "a sync invoke"])
def test_inside_an_event_loop(memory, how):
    async def main():
        for number in range(2):
            if how == "a sync invoke":
                graph.invoke({"log": [number]}, T)
            else:
                events = [event async for event in graph.astream_events({"log": [number]}, T)]
                assert events[-1]["data"]["output"]["log"][-1] == f"got {number}"
            assert is_free(memory)

    graph = holding(memory)
    asyncio.run(main())
    assert log_of(memory.saver()) == [0, "got 0", 1, "got 1"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_a_node_forks_runs_graphs_and_leaves_its_parents_lease(make_backend):
    def child():
        with pytest.raises(ThreadBusyError):
            echo(saver).invoke({"log": ["child"]}, T)
        echo(saver).invoke({"log": ["child"]}, on("other"))

    def fork():
        process = multiprocessing.get_context("fork").Process(target=contextvars.Context().run, args=[child])
        process.start()
        process.join(30)
        process.kill()
        assert process.exitcode == 0
        with pytest.raises(ThreadBusyError):
            is_free(folder)

    folder = make_backend("folder")
    saver = folder.saver(wait_seconds=0)
    echo(saver, fork).invoke({"log": [0]}, T, durability="sync")
    assert log_of(saver) == [0, "got 0"]
    assert echo(saver).get_state(on("other")).values["log"] == ["child", "got child"]
    with saver.lock("t"), saver.lock("other"):
        pass
