"""A delete frees its item's bytes, with no sweep."""

import asyncio
import os

from langgraph.store.base import PutOp

from langgraph_tigris import ConfigurationError, TigrisStore
from langgraph_tigris._store.merge import FEWEST
from langgraph_tigris.aio import AsyncTigrisStore
from tests.support.backends import checked, counting
from tests.support.items import stored_values
from tests.support.simulation import World

N = ("n",)


def test_every_version_of_a_deleted_item_is_gone_by_the_end_of_the_block(judged):
    with judged.open(TigrisStore) as store:
        for key, text in [("secret", "first"), ("kept", "kept"), ("secret", "second")]:
            store.put(N, key, {"text": text})
        store.delete(N, "secret")
    assert stored_values(judged.store()) == [{"text": "kept"}]


def test_a_burst_of_async_deletes(judged):
    async def main():
        async with judged.open(AsyncTigrisStore) as store:
            await store.abatch([PutOp(N, str(n), {"n": n}) for n in range(20)])
            await asyncio.gather(*(store.adelete(N, str(n)) for n in range(1, 20)))

    asyncio.run(main())
    assert stored_values(judged.store()) == [{"n": 0}]


def test_two_pods_that_delete_at_once_keep_neither_item():
    for seed in range(40):
        world = World(seed)
        first, second = world.open(AsyncTigrisStore), world.open(AsyncTigrisStore)
        world.race(first.abatch([PutOp(N, key, {"key": key}) for key in "abc"]))
        world.race(first.adelete(N, "a"), second.adelete(N, "b"))
        assert stored_values(first) == [{"key": "c"}], seed


def test_only_a_delete_in_a_small_namespace_costs_more(memory):
    (store := memory.store()).setup()
    with counting(checked(store)) as tally:
        store.put(N, "k", {"n": 1})
        store.put(N, "k", {"n": 2})
        store.put(N, "large", {"blob": os.urandom(5 << 20)})
        store.delete(N, "k")
    assert tally.kinds == {"Put": 5, "List": 4}


def test_a_key_that_may_not_delete_tries_once(memory, monkeypatch, caplog):
    def deny(keys):
        raise ConfigurationError("Denied.")

    monkeypatch.setattr(memory.connection.driver.bucket, "remove", deny)
    store = memory.store()
    store.batch([PutOp(N, key, {}) for key in "abcd"])
    for key in "abc":
        store.delete(N, key)
    assert ([item.key for item in store.search(N)], len(memory.keys()), caplog.text.count("Denied.")) == (["d"], 5, 1)


def test_a_merge_that_lands_after_the_delete_does_not_keep_the_item():
    for seed in range(80):
        world = World(seed)
        writer, deleter = world.open(AsyncTigrisStore), world.open(AsyncTigrisStore)
        for n in range(FEWEST - 1):
            world.race(writer.aput(N, str(n), {"n": n}))
        world.race(writer.aput(N, "merges", {"n": "merges"}), deleter.adelete(N, "0"))
        assert {value["n"] for value in stored_values(writer)} == {*range(1, FEWEST - 1), "merges"}, seed
