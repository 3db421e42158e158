"""Scripted stand-ins for models."""

import re
import zlib

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage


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


class _Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def model_that_calls(*calls):
    """In each turn it calls the next tool, given as a name and its arguments, and then says that it is done."""
    requests = (AIMessage("", tool_calls=[{"name": name, "args": args, "id": "1"}]) for name, args in calls)
    return _Scripted(messages=(message for request in requests for message in (request, "Done.")))
