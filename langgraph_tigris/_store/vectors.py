"""Semantic search: embedding items and queries, and scoring one against the other."""

import importlib.util
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path

from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError
from langgraph_tigris._format.records import Item
from langgraph_tigris._io.requests import Call, Op
from langgraph_tigris._io.waves import one

_FLOAT32 = "<f4"
# IndexConfig's, then those of PostgresStore and SqliteStore. LangGraph's stores add the last two to their own copy.
_OPTIONS = ("dims", "embed", "fields", "distance_type", "ann_index_config", "text_fields")
_DERIVED = ("__tokenized_fields", "__estimated_num_vectors")


class Index:
    def __init__(self, config: IndexConfig) -> None:
        if importlib.util.find_spec("numpy") is None:
            raise ConfigurationError("Semantic search needs numpy. Install this package's `search` extra.")
        from langgraph_tigris._store.distances import BY_TYPE

        given: dict[str, Any] = dict(config)
        dims, fields = given.get("dims"), given.get("fields") or given.get("text_fields") or ["$"]
        if not isinstance(dims, int) or dims < 1 or config.get("embed") is None:
            raise InvalidArgumentError("index needs `dims`, the length of a vector, and `embed`.")
        self.dims = dims
        self.fields = [fields] if isinstance(fields, str) else fields
        self.embeddings = ensure_embeddings(config["embed"])
        self.distance = BY_TYPE.get(str(given.get("distance_type")), BY_TYPE["cosine"])
        for remark in _without_effect(given, BY_TYPE):
            warnings.warn(f"In index=, {remark}.", stacklevel=3)

    def texts(self, value: Mapping[str, Any], fields: Literal[False] | Sequence[str] | None) -> list[str]:
        paths = self.fields if fields is None else [fields] if isinstance(fields, str) else fields or ()
        return list(dict.fromkeys(text for path in paths for text in get_text_at_path(dict(value), path)))

    def embed(self, texts: list[str]) -> Op[dict[str, bytes]]:
        if not texts:
            return {}
        model = self.embeddings
        vectors = yield from one(Call(lambda: model.embed_documents(texts), lambda: model.aembed_documents(texts)))
        if len(vectors) != len(texts):
            raise ConfigurationError(f"The embedding model gave {len(vectors)} vectors for {len(texts)} texts.")
        return dict(zip(texts, map(self._pack, vectors), strict=True))

    def embed_query(self, query: str) -> Op[bytes]:
        model = self.embeddings
        return self._pack((yield from one(Call(lambda: model.embed_query(query), lambda: model.aembed_query(query)))))

    def _pack(self, vector: Sequence[float]) -> bytes:
        import numpy

        array = numpy.asarray(vector, _FLOAT32)
        if array.shape != (self.dims,) or not numpy.isfinite(array).all():
            raise ConfigurationError(
                f"The embedding model gave {array.size} numbers, and index= asks for {self.dims} finite ones."
            )
        return array.tobytes()

    def scores(self, query: bytes, items: Mapping[str, Item]) -> dict[str, float]:
        """For each item with vectors, the score of its nearest."""
        import numpy

        from langgraph_tigris._store.distances import squared_lengths

        owners = [name for name, item in items.items() for _ in item.vectors]
        vectors = [vector for item in items.values() for vector in item.vectors]
        for name, vector in zip(owners, vectors, strict=True):
            if len(vector) != len(query):
                raise ConfigurationError(
                    f"Item {name!r} was embedded with {len(vector) // 4} dimensions, and index= has {self.dims}. "
                    "Go back to that model, or put the items again to embed them with this one."
                )
        matrix = numpy.frombuffer(b"".join(vectors), _FLOAT32).reshape(-1, self.dims)
        scores = self.distance(matrix, numpy.frombuffer(query, _FLOAT32), squared_lengths(matrix))
        best: dict[str, float] = {}
        for name, score in zip(owners, scores.tolist(), strict=True):
            best[name] = max(score, best.get(name, score))
        return best


def _without_effect(config: Mapping[str, Any], distances: Collection[str]) -> Iterator[str]:
    for name in config:
        if name not in (*_OPTIONS, *_DERIVED):
            yield f"{name!r} is not an option and has no effect. The options are {', '.join(_OPTIONS)}"
    if (distance := config.get("distance_type")) is not None and str(distance) not in distances:
        yield f"distance_type {distance!r} is not one of {', '.join(distances)}, so cosine is used"
    if config.get("ann_index_config") not in (None, {}, {"kind": "flat"}):
        yield "ann_index_config has no effect: every search is exact, on float32 vectors"
    if config.get("fields") and config.get("text_fields") not in (None, config["fields"]):
        yield "text_fields has no effect beside fields"
