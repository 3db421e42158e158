"""LanceDB on the bucket, behind as much of BaseStore as the benchmarks call. Each namespace is a table."""

import time
from datetime import timedelta
from types import SimpleNamespace

import lancedb
import pyarrow
from lancedb.index import BTree, IvfSq
from langgraph.store.base import PutOp

from benchmarks.harness import BUCKET

COLUMNS = ["key", "text", "group", "updated_at"]


def _item(row):
    score = 1 - row["_distance"] if "_distance" in row else None
    return SimpleNamespace(key=row["key"], value={"text": row["text"], "group": row["group"]}, score=score)


class LanceStore:
    def __init__(self, port, index):
        self._index, self._tables = index, {}
        self._database = lancedb.connect(
            f"s3://{BUCKET}/lance",
            storage_options={"endpoint": f"http://127.0.0.1:{port}", "allow_http": "true", "region": "us-east-1"},
            # Like the other stores, it must see another process's write at once.
            read_consistency_interval=timedelta(0),
        )

    def close(self):
        self._tables.clear()

    def _table(self, namespace):
        if namespace not in self._tables:
            self._tables[namespace] = self._database.open_table(".".join(namespace))
        return self._tables[namespace]

    def _rows(self, ops):
        rows = pyarrow.Table.from_pylist([op.value | {"key": op.key, "updated_at": time.time()} for op in ops])
        vectors = self._index["embed"]([op.value["text"] for op in ops])
        return rows.append_column("vector", pyarrow.array(vectors, pyarrow.list_(pyarrow.float32(), len(vectors[0]))))

    def load(self, ops):
        """Make a table in one write, so that it needs no compaction, and index its keys."""
        table = self._database.create_table(".".join(ops[0].namespace), self._rows(ops))
        table.create_index("key", config=BTree())

    def index_vectors(self, namespace):
        """Searches are exact until this is called."""
        self._table(namespace).create_index("vector", config=IvfSq(distance_type="cosine"))

    def batch(self, ops):
        merge = self._table(ops[0].namespace).merge_insert("key")
        merge.when_matched_update_all().when_not_matched_insert_all().execute(self._rows(ops))

    def put(self, namespace, key, value):
        self.batch([PutOp(namespace, key, value)])

    def delete(self, namespace, key):
        self._table(namespace).delete(f"key = '{key}'")

    def get(self, namespace, key):
        rows = self._table(namespace).search().where(f"key = '{key}'").select(COLUMNS).limit(1).to_list()
        return _item(rows[0]) if rows else None

    def search(self, namespace, query=None, filter=None):
        table = self._table(namespace)
        if query:
            search = table.search(self._index["embed"]([query])[0]).distance_type("cosine")
            # With a vector index, this scores the best candidates exactly. Without one, it changes nothing.
            search = search.refine_factor(2).select([*COLUMNS, "_distance"])
        else:
            search = table.search().select(COLUMNS).order_by([{"column_name": "updated_at", "ascending": False}])
        if filter:
            search = search.where(" AND ".join(f"`{field}` = {value}" for field, value in filter.items()))
        return [_item(row) for row in search.limit(10).to_list()]
