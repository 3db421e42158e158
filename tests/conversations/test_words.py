from datetime import UTC, datetime, timedelta

import pytest

from langgraph_tigris import InvalidArgumentError, TigrisSaver
from tests.conversations.desk import STATES, desk, user
from tests.support.backends import counting
from tests.support.graphs import Log, encrypted, line, on
from tests.support.shell import Shell
from tests.support.simulation import World


def found(saver, **options):
    return [row.thread_id for row in saver.search_threads(**options)]


@pytest.mark.parametrize("state", STATES)
def test_a_thread_needs_all_the_words(memory, state):
    graph = desk(STATES[state]).compile(saver := memory.saver(serde=encrypted()))
    for thread_id, text in [("a", "My PARCEL is late"), ("a", "Straße 5"), ("b", "parcel won't open"), ("c", "refund")]:
        graph.invoke(user(text), on(thread_id, user_id="ann" if thread_id == "a" else "bob"))
    assert found(saver, query="parcel") == ["b", "a"]
    assert found(saver, query=' "strasse"  Parcel? ') == ["a"]
    assert found(saver, query="won\u2019t") == ["b"]
    assert found(saver, query="parcel", metadata={"user_id": "ann"}) == ["a"]
    assert found(saver, query="refund", status="interrupted") == ["c"]
    assert (found(saver, query="HumanMessage"), found(saver, query=" ")) == ([], ["c", "b", "a"])
    with pytest.raises(InvalidArgumentError, match="query must be text"):
        found(saver, query=["parcel"])


def test_a_graph_without_messages(memory):
    line(Log, ("note", lambda state: {"log": ["invoice 77"]})).compile(memory.saver()).invoke({"log": []}, on("t"))
    assert found(memory.saver(), query="invoice") == ["t"]


def test_a_title_counts_among_the_words(memory):
    desk().compile(saver := memory.saver()).invoke(user("parcel"), on("t"))
    saver.update_thread("t", {"title": "Lost in Lisbon"})
    assert [len(saver.search_threads(query=query)) for query in ("lisbon", "lisbon parcel", "porto")] == [1, 1, 0]


def test_pages_miss_nothing_and_stop_early(memory):
    graph = desk().compile(saver := memory.saver())
    for number in range(60):
        graph.invoke(user("needle" if number % 10 == 9 else "hay"), on(f"t{number}"))
    with counting(saver) as tally:
        first = saver.search_threads(query="needle", limit=1)
    read = {request.key.split("/")[1] for request in tally.requests if type(request).__name__ == "Get"}
    assert len(read) <= 32
    rest = found(saver, query="needle", before=first[0])
    assert [first[0].thread_id, *rest] == [f"t{number}" for number in range(59, 0, -10)]


def test_since_leaves_older_threads_unread():
    world = World()
    world.now = (datetime.now(UTC) - timedelta(days=2)).timestamp()
    saver = world.open(TigrisSaver)
    for number in range(30):
        desk().compile(saver).invoke(user("hi"), on(f"old{number}"))
    world.now = datetime.now(UTC).timestamp()
    desk().compile(saver).invoke(user("hi"), on("new"))
    with counting(saver) as tally:
        assert found(saver, since=datetime.now() - timedelta(days=1)) == ["new"]
    assert not any("old" in getattr(request, "prefix", "") for request in tally.requests)
    with pytest.raises(InvalidArgumentError, match="since takes a datetime"):
        found(saver, since="monday")


def test_the_command_finds_and_explains_a_failure(memory, monkeypatch, capsys):
    graph, shell = desk().compile(memory.saver()), Shell(memory, monkeypatch, capsys)
    graph.invoke(user("hello\x1b[2J"), on("fine"))
    with pytest.raises(ValueError, match="bad"):
        graph.invoke(user("boom"), on("broken"))
    for since in ("1h", " 2 days ago", "2020-01-01", "2020-01-01 10:00:00 UTC", "2020-01-01t10:00z"):
        assert [row["thread_id"] for row in shell.json("threads", "--query", "BOOM", "--since", since)] == ["broken"]
    assert shell.json("threads", "--since", "2999-01-01") == []
    assert "is not a time" in shell("threads", "--since", "03/04/2026", code=2).err
    assert "error: ValueError('bad')" in shell("show", "broken").out
    history = shell("history", "broken").out
    day = graph.get_state(on("broken")).created_at[:10]
    for shown in (f"{day} ", "runs look", "human: boom", "error: ValueError('bad')"):
        assert shown in history
    assert "\x1b" not in shell("history", "fine").out
