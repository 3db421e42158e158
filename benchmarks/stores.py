"""The store beside PostgresStore with pgvector and LanceDB, with random vectors of 384 dimensions."""

import itertools
import statistics
from functools import partial

from benchmarks.harness import OURS, POSTGRES, backend, median, metered, percentiles
from benchmarks.items import (
    GROUPS,
    LANCE,
    accuracy,
    cold_store,
    embed,
    fill,
    fill_through_folder,
    item,
    new_queries,
    open_store,
    puts,
    vector,
)

SIZES, LARGE, BATCH = (100, 1000, 10_000), 100_000, 1000
USERS, ITEMS_A_USER = 10_000, 20
# LanceDB takes ten times as long over a write, so its 99th percentile is only the worst of a few.
WRITES = {OURS: 200, POSTGRES: 200, LANCE: 15}
QUERIES = {OURS: 50, POSTGRES: 10, LANCE: 10}


def _reads(namespace, size):
    """Each kind of read, as a function of a store. No query is asked twice."""
    queries = new_queries()

    def get(store):
        assert store.get(namespace, str(size // 3)).value == item(size // 3)

    def newest(store):
        assert len(store.search(namespace)) == 10

    def filtered(store):
        groups = [result.value["group"] for result in store.search(namespace, filter={"group": 7})]
        assert groups == [7] * min(10, len(range(7, size, GROUPS)))

    def semantic(store):
        assert len(store.search(namespace, query=next(queries))) == 10

    return {read.__name__: read for read in (get, newest, filtered, semantic)}


def _cold_and_warm(name, wire, reads):
    card = {}
    for label, read in reads.items():
        card[f"{label}, cold"] = cold_store(name, wire, read)
        with open_store(name, wire.port) as reader:
            read(reader)
            card[f"{label}, warm"] = median(metered(wire, read, reader) for _ in range(5))
    return card


def _spread(runs):
    """The medians, and what they hide: the few writes that also merge."""
    mean_requests = statistics.mean(run["requests"] for run in runs)
    return median(runs) | percentiles(run["ms"] for run in runs) | {"mean requests": mean_requests}


def _writes(name, wire, namespace, size, samples):
    numbers = range(size, size + samples)
    with open_store(name, wire.port) as writer:
        writer.put(namespace, "0", item(0))
        card = {"put": _spread([metered(wire, writer.put, namespace, str(n), item(n)) for n in numbers])}
        assert writer.get(namespace, str(size)).value == item(size)
        card["delete"] = _spread([metered(wire, writer.delete, namespace, str(n)) for n in numbers])
        assert writer.get(namespace, str(size)) is None
    return card


def _labelled(label, card):
    return {f"{label}: {work}": figures for work, figures in card.items()}


def _store(name):
    card = {}
    with backend(name) as (wire, _):
        for size in SIZES:
            namespace = (f"size-{size}",)
            fill(name, wire.port, puts(namespace, range(size)))
            card |= _labelled(size, _cold_and_warm(name, wire, _reads(namespace, size)))
        card |= _labelled(size, _writes(name, wire, namespace, size, WRITES[name]))
        with open_store(name, wire.port) as writer:
            writer.get(namespace, "0")
            batch = list(puts(namespace, range(2 * size, 2 * size + BATCH)))
            card[f"{size}: batch of {BATCH}"] = metered(wire, writer.batch, batch)
    return card


def store():
    """Reads at each size, and then writes at the largest. Every semantic search is exact."""
    return {name: _store(name) for name in (OURS, POSTGRES, LANCE)}


def _large_search(name, wire, namespace, vectors):
    semantic = _reads(namespace, LARGE)["semantic"]
    queries, answers = list(itertools.islice(new_queries(), 1, QUERIES[name] + 1)), []
    with open_store(name, wire.port) as reader:
        semantic(reader)
        warm = median(
            metered(wire, lambda text: answers.append(reader.search(namespace, query=text)), text) for text in queries
        )
    return {
        "semantic, cold": cold_store(name, wire, semantic),
        "semantic, warm": warm | accuracy(vectors, embed(queries), answers),
    }


def large_store():
    """100,000 items, with the default cache. Ours is filled in a folder, whose objects are uploaded unchanged.

    The peers search exactly. LanceDB is then given a vector index, which is usual at this size, and searches again.
    """
    namespace, vectors, cards = ("large",), [vector(number) for number in range(LARGE)], {}
    for name in (OURS, POSTGRES, LANCE):
        with backend(name) as (wire, _):
            card = cards[name] = {}
            if name == OURS:
                card["filling"] = fill_through_folder(wire.port, puts(namespace, range(LARGE)))
            else:
                fill(name, wire.port, puts(namespace, range(LARGE)))
            card["get, cold"] = cold_store(name, wire, _reads(namespace, LARGE)["get"])
            card |= _large_search(name, wire, namespace, vectors)
            if name == LANCE:
                with open_store(name, wire.port) as writer:
                    writer.index_vectors(namespace)
                card |= _labelled("indexed", _large_search(name, wire, namespace, vectors))
    return cards


def _users(name, users):
    """User 0 has the same items however many others there are."""

    def list_namespaces(store):
        assert len(store.list_namespaces(limit=10)) == 10

    def search_all(store):
        number = users * ITEMS_A_USER // 2
        assert store.search(("users",), query=item(number)["text"])[0].key == str(number)

    ops = itertools.chain.from_iterable(
        puts(("users", str(user)), range(user * ITEMS_A_USER, (user + 1) * ITEMS_A_USER)) for user in range(users)
    )
    with backend(name) as (wire, _):
        (fill_through_folder if name == OURS else partial(fill, name))(wire.port, ops)
        reads = _reads(("users", "0"), ITEMS_A_USER)
        card = _cold_and_warm(name, wire, {label: reads[label] for label in ("get", "semantic")})
        if users > 1:
            card["list 10 namespaces, cold"] = cold_store(name, wire, list_namespaces, samples=1)
            card["search across all, cold"] = cold_store(name, wire, search_all, samples=1)
        card |= _writes(name, wire, ("users", "0"), ITEMS_A_USER, 10)
    return _labelled(f"{users} user(s)", card)


def many_users():
    """One user's work, alone and among 10,000. Ours is filled in a folder, whose objects are uploaded unchanged.

    LanceDB is left out, since it has no namespaces to list or to search across.
    """
    return {name: _users(name, 1) | _users(name, USERS) for name in (OURS, POSTGRES)}
