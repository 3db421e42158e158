import os
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_tigris._format import deltas, keys, limits, names
from langgraph_tigris._format.keys import Keys, Tag
from tests.support.graphs import prose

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
