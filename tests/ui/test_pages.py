"""What each page shows, and what it costs."""

import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from langchain_core.messages import ToolMessage
from langgraph.graph import MessagesState

from langgraph_tigris import open_persistence
from langgraph_tigris._conversations import window
from langgraph_tigris._ui import memories, showing, threads
from tests.conversations.desk import STATES, desk, user
from tests.support.backends import counting
from tests.support.graphs import line, nested, on, put, talk


def listed(page):
    return [text for text, link in page.links if link.startswith("./thread?")]


def fill(saver, state=MessagesState):
    graph = desk(state).compile(saver)
    for words, user_id in (("hello", "ann"), ("refund", "bob"), ("boom", "ann")):
        with suppress(ValueError):
            graph.invoke(user(words), on(f"t-{words}", user_id=user_id))
    return graph


def test_the_list_and_its_filters(memory, view):
    fill(saver := memory.saver())
    saver.update_thread("t-hello", {"title": "A greeting"})
    visit = view(memory)
    page = visit()
    assert listed(page) == ["t-boom", "t-refund", "A greeting"]
    assert "Failed t-boom ValueError('bad') ann just now Waiting t-refund Refund? bob" in page.text
    assert listed(visit(page.link("Approvals"))) == ["t-refund"]
    assert listed(visit(page.link("ann"))) == ["t-boom", "A greeting"]
    assert listed(visit(q="HELLO", since="1h")) == ["A greeting"]
    assert listed(visit(q="t-refund")) == ["t-refund"]
    assert listed(visit(kept="status=error", user="ann", q="looking")) == ["t-boom"]
    assert "No thread matches" in visit(page.link("Unfinished")).text


def test_the_list_pages_and_a_search_stops_to_ask(memory, view, monkeypatch):
    monkeypatch.setattr(threads, "_PAGE", 2)
    monkeypatch.setattr(threads, "_SEARCHED", 4)
    graph = desk().compile(memory.saver())
    for number in range(7):
        graph.invoke(user("rare" if number == 0 else "usual"), on(str(number)))
    visit = view(memory)

    def pages(page):
        following = page.link("lder threads")
        return ["".join(listed(page)), *(pages(visit(following)) if following else ())]

    assert pages(visit()) == ["65", "43", "21", "0"]
    assert "".join(pages(visit(q="usual"))) == "654321"
    assert pages(visit(q="rare")) == ["", "0"]
    assert "No match so far" in visit(q="rare").text


@pytest.mark.parametrize("state", STATES)
def test_the_step_that_failed_has_its_state(memory, view, state):
    fill(memory.saver(), STATES[state])
    visit = view(memory)
    thread = visit("./thread", id="t-boom")
    assert "User boom Assistant Looking. Error in answer ValueError('bad')" in thread.text
    step = visit(thread.link("the step that failed"))
    assert "Step answer Failed" in step.text
    assert "User boom Assistant Looking." in step.text.partition("that it started from")[2]
    assert "Assistant Looking. Replay from here" in visit(step.link("The step before")).text


def test_a_subgraphs_step_gives_a_config_that_replays_it(memory, view):
    ran = []
    nodes = [(name, partial(lambda name, state: ran.append(name), name)) for name in ("first", "second")]
    graph = line(MessagesState, ("inner", line(MessagesState, *nodes).compile(checkpointer=True))).compile(
        memory.saver()
    )
    graph.invoke(user("hi"), on("t"))
    visit = view(memory)
    step = visit(visit(visit("./thread", id="t").link("Subgraph inner")).link("second"))
    config, call, _ = step.text.partition("Replay from here ")[2].partition(" graph.invoke(None, config)")
    exec(f"{config}\n{call.strip()}", {"graph": graph})
    assert ran == ["first", "second", "second"]


def test_a_graph_without_messages_shows_its_updates_and_its_question(memory, view):
    nested(memory.saver(), depth=0).invoke({"text": "Dear all"}, on("t"))
    text = view(memory)("./thread", id="t").text
    assert all(each in text for each in ("waits for an answer in ask", "text Dear all", "draft wrote", "ok?"))


