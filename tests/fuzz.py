"""Coverage-guided fuzzing of our own decoders: python -m tests.fuzz TARGET [libFuzzer's flags]"""

import functools
import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris import TigrisError, TigrisSaver
from langgraph_tigris._format import deltas, items, keys, names
from tests.support.graphs import counter, nested, on, prose, talk
from tests.support.planting import content_of, plant
from tests.support.simulation import World

INDEX = {"dims": 2, "embed": lambda texts: [[len(text), 1] for text in texts]}


class Serde(JsonPlusSerializer):
    """LangGraph's own decoder is not under test, and imports nothing here."""

    def __init__(self):
        super().__init__(allowed_msgpack_modules=None)

    def loads_typed(self, data):
        try:
            return super().loads_typed(data)
        except Exception:
            raise TigrisError from None


@functools.cache
def scene():
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("chat", user_id="ann", run_id="1"), 1)
    for _ in range(2):
        counter(saver, 3).invoke({"log": [0]}, on("delta"))
    nested(saver, depth=1).invoke({"text": "a"}, on("nested"))
    saver.store(index=INDEX).put(("n", "m"), "k", {"text": "hello"}, ttl=5)
    saver.cache().set({(("n",), "k"): ([1], 60)})
    return world


def survives(*calls):
    for call in calls:
        with suppress(TigrisError):
            call()


def use_thread(world, thread_id):
    saver = world.open(TigrisSaver, serde=Serde())
    survives(
        lambda: saver.get_tuple(on(thread_id)),
        lambda: list(saver.list(on(thread_id), filter={"user_id": None})),
        lambda: saver.get_delta_channel_history(config=on(thread_id), channels=["log"]),
        lambda: saver.verify(thread_id),
        lambda: saver.branch(on(thread_id), "branch"),
        lambda: saver.erase("bob", scan=True),
        lambda: saver.delete_for_runs(["1"]),
        lambda: saver.prune([thread_id], grace_seconds=0),
    )


def use_items(world):
    saver = world.open(TigrisSaver, serde=Serde())
    store = saver.store(index=INDEX)
    survives(
        lambda: store.get(("n", "m"), "k"),
        lambda: store.search((), query="hello", filter={"text": {"$ne": 1}}),
        store.list_namespaces,
        store.sweep_ttl,
        lambda: store.put(("n", "m"), "k", {"text": "again"}),
        lambda: saver.cache().get([(("n",), "k")]),
    )


def fuzz_keys(data):
    """A stray object under any key stops nothing, and what parses gives its key back."""
    text, layout = data.decode(errors="ignore"), keys.Keys("")
    assert (thread_id := layout.thread_id(f"threads/{text}")) is None or text.startswith(names.thread(thread_id))
    assert (label := names.parse_label(text)) is None or names.label(label) == text
    assert (stamp := items.Stamp.parse(text)) is None or str(stamp) == text
    world = scene().clone()
    world.bucket.write(text, b"", True)
    saver = world.open(TigrisSaver)
    list(saver.threads())
    survives(saver.forks, lambda: saver.sweep(0), lambda: saver.sweep(grace_seconds=0))
    use_items(world)


def bodies(areas):
    return [key for key in scene().keys() if key.startswith(areas) and scene().bucket.read(key).data]


def fuzz_record(areas, data):
    """The first byte chooses the object, and the rest is its content before compression."""
    world, choices = scene().clone(), bodies(areas)
    key = choices[sum(data[:1]) % len(choices)]
    plant(world.bucket, key, deltas.compress(data[1:]))
    use_thread(world, key.split("/")[1]) if key.startswith("threads/") else use_items(world)


BASE = prose(1, 600).encode()


def fuzz_deltas(data):
    with suppress(ValueError):
        assert len(deltas.patch(BASE, data, 10_000)) <= 10_000
    at = sum(data[:20])
    value = BASE[:at] + data + BASE[at + sum(data[20:22]) :]
    assert deltas.patch(BASE, deltas.diff(BASE, value), len(value)) == value


def records(*areas):
    def corpus():
        return [bytes([number]) + content_of(scene().bucket, key) for number, key in enumerate(bodies(areas))]

    return functools.partial(fuzz_record, areas), corpus


TARGETS = {
    "keys": (fuzz_keys, lambda: [key.encode() for key in scene().keys()]),
    "manifests": records("threads/"),
    "deltas": (fuzz_deltas, lambda: [deltas.diff(BASE, value) for value in (BASE + b"more", b"new" + BASE[500:])]),
    "items": records("store/", "cache/"),
}
ODD = [None, True, -1, 2**63, 1e300, float("nan"), "", "z" * 100, b"", b"\x01", [], {}, ["msgpack", b"\x01"]]


def reshaped(value, generator):
    """One field replaced. Few changes of bytes leave a record that parses."""
    if not (isinstance(value, list | dict) and value) or generator.random() < 0.15:
        return generator.choice(ODD)
    at = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[at] = reshaped(value[at], generator)
    return value


def mutate(data, generator):
    return data[:1] + ormsgpack.packb(reshaped(ormsgpack.unpackb(data[1:]), generator))


def main(name, *flags):
    import random

    import atheris

    def mutator(data, most, seed):
        with suppress(ValueError, TypeError):
            if name in ("manifests", "items") and seed % 2:
                return mutate(data, random.Random(seed))[:most]
        return atheris.Mutate(data, most)

    logging.disable()
    target, corpus = TARGETS[name]
    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(corpus()):
            Path(folder, str(number)).write_bytes(data)
        for module in [module for name, module in sys.modules.items() if name.startswith("langgraph_tigris._")]:
            for function in _functions(module):
                atheris.instrument_func(function)
        atheris.Setup([name, *flags, folder], target, custom_mutator=mutator)
        atheris.Fuzz()


def _functions(module):
    own = [each for each in vars(module).values() if getattr(each, "__module__", None) == module.__name__]
    members = [member for each in own if isinstance(each, type) for member in vars(each).values()]
    return [each for each in own + members if type(each) is type(_functions)]


if __name__ == "__main__":
    main(*sys.argv[1:])
