"""Saving and reading: the cases that other savers got wrong."""

import asyncio
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_tigris import DamagedObjectError, TigrisSaver
from langgraph_tigris._io.sequencer import Sequencer
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.graphs import (
    Log,
    line,
    on,
    prose,
    put,
    thread_ids,
    values,
)


@pytest.mark.parametrize("thread_id", [7, uuid.UUID(int=5)])
def test_thread_ids_are_their_strings(memory, thread_id):
    saver = memory.saver()
    config = put(saver, on(thread_id), {"x": 1})
    saver.put_writes(on(thread_id, checkpoint_id=config["configurable"]["checkpoint_id"]), [("x", 2)], "task")
    assert saver.get_tuple(on(str(thread_id))) == saver.get_tuple(on(thread_id)) == next(saver.list(on(thread_id)))
    assert saver.get_tuple(config).pending_writes == [("task", "x", 2)]
    saver.copy_thread(thread_id, 8)
    saver.delete_thread(thread_id)
    assert thread_ids(saver) == {"8"}


@pytest.mark.parametrize("text", ["a\x00b", "\ud800"])
def test_odd_text_comes_back_as_from_in_memory_saver(memory, text):
    reference = InMemorySaver()
    for saver in (reference, memory.saver()):
        put(saver, on("t", user_id=text), {"x": text}, "1", top=text, nested={"deep": text})
    ours, theirs = memory.saver().get_tuple(on("t")), reference.get_tuple(on("t"))
    assert (ours.checkpoint["channel_values"], ours.metadata) == (
        theirs.checkpoint["channel_values"],
        theirs.metadata,
    )


def test_writes_may_land_before_their_checkpoint_or_without_it(memory):
    saver = memory.saver()
    saver.put_writes(on("t", checkpoint_id="2"), [(INTERRUPT, "wait")], "task")
    assert saver.get_tuple(on("t")) is None
    put(saver, on("t"), {"x": 1}, "2")
    for task in range(30):
        saver.put_writes(on("t", checkpoint_id=f"3{task % 3}"), [("x", 2)], f"task{task}")
    found = memory.saver().get_tuple(on("t"))
    assert (found.checkpoint["id"], found.pending_writes) == ("2", [("task", INTERRUPT, "wait")])
    assert len(list(memory.saver().list(on("t")))) == 1


def test_the_first_ordinary_write_and_the_last_special_one_win_across_clocks(memory):
    first, behind = memory.saver(), memory.saver()
    behind._ctx.sequencer.__dict__.update(Sequencer(lambda: time.time() - 3600).__dict__)
    config = put(first, on("t"))
    first.put_writes(config, [("x", "first"), (INTERRUPT, "first")], "task")
    behind.get_tuple(config)
    behind.put_writes(config, [("x", "second"), (INTERRUPT, "second")], "task")
    assert memory.saver().get_tuple(config).pending_writes == [
        ("task", INTERRUPT, "second"),
        ("task", "x", "first"),
    ]


def test_a_repeated_put_does_not_change_what_others_build_on(memory):
    saver = memory.saver()
    parent = put(saver, on("t"), {"x": prose(1)}, "1")
    child = put(saver, parent, {"x": prose(1) + "more"}, "2")
    put(memory.saver(), on("t"), {"x": prose(2)}, "1")
    for reader in (saver, memory.saver()):
        assert (values(reader, parent), values(reader, child)) == ({"x": prose(2)}, {"x": prose(1) + "more"})
        assert len(list(reader.list(on("t")))) == 2


def test_list_with_namespace_filter_before_and_limit(memory):
    saver = memory.saver()
    for number in range(20):
        put(saver, on("t", checkpoint_ns="sub:1" * (number % 2)), {}, f"{number:02}", tag=number % 4 < 2)

    def listed(config, **options):
        return [found.checkpoint["id"] for found in memory.saver().list(config, **options)]

    before = on("t", checkpoint_id="12")
    assert listed(on("t", checkpoint_ns=""), filter={"tag": True}, before=before, limit=2) == ["08", "04"]
    assert listed(on("t"), before=before, limit=3) == ["11", "10", "09"]
    assert listed(on("t"), limit=3) == ["19", "18", "17"]
    assert listed(None, filter={"tag": False}, limit=3) == ["19", "18", "15"]
    assert listed(before) == listed(on("t", checkpoint_ns="", checkpoint_id="12")) == ["12"]
    assert listed({"configurable": {"checkpoint_ns": "sub:1"}}, limit=1) == ["19"]
    assert listed(on("t"), limit=0) == listed(on("other")) == []


@pytest.mark.parametrize("harm", ["delete", "flip", "cut", "swap"])
def test_harm_to_any_needed_object_is_an_error_that_names_it(memory, harm):
    saver, config, blob = memory.saver(), on("t"), os.urandom(300_000)
    for step in range(3):
        config = put(saver, config, {"text": prose(0) + "!" * step, "blob": blob})
    saver.put_writes(config, [("text", "next")], "task")
    writes, latest, *others = keys = memory.bodies()
    assert len(others) == 3
    # No one can tell that the newest objects were ever there, once they are gone.
    for key in others if harm == "delete" else keys:
        body = memory.read(key)
        harmed = {"flip": body[:-1] + bytes([body[-1] ^ 1]), "cut": body[:20], "delete": b""}
        memory.write(key, harmed.get(harm, memory.read(latest if key != latest else writes)))
        if harm == "delete":
            memory.delete(key)
        for read in (lambda s: s.get_tuple(on("t")), lambda s: list(s.list(on("t")))):
            with pytest.raises(DamagedObjectError) as raised:
                read(memory.saver())
            assert raised.value.object_key == key
            assert key in str(raised.value)
        memory.write(key, body)


def test_two_runs_from_one_checkpoint_make_two_whole_branches(judged):
    builder = line(Log, ("echo", lambda state: {"log": [prose(state["log"][-1])]}))
    start = builder.compile(judged.saver()).invoke({"log": ["start"]}, on("t"))["log"]
    earlier = judged.saver().get_tuple(on("t")).config
    builder.compile(judged.saver()).invoke({"log": ["next"]}, on("t"))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: builder.compile(judged.saver()).invoke({"log": [name]}, earlier), "ab"))
    history = [state.values["log"] for state in builder.compile(judged.saver()).get_state_history(on("t"))]
    assert all([*start, name, prose(name)] in history for name in "ab")
    assert len(history) == 12
    assert values(judged.saver(), on("t"))["log"] == history[0]


@pytest.mark.parametrize("cls", [TigrisSaver, AsyncTigrisSaver])
def test_sync_methods_complete_inside_a_coroutine(judged, cls):
    async def main():
        async with judged.open(cls) as saver:
            config = put(saver, on("t"), {"x": 1})
            saver.put_writes(config, [("x", 2)], "task")
            saver.copy_thread("t", "u")
            saver.delete_thread("t")
            assert saver.get_delta_channel_history(config=on("u"), channels=["y"]) == {"y": {"writes": []}}
            return saver.get_tuple(on("u")), list(saver.list(None))

    found, listed = asyncio.run(main())
    assert listed == [found]