def test_a_long_thread_comes_in_pages(memory, view, monkeypatch):
    monkeypatch.setattr(window, "newest", partial(window.newest, size=8))
    graph = desk().compile(memory.saver())
    for number in range(5):
        graph.invoke(user(f"n{number}"), on("t"))
    visit, link, seen = view(memory), "./thread?id=t", []
    while link:
        page = visit(link)
        seen.append([number for number in range(5) if f"User n{number}" in page.text])
        link = page.link("Earlier turns")
    assert seen == [[3, 4], [1, 2], [0]]


def test_a_huge_result_is_clipped_and_opens_as_plain_text(memory, view):
    result = "<b>row</b>\n" * 100_000
    tool = ("tool", lambda state: {"messages": [ToolMessage(result, tool_call_id="1")]})
    line(MessagesState, tool).compile(memory.saver()).invoke(user("go"), on("t"))
    visit = view(memory)
    thread = visit("./thread", id="t")
    for page in (thread, visit(thread.link("tool"))):
        assert len(page.response.content) < 10_000
        whole = visit(page.link("Open all 1,100,000 characters")).response
        assert (whole.text, whole.headers["content-type"]) == (result, "text/plain; charset=utf-8")
    visit("./thread", id="t", whole="0" * 32, code=404)


def test_a_step_with_many_messages_shows_the_last(memory, view):
    put(memory.saver(), on("t"), {"messages": [("user", f"n{number}.") for number in range(100)]})
    visit = view(memory)
    page = visit("./thread", id="t")
    assert ("n69." in page.text, "n70." in page.text) == (False, True)
    assert visit(page.link("Open all 100 messages")).response.text.startswith("human: n0.\n\nhuman: n1.")


def test_the_lists_read_no_more_for_more_threads(memory, view, monkeypatch):
    monkeypatch.setattr(threads, "_PAGE", 2)
    costs, saver = [], memory.saver()
    saver.fork("exp")
    for numbers in (range(5), range(5, 60)):
        for number in numbers:
            put(saver, on(str(number)), {"n": number})
        visit = view(memory)
        with counting(visit.saver) as tally:
            visit()
            visit("./forks")
        costs.append(tally.kinds)
        assert memory.prefix not in [getattr(request, "prefix", None) for request in tally.requests]
    assert costs[0] == costs[1]


def test_memories(memory, view, monkeypatch):
    monkeypatch.setattr(memories, "_ITEMS", 2)
    monkeypatch.setattr(memories, "_NAMESPACES", 1)
    for name, text in (("ann", "likes tea"), ("bob", "likes coffee"), ("cy", "drinks tea")):
        memory.store().put(("users", name), f"of {name}", {"text": text})
    visit = view(memory)

    def keys(page):
        return [text for text, link in page.links if link.startswith("./memory?")]

    users = visit(visit("./memories").link("users"))
    assert (keys(users), keys(visit(users.link("Next page")))) == (["of cy", "of bob"], ["of ann"])
    assert keys(visit(visit(users.link("More")).link("cy"))) == ["of cy"]
    assert keys(visit("./memories", kept="ns=users", q="coffee")) == ["of bob"]
    assert "text likes coffee" in visit(users.link("of bob")).text


def test_a_fork_a_snapshot_and_a_replay(memory, view):
    graph = fill(saver := memory.saver())
    saver.snapshot("nightly")
    fork = saver.fork("exp")

    def answer(state):
        return {"messages": [("ai", "hello of 2" if state["messages"][0].text == "hello" else "Mended.")]}

    fork.replay(desk(answer=answer), {"user_id": "ann"})
    fork.delete_thread("t-refund")
    fork.store().put(("ann",), "k", {"v": "only in the fork"})
    saver.delete_thread("t-boom")
    graph.invoke(user("hi"), on("later"))
    visit = view(memory)
    forks = visit("./forks")
    assert forks.text.count("Dropping it frees") == 2
    assert "Added Thread later Deleted Thread t-boom" in visit(forks.link("nightly")).text
    page = visit(forks.link("exp"))
    assert "it changed Deleted Thread t-refund Added Memory ann / k" in page.text
    assert "only in the fork" in visit(page.link("ann / k")).text
    text = visit(page.link("Replay of 2 turns")).text
    assert "1 of 2 answers changed" in text
    assert "Changed boom Recorded in t-boom ValueError('bad') New, in the replayed run Mended. Same hello" in text


