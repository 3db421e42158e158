"""How often a semantic search finds the true ten nearest. The first run downloads all-MiniLM-L6-v2."""

import ast
import random
import re
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy
from langgraph.store.base import PutOp

from benchmarks.harness import OURS, backend, median, metered
from benchmarks.items import INDEX, accuracy, fill_through_folder, open_store, vector

MODEL = "Xenova/all-MiniLM-L6-v2"
ITEMS, QUERIES = 12_000, 100
NAMESPACE = ("recall",)
# The items' vectors are 18 MB, so the small cache cannot hold them whole.
CACHES = {"default cache": {}, "8 MiB cache": {"cache_bytes": 8 << 20}}


def _documentation():
    yield from topics.values()
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("*/*.py")]):
        if path.parent.name not in ("test", "site-packages"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    yield ast.get_docstring(node) or ""


def _sentences(count):
    """Distinct sentences from Python's own manual and docstrings."""
    sentences = {part for text in _documentation() for part in re.split(r"(?<=\.) ", " ".join(text.split()))}
    return random.Random(0).sample(sorted(each for each in sentences if 5 <= len(each.split()) <= 60), count)


def _minilm(texts):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    for text in texts:
        ids = numpy.array([encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        yield model.run(None, inputs)[0][0].mean(axis=0)


def _recall(label, texts, vectors):
    """The last texts are the queries, and are not stored."""
    by_text, card = dict(zip(texts, vectors, strict=True)), {}
    index = INDEX | {"embed": lambda batch: [by_text[text].tolist() for text in batch]}
    ops = (PutOp(NAMESPACE, str(row), {"text": text}) for row, text in enumerate(texts[:ITEMS]))

    def search(store, text, answers):
        answers.append(store.search(NAMESPACE, query=text))

    with backend(OURS) as (wire, _):
        fill_through_folder(wire.port, ops, index)
        for cache, options in CACHES.items():
            with open_store(OURS, wire.port, index, **options) as store:
                answers = []
                figures = median(metered(wire, search, store, text, answers) for text in texts[ITEMS:])
            card[f"{label}, {cache}"] = accuracy(vectors[:ITEMS], vectors[ITEMS:], answers) | figures
    return card


def recall():
    """Real sentences and random vectors. The store is filled in a folder, whose objects are uploaded unchanged."""
    texts = _sentences(ITEMS + QUERIES)
    card = _recall("sentences", texts, list(_minilm(texts)))
    return {OURS: card | _recall("random vectors", texts, [vector(row) for row in range(len(texts))])}
