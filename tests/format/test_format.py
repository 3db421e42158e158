import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_tigris import FormatVersionError
from langgraph_tigris._format import deltas, keys, limits, names
from langgraph_tigris._format.keys import Keys, Tag
from langgraph_tigris._io.requests import Put
from tests.support.graphs import on, prose, said, script, talk

seeded = settings(derandomize=True, deadline=None, database=None)
text = st.text(st.characters() | st.sampled_from("aA!/.\ud800"), max_size=80)


def test_the_documented_examples():
    assert names.thread("Ann/1") == "!41nn!2f1"
    assert names.reverse("1f") == "ce99z"
    assert keys.namespace("", "review:42") == "sub.review!3a42/"
    assert names.label("") == "!-"


@seeded
@given(text)
def test_thread_ids_come_back_and_make_safe_segments(thread_id):
    layout = Keys("p/")
    assert layout.thread_id(layout.thread(thread_id) + "root/x") == thread_id
    assert all(re.fullmatch("[a-z0-9_!-]{1,255}", part) for part in names.thread(thread_id).split("/"))
    assert names.parse_label(names.label(thread_id)) in (thread_id, None)


@seeded
@given(st.text(max_size=20), st.text(max_size=20))
def test_reversed_ids_sort_the_other_way(a, b):
    assert (a < b) == (names.reverse(a) > names.reverse(b))
    assert names.parse_reversed(names.reverse(a)) == a


def test_the_longest_keys_fit_in_s3():
    layout, thread_id, seq = Keys("p" * limits.PREFIX_BYTES), "É" * (limits.THREAD_ID_BYTES // 2), "0" * 22
    folder = keys.namespace(layout.thread(thread_id), "n" * 72)
    assert len(keys.part(folder, "i" * limits.CHECKPOINT_ID_BYTES, keys.MANIFEST, seq)) <= 1024
    assert len(layout.entry(thread_id, Tag.of("f" * 72, "v", seq))) <= 1024


blocks = st.lists(st.integers(0, 12).map(lambda seed: prose(seed, seed * 40).encode()), max_size=8).map(b"".join)


@seeded
@given(blocks, blocks, blocks, blocks)
def test_a_delta_gives_the_value_back(front, old, new, back):
    base, value = front + old + back, front + new + back
    assert deltas.patch(base, deltas.diff(base, value), len(value)) == value


def test_a_delta_is_the_size_of_the_change_even_in_a_huge_value():
    base = os.urandom(30 << 20)
    middle = len(base) // 2
    for value in (
        b"new" + base[3:] + b"more",
        base[100_000:] + b"x",
        b"x" + base,
        base[:middle] + b"x" + base[middle:],
    ):
        delta = deltas.diff(base, value)
        assert len(delta) < 1000
        assert deltas.patch(base, delta, len(value)) == value


def test_nothing_is_deleted_where_a_later_format_forbids_it(memory):
    talk(saver := memory.saver(), on("t"), 1)
    memory.connection.driver.bucket.perform(Put(f"{saver._ctx.keys.prefix}pins/!format-3"))
    talk(saver, on("t"), 1, start=1)
    for number in range(20):
        saver.store().put(("ann",), str(number), {})
    assert (said(saver, on("t")), len(saver.store().search(("ann",), limit=100))) == (script(2), 20)
    held = set(memory.keys())
    with pytest.raises(FormatVersionError, match="deletes nothing"):
        saver.delete_thread("t")
    assert held <= set(memory.keys())
