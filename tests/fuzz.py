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
from langgraph_tigris._format import deltas, keys, names, pack_keys, packs
from langgraph_tigris._format.packs import Part
from langgraph_tigris._store import distances
from langgraph_tigris._upgrade.old_items import Stamp
from tests.support.graphs import counter, nested, on, prose, talk
from tests.support.items import put_old
from tests.support.planting import CODEC, content_of, plant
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
    put_old(saver, ("n", "m"), "old", {"text": "hello"}, ttl=300, vectors=[bytes(8)])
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


def use_items(world, cache_bytes=None):
    saver = world.open(TigrisSaver, serde=Serde(), cache_bytes=cache_bytes)
    store = saver.store(index=INDEX)
    survives(
        lambda: store.get(("n", "m"), "k"),
        lambda: store.search((), query="hello", filter={"text": {"$ne": 1}}),
        store.list_namespaces,
        saver.verify,
        store.sweep_ttl,
        saver.upgrade,
        lambda: saver.verify(repair=True),
        lambda: store.put(("n", "m"), "k", {"text": "again"}),
        lambda: saver.cache().get([(("n",), "k")]),
    )


def fuzz_keys(data):
    """A stray object under any key stops nothing, and what parses gives its key back."""
    text, layout = data.decode(errors="ignore"), keys.Keys("")
    assert (thread_id := layout.thread_id(f"threads/{text}")) is None or text.startswith(names.thread(thread_id))
    assert (label := names.parse_label(text)) is None or names.label(label) == text
    assert (stamp := Stamp.parse(text)) is None or text.startswith(f"{stamp.name}.{stamp.seq}.")
    assert (pack := pack_keys.split(text)) is None or pack[0] + str(pack[1]) == text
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


PACK_PARTS = [Part.HEAD, Part.ENTRIES, Part.VALUES, Part.QUANTIZED, Part.VECTORS]


def pack_sections():
    """The content of each section of a pack of one block, before compression. The head's sizes are filled in later."""
    seq, vector = f"{int(scene().now * 1e6):014x}00000000", bytes([0, 0, 128, 63]) * 2
    entries = [
        [b"k", seq, packs.PUT, 1.7e9, 1.7e9, 9e8, 2.6e9, False, 1, 2],
        [b"gone", seq, packs.DELETE],
        [b"old", seq, packs.REFRESH],
    ]
    head = [[b"n", b"m"], [[0, 3, 0, 0, 0]], 0, 2, 2.6e9, 2]
    values = [["msgpack", ormsgpack.packb({"text": "hello"})], None, None]
    return [*map(ormsgpack.packb, (head, entries, values)), distances.quantize(vector, 2), vector]


def fuzz_packs(data):
    """The first byte chooses the section, and the rest is its content. Checksums and sizes are made to fit."""
    world, contents, folder = scene().clone(), pack_sections(), pack_keys.folder("", ("n", "m"))
    contents[sum(data[:1]) % len(contents)] = data[1:]
    name = pack_keys.PackName(f"{int(world.now * 1e6):014x}00000000", "", 1, "0" * 8)

    def seal(part):
        content = deltas.compress(contents[part]) if part <= Part.VALUES else contents[part]
        return CODEC.seal("", packs.label(folder + name.stem, (part, 0)), content)

    entries, values, quantized, vectors = sections = [seal(part) for part in PACK_PARTS[1:]]
    with suppress(ValueError, TypeError, LookupError):
        head = ormsgpack.unpackb(contents[0])
        head[1][0][2:5], head[2] = [len(entries), len(values), len(vectors)], len(quantized)
        contents[0] = ormsgpack.packb(head)
    head = seal(Part.HEAD)
    name = name._replace(head_end=len(head), directory_end=len(head) + len(entries))
    world.bucket.write(folder + str(name), b"".join([head, *sections]), False)
    # With no cache, a search reads the quantized copy.
    use_items(world, 0 if len(data) % 2 else None)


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
    "packs": (fuzz_packs, lambda: [bytes([number]) + content for number, content in enumerate(pack_sections())]),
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
            if name in ("manifests", "items", "packs") and seed % 2:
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
