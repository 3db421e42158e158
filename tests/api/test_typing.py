"""A user's program passes mypy, with the types that they expect."""

from pathlib import Path

import pytest
from mypy import api

PROGRAM = """
from typing import assert_type

from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph

from langgraph_tigris import EraseReport, ThreadInfo, TigrisSaver, aio, open_graph, open_persistence

Graph = CompiledStateGraph[MessagesState, None, MessagesState, MessagesState]
builder = StateGraph(MessagesState)

with open_persistence("bucket") as persistence:
    assert_type(list(persistence.checkpointer.threads(user_id="ann")), list[ThreadInfo])
    assert_type(persistence.store.sweep_ttl() + persistence.cache.sweep_ttl(), int)
    assert_type(persistence.fork("trial").checkpointer, TigrisSaver)
    assert_type(persistence.erase("ann", [("memories", "ann")]), EraseReport)
    builder.compile(persistence.checkpointer, store=persistence.store, cache=persistence.cache)

with open_graph(builder) as graph, open_graph(builder.compile(), "bucket", setup=False) as copy:
    assert_type(graph, Graph)
    assert_type(copy, Graph)


async def main() -> None:
    async with aio.open_persistence() as persistence, aio.open_graph(builder) as graph:
        assert_type([thread async for thread in persistence.checkpointer.threads()], list[ThreadInfo])
        assert_type(await persistence.store.sweep_ttl(), int)
        assert_type(graph, Graph)
    async with aio.open_graph(builder.compile()) as copy:
        assert_type(copy, Graph)
"""


@pytest.mark.slow
def test_a_users_program_type_checks(monkeypatch, tmp_path):
    # From the root, mypy finds the package, the strict settings, and the cache that `make type` has filled.
    monkeypatch.chdir(Path(__file__).parents[2])
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, errors, status = api.run([str(program)])
    assert status == 0, report + errors
