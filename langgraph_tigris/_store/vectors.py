"""Semantic search: the `index=` option, and embedding items and queries."""

import importlib.util
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path

from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError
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

    def embed_each(self, lists: list[list[str]]) -> Op[list[list[bytes]]]:
        """The vectors of each list of texts, from one call of the model."""
        if not (texts := list(dict.fromkeys(text for each in lists for text in each))):
            return [[] for _ in lists]
        model = self.embeddings
        vectors = yield from one(Call(lambda: model.embed_documents(texts), lambda: model.aembed_documents(texts)))
        if len(vectors) != len(texts):
            raise ConfigurationError(f"The embedding model gave {len(vectors)} vectors for {len(texts)} texts.")
        by_text = dict(zip(texts, map(self._pack, vectors), strict=True))
        return [[by_text[text] for text in each] for each in lists]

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
