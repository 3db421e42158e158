"""What a put refuses, and how soon."""

import subprocess
import sys
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris import InvalidArgumentError, UnsupportedError
from langgraph_tigris._format import limits
from tests.support.graphs import line, on, put


def test_a_transcript_channel(memory):
    state = TypedDict("Chat", {"messages": Annotated[list, TranscriptChannel]})  # noqa: UP013
    graph = line(state, ("reply", lambda _: {"messages": [("ai", "hi")]})).compile(memory.saver())
    with pytest.raises(UnsupportedError, match="'messages' is a TranscriptChannel"):
        graph.invoke({"messages": [("user", "hello")]}, on("t"))


def test_too_much_is_refused_as_soon_as_the_total_passes_the_limit(memory, monkeypatch):
    dumped = []

    class Counting(JsonPlusSerializer):
        def dumps_typed(self, value):
            dumped.append(value)
            return super().dumps_typed(value)

    monkeypatch.setattr(limits, "CHECKPOINT_BYTES", 4000)
    monkeypatch.setattr(limits, "RECORD_BYTES", 1000)
    saver, values = memory.saver(serde=Counting()), {f"x{number}": bytes(1000) for number in range(12)}
    with pytest.raises(InvalidArgumentError, match="checkpoint so far is 5,000 bytes"):
        put(saver, on("t"), values)
    with pytest.raises(InvalidArgumentError, match="writes so far is 2,000 bytes"):
        saver.put_writes(on("t", checkpoint_id="1"), list(values.items()), "task")
    assert (len(dumped), memory.keys()) == (5 + 2, [])


@pytest.mark.slow
def test_no_private_name_of_a_beta_channel_is_needed_to_import():
    program = """
import langgraph.graph
import langgraph.checkpoint.serde.encrypted
import langgraph.checkpoint.memory
import langgraph.cache.memory
from langgraph.checkpoint.serde import jsonplus, types
for module in (jsonplus, types):
    for name in [name for name in vars(module) if "transcript" in name.lower() or "snapshot" in name.lower()]:
        delattr(module, name)
from langgraph_tigris import *
from langgraph_tigris.aio import *
import langgraph_tigris._cli.values
print(TigrisSaver("memory://").get_tuple({"configurable": {"thread_id": "t"}}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("None\n", "")
