"""Opening and filling each store, and judging its searches."""

import itertools
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy
import psycopg
from langgraph.store.base import PutOp
from langgraph.store.postgres import PostgresStore
from obstore.store import S3Store

from benchmarks.harness import BUCKET, OURS, POSTGRES, median, metered, postgres_url, prose
from benchmarks.lance import LanceStore
from benchmarks.servers import scratch
from langgraph_tigris import TigrisStore

LANCE = "lancedb"
DIMS, GROUPS = 384, 50


def item(number):
    return {"text": f"{number} {prose(number, 30)}", "group": number % GROUPS}


def puts(namespace, numbers):
    return (PutOp(namespace, str(number), item(number)) for number in numbers)


def new_queries():
    return (f"{number} query" for number in itertools.count(10**9))


def vector(number):
    return numpy.random.default_rng(number).standard_normal(DIMS, numpy.float32)


def embed(texts):
    """A random vector for the number that a text starts with, so that no model's time is in the figures."""
    return [vector(int(text.partition(" ")[0])).tolist() for text in texts]


INDEX = {"dims": DIMS, "embed": embed, "fields": ["text"]}


def open_store(name, port, index=INDEX, **options):
    """A new store with nothing cached, for a `with` block."""
    if name == OURS:
        return TigrisStore.from_conn_string(BUCKET, endpoint_url=f"http://127.0.0.1:{port}", index=index, **options)
    if name == POSTGRES:
        exact = index and index | {"ann_index_config": {"kind": "flat"}}
        return PostgresStore.from_conn_string(postgres_url(port), index=exact)
    return closing(LanceStore(port, index))


def cold_store(name, wire, work, samples=3, **options):
    """The median of `work(store)` on new stores."""

    def once():
        with open_store(name, wire.port, **options) as store:
            return metered(wire, work, store)

    return median(once() for _ in range(samples))


def _put_singly(store, ops):
    store.setup()
    for op in ops:
        store.put(op.namespace, op.key, op.value)


def _copy_into_postgres(port, ops):
    """The rows that PostgresStore would write. COPY is several times quicker than its batches."""
    with psycopg.connect(postgres_url(port), autocommit=True) as database, database.cursor() as cursor:
        while batch := list(itertools.islice(ops, 1000)):
            with cursor.copy("copy store (prefix, key, value) from stdin") as copy:
                for op in batch:
                    copy.write_row((".".join(op.namespace), op.key, json.dumps(op.value)))
            with cursor.copy("copy store_vectors (prefix, key, field_name, embedding) from stdin binary") as copy:
                for op, values in zip(batch, embed(op.value["text"] for op in batch), strict=True):
                    # pgvector's binary form is the length, two unused bytes, and the floats.
                    copy.write_row((".".join(op.namespace), op.key, "text", struct.pack(f">H2x{DIMS}f", DIMS, *values)))
        cursor.execute("vacuum analyze")


def fill(name, port, ops):
    """Ours takes ordinary puts and no sweep. A peer takes bulk writes, and then its usual upkeep."""
    with open_store(name, port) as store:
        if name == OURS:
            _put_singly(store, ops)
        elif name == LANCE:
            store.load(list(ops))
        else:
            store.setup()
            _copy_into_postgres(port, ops)


def _bytes_written():
    return int(Path("/proc/self/io").read_text().partition("wchar:")[2].split()[0])


def fill_through_folder(port, ops, index=INDEX):
    """Fill ours by ordinary puts into a folder, which is quicker than HTTP, and upload its objects unchanged.

    The bytes written are those that the kernel counted for this process during the puts.
    """
    bucket = S3Store(BUCKET, endpoint=f"http://127.0.0.1:{port}", client_options={"allow_http": True})
    with scratch() as folder:
        before = _bytes_written()
        with TigrisStore.from_conn_string(folder, index=index) as store:
            _put_singly(store, ops)
        written = _bytes_written() - before

        def upload(path):
            data = path.read_bytes()
            bucket.put(str(path.relative_to(folder)), data, use_multipart=False)
            return len(data)

        with ThreadPoolExecutor(8) as pool:
            sizes = list(pool.map(upload, filter(Path.is_file, Path(folder).rglob("*"))))
    return {
        "objects": len(sizes),
        "kB stored": sum(sizes) / 1000,
        "kB written": written / 1000,
        "written, times its size": written / sum(sizes),
    }


def accuracy(vectors, query_vectors, answers):
    """Compare each query's ten results with numpy's brute force. An item's key is its row in `vectors`."""
    vectors, query_vectors = (numpy.array(each, numpy.float64) for each in (vectors, query_vectors))
    for each in (vectors, query_vectors):
        each /= numpy.linalg.norm(each, axis=1, keepdims=True)
    hits, error = 0, 0.0
    for scores, answer in zip(query_vectors @ vectors.T, answers, strict=True):
        rows = [int(result.key) for result in answer]
        assert len(set(rows)) == 10
        # An item that ties with the tenth best, as far as float32 can tell, is as right as that one.
        hits += int((scores[rows] >= numpy.sort(scores)[-10] - 1e-6).sum())
        error = max(error, float(abs(scores[rows] - [result.score for result in answer]).max()))
    return {"recall at 10": hits / (10 * len(answers)), "largest score error": error, "queries": len(answers)}