def test_an_empty_bucket_says_what_to_do(memory, view):
    visit = view(memory)
    assert "check the URL and its prefix" in visit().text
    assert "No memories here yet" in visit("./memories").text
    assert "langgraph-tigris fork" in visit("./forks").text


def test_a_damaged_thread_says_what_to_do_and_hides_no_other(memory, view):
    talk(memory.saver(), on("it's bad"), 1)
    for key in memory.bodies("threads/"):
        memory.write(key, b"junk")
    assert listed(view(memory)()) == ["it's bad"]
    talk(memory.saver(), on("good"), 1)
    visit = view(memory)
    assert listed(visit()) == ["good", "it's bad"]
    assert "1 of them could not be read" in visit(q="word").text
    text = visit("./thread", id="it's bad", code=500).text
    assert "This thread is damaged" in text
    assert """langgraph-tigris verify 'it'"'"'s bad' --repair""" in text


def test_a_missing_encryption_key_says_what_to_do(memory, view, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", "k" * 32)
        fill(memory.saver())
        memory.store().put(("ann",), "k", {"v": 1})
        assert "hello of 2" in view(memory)("./thread", id="t-hello").text
    visit = view(memory)
    for link in ("./", "./?q=hello", "./thread?id=t-hello", "./memories"):
        assert "export LANGGRAPH_TIGRIS_ENCRYPTION_KEYS" in visit(link, code=500).text


def test_missing_credentials_say_what_to_do(minio, view, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "to a key that may list and read" in view(minio)(code=500).text


def test_bad_addresses(memory, view):
    fill(memory.saver())
    visit = view(memory)
    for query in ("status=odd", "since=1", "before=x", "q=%ff", "fork=none"):
        visit(f"./?{query}", code=400)
    for link in ("thread", f"thread?id={'x' * 5000}", "thread?id=t-boom&before=1", "memories?skip=-1", "fork?name="):
        visit(link, code=400)
    for link in ("odd", "a/b", "thread?id=odd", "step?id=t-boom&at=1", "step?id=t-boom&at=", "memory?key=k"):
        visit(link, code=404)
    assert "No turns here" in visit("./thread", id="t-boom", ns="odd", before="1", line="2").text


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_database(make_database, view, kind):
    with open_persistence(url := make_database(kind)) as persistence:
        fill(persistence.checkpointer)
        persistence.store.put(("ann",), "k", {"text": "likes tea"})
    visit = view(url)
    assert listed(visit(status="interrupted")) == ["t-refund"]
    assert "the database as it was" in visit().text
    assert "User hello Assistant Looking. Assistant hello of 2" in visit("./thread", id="t-hello").text
    assert "likes tea" in visit("./memories", q="tea").text


def test_a_bad_row_of_a_database_is_named(make_database, view):
    with open_persistence(url := make_database("sqlite")) as persistence:
        fill(persistence.checkpointer)
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database, database:
        database.execute("update checkpoints set checkpoint = x'c1' where thread_id = 't-boom'")
    page = view(url)()
    assert sorted(listed(page)) == ["t-hello", "t-refund"]
    assert "left out, such as 't-boom'" in page.text


def test_threads_in_a_bucket_beside_a_store_in_a_database(memory, make_database, view, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_URL", memory.url)
    monkeypatch.setenv("LANGGRAPH_TIGRIS_STORE_URL", make_database("sqlite"))
    with open_persistence() as persistence:
        persistence.store.put(("ann",), "k", {"text": "likes tea"})
    visit = view(None)
    fill(memory.saver())
    assert (len(listed(visit())), "likes tea" in visit("./memories").text) == (3, True)


def test_times_and_marks():
    now = datetime.now(UTC)
    assert [showing.ago(now - timedelta(minutes=n)) for n in (0, 5, 61, 3000)] == [
        "just now",
        "5 min ago",
        "1 h ago",
        "2 d ago",
    ]
    assert showing.marked("in 30 days.", "in 60 days.") == [("in ", False), ("30", True), (" days.", False)]
    assert showing.marked("Yes", "No") == [("Yes", False)]
