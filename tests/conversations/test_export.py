import asyncio
import json
import sys
from datetime import UTC, datetime

import duckdb
import ormsgpack
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from langgraph_tigris import TigrisError
from langgraph_tigris._format.opaque import Extension, OpaqueSerializer
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.conversations.desk import STATES, desk, user
from tests.support.graphs import Review, encrypted, line, on, put
from tests.support.shell import Shell


def firsts(lines):
    return [(row["thread_id"], row["messages"][0]["text"]) for row in map(json.loads, lines)]


@pytest.mark.parametrize("state", STATES)
def test_a_user_gets_their_own_turns_and_no_one_elses(memory, state):
    graph = desk(STATES[state]).compile(saver := memory.saver(serde=encrypted()))
    graph.invoke(user("refund"), on("ann-1"), context={"user_id": "ann"})
    graph.invoke(Command(resume="approved"), on("ann-1", user_id="boss"))
    for name in ("ann", "bob"):
        graph.invoke(user(f"I am {name}"), on("shared"), context={"user_id": name})
    assert firsts(saver.export("ann")) == [("ann-1", "refund"), ("ann-1", "approved"), ("shared", "I am ann")]
    assert firsts(saver.export("boss")) == [("ann-1", "approved")]
    assert (firsts(saver.export("bob")), list(saver.export("no one"))) == ([("shared", "I am bob")], [])


def test_a_threads_own_metadata_goes_to_its_owner_alone(memory):
    graph = desk().compile(saver := memory.saver())
    graph.invoke(user("refund"), on("t", user_id="ann"))
    graph.invoke(Command(resume="approved"), on("t", user_id="boss"))
    saver.update_thread("t", {"title": "Ann's refund"})
    for user_id, metadata in [(None, {"title": "Ann's refund"}), ("ann", {"title": "Ann's refund"}), ("boss", {})]:
        assert json.loads(json.loads(next(saver.export(user_id)))["thread_metadata"]) == metadata


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("keep_last", [1, 2, 4])
def test_a_prune_gives_no_one_the_earlier_turns_of_another(memory, state, keep_last):
    graph = desk(STATES[state]).compile(saver := memory.saver())
    for thread_id in ("approved", "shared"):
        graph.invoke(user("my diagnosis"), on(thread_id, user_id="ann"))
    graph.invoke(user("refund"), on("approved", user_id="ann"))
    graph.invoke(Command(resume="yes"), on("approved", user_id="bob"))
    graph.invoke(user("hello"), on("shared", user_id="bob"))
    saver.prune(["approved", "shared"], keep_last=keep_last)
    assert "diagnosis" in "".join(saver.export("ann"))
    bobs = "".join(saver.export("bob"))
    assert ("diagnosis" in bobs, "hello" in bobs or keep_last == 1) == (False, True)


def test_a_guest_does_not_get_the_owners_answer_to_their_run(memory):
    def ask(*questions):
        return lambda state: {"answer": str([interrupt(each) for each in questions])}

    graph = line(Review, ("approve", ask("ok?")), ("pay", ask("card?", "code?"))).compile(saver := memory.saver())
    graph.invoke({"text": "refund"}, on("t", user_id="ann"))
    graph.invoke(Command(resume="yes"), on("t", user_id="boss"))
    graph.invoke(Command(resume="4111"), on("t", user_id="ann"))
    assert [json.loads(each)["input"] for each in saver.export("boss")] == ['"yes"']
    assert json.loads(list(saver.export("ann"))[-1])["input"] == '"4111"'


def test_the_owner_of_an_expired_thread_does_not_get_the_next_one_of_its_id(memory):
    graph = desk().compile(saver := memory.saver())
    graph.invoke(user("I am ann"), on("t", user_id="ann"))
    saver.sweep(0)
    graph.invoke(user("I am not"), on("t"))
    assert list(saver.export("ann")) == []


def test_a_span_of_time_in_a_fork_and_async(judged):
    graph, times = desk().compile(judged.saver()), []
    for text in "abc":
        times.append(datetime.now(UTC))
        graph.invoke(user(text), on("t"))

    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            return [line async for line in (await saver.fork("exp")).export(since=times[1], until=times[2])]

    assert firsts(asyncio.run(main())) == [("t", "b")]


def test_duckdb_reads_what_the_command_writes(memory, monkeypatch, capsys, tmp_path):
    graph, shell = desk().compile(saver := memory.saver()), Shell(memory, monkeypatch, capsys)
    graph.invoke(user("hi"), on("t", user_id="ann"))
    start = graph.get_state(on("t")).config
    graph.invoke(user("edited away"), on("t", user_id="ann"))
    picture = HumanMessage([{"type": "text", "text": "café\n\u2028"}, {"type": "image", "url": "x"}])
    call = AIMessage("", tool_calls=[{"name": "refund", "args": {"order": 7}, "id": "1"}])
    graph.invoke({"messages": [call, picture]}, on(**start["configurable"], user_id="ann", tier=3))
    for namespace in (("users", "ann"), ("users", "ann", "deep"), ("users", "anna")):
        saver.store().put(namespace, "drink", {"likes": ["tea", 2]})
    done = shell("export", "--user", "ann", "--namespace", "users.ann", "--namespace", "users.ann.deep")
    (path := tmp_path / "ann.jsonl").write_text(done.out, encoding="utf-8")
    assert done.err == "Exported 5 lines.\n"

    def ask(query):
        # With the columns taken from the first line alone, as they are from the first lines of a large file.
        source = "read_json(?, sample_size = 1)"
        return duckdb.connect().execute(query.format(source), [str(path)]).fetchall()

    assert ask("select count(*) from (select * from {} offset 0)") == [(5,)]
    assert ask("select current, messages[1].role from {} where type = 'turn'") == [
        (True, "human"),
        (False, "human"),
        (True, "ai"),
    ]
    assert ask("select value from {} where type = 'item' limit 1") == [('{"likes": ["tea", 2]}',)]
    assert ask("select messages[2].blocks != '' from {} limit 1 offset 2") == [(True,)]
    last = json.loads(done.out.split("\n")[2])["messages"]
    assert (last[0]["tool_calls"][0]["args"], last[1]["text"]) == ('{"order": 7}', "café\n\u2028\n<image>")


def test_it_imports_nothing_that_the_data_names(memory):
    named = Extension(2, ormsgpack.packb(["tabnanny", "NannyNag", {"line": 1}]))
    put(memory.saver(serde=OpaqueSerializer()), on("t"), {"ticket": named})
    (row,) = map(json.loads, memory.saver().export())
    assert row["updates"] == [{"channel": "ticket", "value": '{"__type__": "NannyNag", "line": 1}'}]
    assert "tabnanny" not in sys.modules


def test_what_is_missing_is_named_after_all_else_is_written(memory):
    for thread_id in "abc":
        desk().compile(memory.saver()).invoke(user("hi"), on(thread_id))
    memory.write(next(key for key in memory.keys("threads/b/") if "manifest" in key), b"damaged")
    lines = []
    with pytest.raises(TigrisError, match=r"but for 1 that could not be read\. Thread 'b'"):
        lines.extend(memory.saver().export())
    assert firsts(lines) == [("a", "hi"), ("c", "hi")]
    with pytest.raises(TigrisError, match="yet to move over"):
        list(memory.saver(fallback=InMemorySaver()).export("ann"))
