"""Whose a thread is, what an erasure takes with it, and what stays out of a checkpoint."""

import asyncio
from dataclasses import dataclass

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Command, interrupt

from langgraph_tigris import InvalidArgumentError, migrate, open_persistence
from tests.support.graphs import Review, chat, line, nested, on, talk
from tests.support.shell import Shell


@dataclass
class Caller:
    user_id: str


def sidebar(saver, user, **options):
    return [row.thread_id for row in saver.search_threads({"user_id": user}, **options)]


def assert_only_anns(saver):
    assert (sidebar(saver, "ann"), sidebar(saver, "manager")) == (["t"], [])
    for scan in (False, True):
        report = saver.erase("manager", scan=scan)
        assert report.threads == []
        assert [note.split(",")[0] for note in report.unreached] == ["Thread 't'"]
    assert saver.erase("ann").threads == ["t"]
    assert saver.erase("manager").unreached == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("by_id", [False, True])
def test_answering_an_interrupt_does_not_make_a_thread_yours(memory, durability, depth, by_id):
    paused = nested(memory.saver(), depth=depth).invoke({"text": "a"}, on("t", user_id="ann"), durability=durability)
    answer = Command(resume={paused["__interrupt__"][0].id: "yes"} if by_id else "yes")
    done = nested(memory.saver(), depth=depth).invoke(answer, on("t", user_id="manager"), durability=durability)
    assert done["answer"] == "yes"
    assert list(memory.saver().list(None, filter={"user_id": "manager"}))
    assert_only_anns(memory.saver())


def test_a_second_question_stays_in_her_inbox(judged):
    ask = ("ask", lambda state: {"answer": interrupt("first?") + interrupt("second?")})
    graph = line(Review, ask).compile(saver := judged.saver())

    async def main():
        await graph.ainvoke({"text": "a"}, on("t"), context=Caller("ann"))
        await graph.ainvoke(Command(resume="yes"), on("t"), context=Caller("manager"))
        assert [sidebar(saver, user, status="interrupted") for user in ("ann", "manager")] == [["t"], []]
        await graph.ainvoke(Command(resume="yes"), on("t"), context=Caller("manager"))

    asyncio.run(main())
    assert_only_anns(saver)


def test_editing_the_state_and_passing_a_static_pause(memory):
    graph = line(Review, ("refund", lambda state: {})).compile(saver := memory.saver(), interrupt_before=["refund"])
    graph.invoke({"text": "a"}, on("t", user_id="ann"))
    graph.update_state(on("t", user_id="manager"), {"text": "b"})
    graph.invoke(None, on("t", user_id="manager"))
    assert_only_anns(saver)


def test_sending_input_does_make_it_yours(memory):
    graph = nested(saver := memory.saver())
    graph.invoke({"text": "a"}, on("t", user_id="ann"))
    graph.invoke(Command(resume="yes"), on("t", user_id="bob"))
    graph.invoke({"text": "b"}, on("t", user_id="bob"))
    assert sidebar(saver, "bob") == ["t"]
    assert (saver.erase("bob").threads, saver.get_tuple(on("t"))) == (["t"], None)


def test_any_indexed_field_and_a_field_that_the_resume_adds(memory):
    graph = nested(saver := memory.saver(index_fields=["customer", "approver"]))
    graph.invoke({"text": "a"}, on("t", customer="ann"))
    graph.invoke(Command(resume="yes"), on("t", customer="manager", approver="manager"))
    assert len(saver.search_threads({"customer": "ann", "approver": "manager"})) == 1
    assert saver.erase("manager", field="customer").threads == []


@pytest.mark.parametrize("source", ["sqlite", "memory"])
def test_a_migrated_thread_keeps_its_owner(make_database, make_backend, memory, source):
    url = make_database(source) if source == "sqlite" else make_backend(source).url
    with open_persistence(url) as old:
        nested(old.checkpointer).invoke({"text": "a"}, on("t", user_id="ann"))
        nested(old.checkpointer).invoke(Command(resume="yes"), on("t", user_id="manager"))
    migrate(url, memory.url)
    assert_only_anns(memory.saver())


@pytest.mark.parametrize("through", ["saver", "bundle", "command"])
def test_erase_empties_the_node_cache(judged, monkeypatch, capsys, through):
    builder = StateGraph(Review).add_node("draft", lambda state: {"draft": "for Ann"}, cache_policy=CachePolicy())
    with open_persistence(judged.url, **judged.options) as persistence:
        for each in (persistence, persistence.fork("exp", mode="overlay")):
            builder.add_edge(START, "draft").compile(**vars(each)).invoke({"text": id(each)}, on("t", user_id="ann"))
        assert sum("cache/" in key for key in judged.keys()) == 2
        with pytest.raises(InvalidArgumentError, match="always empties"):
            persistence.erase("ann", clear_cache=False)
        if through == "command":
            Shell(judged, monkeypatch, capsys)("erase", "ann", "-y")
        else:
            assert (persistence if through == "bundle" else persistence.checkpointer).erase("ann").unreached == []
    assert [key for key in judged.keys() if "cache/" in key] == []


def test_erase_names_the_copy_that_langgraphs_server_keeps(memory):
    for thread_id in "ab":
        talk(saver := memory.saver(), on(thread_id, user_id="ann", graph_id="agent", assistant_id="1"), 1)
    for dry_run in (True, False):
        (note,) = saver.erase("ann", dry_run=dry_run).unreached
        assert "LangGraph's server" in note


SECRETS = [
    *("api_key", "OPENAI_API_KEY", "apiKey", "x-api-key", "openai_key", "aws_secret_access_key", "api_key_openai"),
    *("access_token", "githubToken", "token", "db_password", "client_secret", "Authorization", "cookie"),
    *("credentials", "private_key", "connection_string"),
]
HARMLESS = ["max_tokens", "author", "token_limit", "idempotency_key", "secret_name", "page_token", "keyword", "path"]


def test_credentials_in_configurable_are_not_copied_to_the_metadata(judged):
    given = dict.fromkeys(SECRETS, "sk-hunter2") | dict.fromkeys(HARMLESS, "7")
    given |= {"database_url": "postgresql://me:hunter2@host/db", "site": "https://example.test:8080/@ann"}
    graph, config = chat(saver := judged.saver()), on("t", **given) | {"metadata": {"token": "mine"}}
    graph.invoke({"messages": [("user", "hello")]}, config)
    graph.update_state(config, {"messages": [("user", "more")]})
    history = list(saver.list(on("t")))
    assert len(history) == 4
    for found in history:
        assert "hunter2" not in repr(found)
        assert [found.metadata[name] for name in (*HARMLESS, "token")] == ["7"] * len(HARMLESS) + ["mine"]
        assert found.metadata["site"] == given["site"]
