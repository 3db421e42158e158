"""Every kind of bucket holds the keys that users' most awkward names become."""

import pytest

from tests.conftest import LIVE, in_the_long_form
from tests.support.graphs import nested, on, thread_ids, values


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["memory", "folder", "minio", *in_the_long_form("moto", "emulator"), *LIVE])
def test_awkward_thread_ids_stay_apart(make_backend, kind):
    backend = make_backend(kind)
    names = {"a", "A", "a/b", "a:b", "a%2Fb", "..", "é", "", "a!", "values", "É" * 160, "É" * 159 + "x"}
    saver = backend.saver()
    for name in names:
        nested(saver).invoke({"text": name}, on(name))
    assert thread_ids(backend.saver()) == names
    saver.delete_thread("a")
    assert thread_ids(backend.saver()) == names - {"a"}
    assert all(values(backend.saver(), on(name))["text"] == name for name in names - {"a"})


def test_any_key_and_label_round_trips(backend):
    deep = tuple(f"level {number}" * 5 for number in range(60))
    places = [(("\ud800", "*"), "\x00\ud800"), (("x" * 5000,), "y" * 5000), ((*deep, "a"), "k"), ((*deep, "b"), "k")]
    for namespace, key in places:
        backend.store().put(namespace, key, {"length": len(key)})
    store = backend.store()
    assert [(item.namespace, item.key) for item in reversed(store.search(()))] == places
    assert all(store.get(namespace, key).value == {"length": len(key)} for namespace, key in places)
    assert store.list_namespaces() == sorted(namespace for namespace, _ in places)
    assert [item.namespace for item in store.search((*deep, "a"))] == [(*deep, "a")]
