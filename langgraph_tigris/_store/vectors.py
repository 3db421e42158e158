"""Semantic search: the `index=` option, and embedding items and queries."""

import asyncio
import importlib.util
import threading
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal, TypeVar

from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path
from langgraph.store.base.embed import EmbeddingsLambda

from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError
from langgraph_tigris._io.requests import Call, Op
from langgraph_tigris._io.waves import one
from langgraph_tigris._store.texts import as_json

T = TypeVar("T")

_FLOAT32 = "<f4"
# IndexConfig's, then those of PostgresStore and SqliteStore. LangGraph's stores add the last two to their own copy.
_OPTIONS = ("dims", "embed", "fields", "distance_type", "ann_index_config", "text_fields")
_DERIVED = ("__tokenized_fields", "__estimated_num_vectors")
_ANN_KINDS = ("hnsw", "ivfflat", "flat")
_LOOP_SECONDS = 2.0


class Index:
    def __init__(self, config: IndexConfig) -> None:
        if importlib.util.find_spec("numpy") is None:
            raise ConfigurationError("Semantic search needs numpy. Install this package's `search` extra.")
        from langgraph_tigris._store.distances import BY_TYPE

        given: dict[str, Any] = dict(config)
        _check_options(given, BY_TYPE)
        dims, fields = given.get("dims"), given.get("fields") or given.get("text_fields") or ["$"]
        if not isinstance(dims, int) or dims < 1 or config.get("embed") is None:
            raise InvalidArgumentError("index needs `dims`, the length of a vector, and `embed`.")
        self.dims = dims
        self.fields = [fields] if isinstance(fields, str) else fields
        self.embeddings = ensure_embeddings(config["embed"])
        self.distance = BY_TYPE[given.get("distance_type") or "cosine"]
        self._loop: asyncio.AbstractEventLoop | None = None
        self.note_loop()

    def note_loop(self) -> None:
        """Remember the application's event loop, to which an async model's client may be tied."""
        if not (self._loop and self._loop.is_running()):
            self._loop = asyncio._get_running_loop()

    def texts(self, value: Mapping[str, Any], fields: Literal[False] | Sequence[str] | None) -> list[str]:
        paths = self.fields if fields is None else [fields] if isinstance(fields, str) else fields or ()
        plain = as_json(value) if paths else {}
        return list(dict.fromkeys(text for path in paths for text in get_text_at_path(plain, path)))

    def embed_each(self, lists: list[list[str]]) -> Op[list[list[bytes]]]:
        """The vectors of each list of texts, from one call of the model."""
        if not (texts := list(dict.fromkeys(text for each in lists for text in each))):
            return [[] for _ in lists]
        model = self.embeddings
        vectors = yield from self._ask(lambda: model.embed_documents(texts), lambda: model.aembed_documents(texts))
        if len(vectors) != len(texts):
            raise ConfigurationError(f"The embedding model gave {len(vectors)} vectors for {len(texts)} texts.")
        by_text = dict(zip(texts, map(self._pack, vectors), strict=True))
        return [[by_text[text] for text in each] for each in lists]

    def embed_query(self, query: str) -> Op[bytes]:
        model = self.embeddings
        return self._pack((yield from self._ask(lambda: model.embed_query(query), lambda: model.aembed_query(query))))

    def _ask(self, function: Callable[[], T], afunction: Callable[[], Coroutine[Any, Any, T]]) -> Op[T]:
        """A sync caller, such as a sync node of an async graph, can use a model that is only async."""
        is_async = isinstance(self.embeddings, EmbeddingsLambda) and not hasattr(self.embeddings, "func")
        # A sync call that is made on the loop itself holds it up, so the model cannot run there.
        loop = None if self._loop is asyncio._get_running_loop() else self._loop

        def blocking() -> T:
            if not is_async:
                with suppress(NotImplementedError):
                    return function()
            if loop and _is_free(loop):
                return asyncio.run_coroutine_threadsafe(afunction(), loop).result()
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, afunction()).result()

        return (yield from one(Call(blocking, afunction)))

    def _pack(self, vector: Sequence[float]) -> bytes:
        import numpy

        array = numpy.asarray(vector, _FLOAT32)
        if array.shape != (self.dims,) or not numpy.isfinite(array).all():
            raise ConfigurationError(
                f"The embedding model gave {array.size} numbers, and index= asks for {self.dims} finite ones."
            )
        return array.tobytes()


def _is_free(loop: asyncio.AbstractEventLoop) -> bool:
    """Say that a notebook calls `graph.invoke`, and a node searches from another thread. The loop waits for us."""
    if not loop.is_running():
        return False
    answered = threading.Event()
    loop.call_soon_threadsafe(answered.set)
    return answered.wait(_LOOP_SECONDS)


def _check_options(config: Mapping[str, Any], distances: Collection[str]) -> None:
    for name in config:
        if name not in (*_OPTIONS, *_DERIVED):
            raise InvalidArgumentError(f"{name!r} is not an option of index=. The options are {', '.join(_OPTIONS)}.")
    if (distance := config.get("distance_type")) not in (None, *distances):
        raise InvalidArgumentError(f"distance_type must be one of {', '.join(distances)}, not {distance!r}.")
    # It tells PostgreSQL how to come close to the nearest items. An exact search meets any such setting.
    ann = config.get("ann_index_config") or {}
    if not isinstance(ann, Mapping) or ann.get("kind") not in (None, *_ANN_KINDS):
        raise InvalidArgumentError(f"ann_index_config must be a dict whose kind is one of {', '.join(_ANN_KINDS)}.")
    if config.get("fields") and config.get("text_fields") not in (None, config["fields"]):
        raise InvalidArgumentError("In index=, fields and text_fields name different fields. Give only one of them.")
