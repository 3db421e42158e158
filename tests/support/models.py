"""Scripted stand-ins for models."""

import re
import zlib

from langchain_core.embeddings import Embeddings


class Words(Embeddings):
    """Texts are near when they share words."""

    def __init__(self, dims=64):
        self.dims, self.embedded = dims, []

    @property
    def index(self):
        return {"dims": self.dims, "embed": self}

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        vector = [0.0] * self.dims
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % self.dims] += 1
        return vector
