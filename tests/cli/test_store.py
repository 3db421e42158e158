"""The `store` commands say when what they show is not the whole answer."""

import json

import pytest

from tests.support.models import Words


@pytest.fixture
def sh(memory, shell_on):
    for user in ("ann", "bob"):
        memory.store().put(("users", user), "k", {"text": "x" * 300})
    return shell_on(memory)


@pytest.mark.parametrize("command", ["list", "search", "namespaces"])
def test_a_cut_or_empty_listing_says_so(sh, command):
    cut = sh("store", command, "--limit", 1, "--json")
    assert (len(json.loads(cut.out)), "Raise --limit" in cut.err) == (1, True)
    assert sh("store", command, "--limit", 2).err == ""
    assert "matches" in sh("store", command, "user").err


def test_what_could_be_misread(sh, monkeypatch):
    assert "x..." in sh("store", "list").out
    assert "only in `store namespaces`" in sh("store", "list", "users.*").err
    assert "not JSON" in sh("store", "search", "--filter", "", code=2).err
    assert "twice" in sh("store", "search", "--filter", '{"n": {"$gt": 1}, "n": {"$lt": 5}}', code=2).err
    assert "empty" in sh("store", "search", "--query", "", code=2).err
    monkeypatch.setenv("LANGGRAPH_TIGRIS_EMBED", "scripted:words")
    monkeypatch.setenv("LANGGRAPH_TIGRIS_EMBED_DIMS", "64")
    monkeypatch.setattr("langgraph_tigris._store.vectors.ensure_embeddings", lambda name: Words())
    assert "lack of a vector: 2 items" in sh("store", "search", "--query", "x").err


def test_a_query_needs_no_model(sh, memory):
    memory.store().put(("users", "ann"), "allergy", {"text": "No peanuts"})
    memory.store().put(("users", "ann"), "newest", {"text": "Likes tea"})
    found = sh("store", "search", "users.ann", "--query", "Peanut", "--json")
    assert [item["key"] for item in json.loads(found.out)] == ["allergy", "newest", "k"]
    assert "no word of --query: 2 items" in found.err


@pytest.mark.parametrize("depth", [500, 5000])
def test_a_deep_filter_is_refused(sh, depth):
    assert "100 levels" in sh("store", "search", "--filter", '{"a":' * depth + "1" + "}" * depth, code=2).err
