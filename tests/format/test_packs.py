"""The keys and bytes of logs and packs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.store.base import PutOp

from langgraph_tigris import DamagedObjectError, TigrisSaver
from langgraph_tigris._format import limits, pack_keys, packs
from langgraph_tigris._format.pack_keys import PackName
from tests.support.simulation import World

seeded = settings(derandomize=True, deadline=None, database=None)
labels = st.text("09:Aayz{-_/é\0", min_size=1, max_size=3) | st.text("ab", min_size=1, max_size=2).map(
    ("a" * 71).__add__
)
namespaces = st.lists(labels, min_size=1, max_size=11).map(tuple)


def test_the_documented_examples():
    assert pack_keys.folder("", ("users", "Ann-10")) == "items/users/_41nn02d1030/!/"


@seeded
@given(namespaces, namespaces)
def test_a_listing_can_tell_that_no_lower_namespace_is_to_come(first, second):
    assert (first < second) == (pack_keys.sort_key(first) < pack_keys.sort_key(second))
    folders = [pack_keys.folder("", namespace) for namespace in (first, second)]
    assert (first == second) == (folders[0] == folders[1])
    assert folders[0] > folders[1] or pack_keys.lowest_after("", folders[0]) <= pack_keys.sort_key(second)
    assert pack_keys.parse_folder("", folders[0]) in (first, None)


def test_the_longest_key_fits_in_s3():
    name = PackName("f" * 22, "f" * 22, 1, "f" * 8, 2**32 - 1, 2**32 - 1)
    for length in range(1, 74):
        assert len(key := pack_keys.folder("p" * limits.PREFIX_BYTES, ("a" * length,) * 700) + str(name)) <= 1024
        assert pack_keys.split(key)[1] == name


@pytest.fixture
def one_pack(monkeypatch):
    monkeypatch.setattr(packs, "_BLOCK_ENTRIES", 2)
    monkeypatch.setattr(packs, "_QUANTIZED_FROM_BYTES", 0)
    world = World()
    store = world.open(TigrisSaver).store(index={"dims": 2, "embed": lambda texts: [[1, 2] for _ in texts]})
    store.batch([PutOp(("n",), str(number), {"n": number}) for number in range(4)])
    return world


def test_a_flip_of_any_byte_is_found_and_a_repair_keeps_the_other_blocks(one_pack):
    (key,) = one_pack.keys()
    body, kept = one_pack.bucket.read(key).data, set()
    for at in range(0, len(body), 3):
        world = one_pack.clone()
        world.bucket.write(key, body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :], False)
        saver = world.open(TigrisSaver)
        assert [(problem.object_key, problem.repaired) for problem in saver.verify(repair=True).problems] == [
            (key, True)
        ]
        found = saver.store().search(("n",))
        assert [item.value for item in found] == [{"n": int(item.key)} for item in found]
        kept.add(len(found))
    # The head, a block, and the quantized copy, which is made again.
    assert kept == {0, 2, 4}


@pytest.mark.parametrize("change", [lambda body: body[:-1], lambda body: body + b"x", lambda body: b""])
def test_a_pack_of_another_length(one_pack, change):
    (key,) = one_pack.keys()
    one_pack.bucket.write(key, change(one_pack.bucket.read(key).data), False)
    with pytest.raises(DamagedObjectError, match=key):
        one_pack.open(TigrisSaver).store().get(("n",), "0")


def test_a_pack_that_is_moved_to_another_namespace(one_pack):
    (key,) = one_pack.keys()
    one_pack.bucket.write(key.replace("/n/", "/m/"), one_pack.bucket.read(key).data, False)
    with pytest.raises(DamagedObjectError, match="another object key"):
        one_pack.open(TigrisSaver).store().search(("m",))
