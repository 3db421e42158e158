"""Copying a whole thread."""

from contextlib import suppress

import pytest

from langgraph_tigris import ConflictError, TigrisSaver
from tests.support.graphs import (
    dump,
    nested,
    on,
    put,
    values,
)
from tests.support.simulation import World


def test_a_copy_is_whole_and_independent(judged):
    saver = judged.saver()
    nested(saver).invoke({"text": "a"}, on("source", user_id="ann"))
    before = dump(saver, "source")
    saver.copy_thread("source", "copy")
    saver.copy_thread("source", "copy")
    saver.delete_thread("source")
    assert dump(judged.saver(), "copy") == before
    assert not [key for key in judged.remains() if "source" in key]
    assert judged.keys("index/user_id/")


def test_a_copy_does_not_mix_two_threads(memory):
    saver = memory.saver()
    put(saver, on("a"), {"x": "a"})
    put(saver, on("b"), {"x": "b"})
    with pytest.raises(ConflictError, match="already exists"):
        saver.copy_thread("a", "b")
    saver.copy_thread("absent", "b")
    assert values(saver, on("b")) == {"x": "b"}


def test_a_copy_names_itself_in_its_metadata(memory):
    saver = memory.saver()
    put(saver, on("source"), thread_id="source")
    saver.copy_thread("source", "copy")
    assert [found.metadata["thread_id"] for found in saver.list(None)] == ["copy", "source"]


def test_of_two_copies_at_once_to_one_id_one_succeeds():
    async def copy(source):
        with suppress(ConflictError):
            await world.open(skew=world.random.uniform(-5, 5)).acopy_thread(source, "new")
            winners.append(source)

    for seed in range(60):
        world, winners = World(seed), []
        for source in "ab":
            put(world.open(TigrisSaver), on(source), {"x": source})
        world.race(copy("a"), copy("b"))
        assert len(winners) <= 1, seed
        assert [values(world.open(TigrisSaver), on("new"))["x"] for _ in winners] == winners, seed
        assert len(list(world.open(TigrisSaver).list(on("new")))) == 1, seed
