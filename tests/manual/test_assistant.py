"""examples/assistant.py with a scripted model. Each turn opens everything anew, as a restart does."""

import asyncio
import json
import os

import pytest
from langchain_core.language_models import SimpleChatModel

from examples import assistant
from langgraph_tigris import EncryptionError
from tests.support.graphs import encrypted, on, prose, values
from tests.support.models import Words

FACTS = {
    "I live in Leeds": {"home": "Their home town is Leeds"},
    "I moved to Porto": {"home": "Their home town is Porto"},
    "Peanuts make me ill": {"allergy": "Allergic to peanuts"},
    "I got a spaniel": {"pet": "Owns a spaniel called Miso"},
    "I fix teeth": {"job": "Works as a dentist"},
}


class Scripted(SimpleChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *_, **__):
        if messages[0].text == assistant.EXTRACT:
            return json.dumps(FACTS.get(messages[-1].text, {}))
        return "a summary" if messages[0].text.startswith("Summarise") else messages[0].text


def speaker(backend, embeddings):
    def say(text, user_id="ann"):
        options = {"serde": encrypted(), **backend.options}
        return asyncio.run(assistant.converse(backend.url, user_id, text, Scripted(), embeddings, **options))

    for text in FACTS:
        say(text)
    return say


@pytest.mark.parametrize("kind", ["folder", "minio"])
def test_the_assistant(make_backend, kind, monkeypatch):
    backend = make_backend(kind)
    say = speaker(backend, Words())
    say("I live in Leeds", "bob")
    reply = say("Which is my home town?")
    assert reply.startswith("Facts: ['Their home town is Porto (noted 2")
    assert "Leeds" not in reply
    before = backend.keys()
    assert say("/why").endswith(reply)
    # The tickets of the earlier runs may have gone meanwhile.
    assert set(backend.remains()) <= set(before)
    assert all("/locks/" in key for key in set(before) - set(backend.remains()))

    say(prose(1, 400))
    state = values(backend.saver(serde=encrypted()), on("chat-ann"))
    assert (state["summary"], len(state["messages"])) == ("a summary", 2)
    with pytest.raises(EncryptionError):
        backend.store().get(("facts", "ann"), "home")

    assert say("/delete my data") == "Erased 1 thread(s) and 4 fact(s). Unreached: []"
    # An empty pack stays for a week, to stop a merge that is under way from bringing the facts back.
    # An empty fence does the same for a run, until a sweep.
    left = [(meta.size, meta.key.split("/")[-1][:6]) for meta in backend.objects() if "ann" in meta.key]
    assert left == [(0, "1-pack"), (len("erased"), "!fence")]
    monkeypatch.setattr("langgraph_tigris._checkpoints.thread_listing.ThreadListing.last_activity", 0.0)
    assert say("/why", "bob") == "There is no answer to explain."


@pytest.mark.skipif(not os.environ.get("TEST_REAL_EMBEDDINGS"), reason="needs sentence-transformers and a download")
def test_recall_with_a_real_embedding_model(make_backend):
    from sentence_transformers import SentenceTransformer

    model, embeddings = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"), Words()
    embeddings.embed_query = lambda text: model.encode(text).tolist()
    say = speaker(make_backend("folder"), embeddings)
    questions = {
        "Which city am I based in?": "Their home town is Porto",
        "Is there any food I should avoid?": "Allergic to peanuts",
        "What is my dog's name?": "Owns a spaniel",
        "What is my profession?": "Works as a dentist",
    }
    assert [question for question, fact in questions.items() if not say(question).startswith(f"Facts: ['{fact}")] == []
