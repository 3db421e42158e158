"""update_thread and get_thread: a sidebar with no table."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from langgraph_tigris import ConflictError, InvalidArgumentError, TigrisSaver, migrate
from langgraph_tigris._format.opaque import OpaqueSerializer
from langgraph_tigris._index import headline
from langgraph_tigris._io.requests import Put
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.format.reader import read
from tests.support.backends import A_TURN, DAY, HOUR, checked, counting, is_only_a_fence
from tests.support.graphs import Review, dump, line, nested, on, prose, talk
from tests.support.keys import NEW, OLD, under

FIELDS = {"index_fields": ["archived", "tenant"]}


@pytest.fixture
def saver(memory):
    (saver := memory.saver(**FIELDS)).setup()
    return saver


def found(saver, status=None, **metadata):
    return [row.thread_id for row in saver.search_threads(metadata, status)]


def title(saver, thread_id="t"):
    return saver.get_thread(thread_id).metadata.get("title")


def versions(backend):
    return [key for key in backend.keys("threads/") if "!meta" in key]


@contextmanager
def before_it_lands(saver, action, part="!meta"):
    driver, actions = saver._connection.driver, [action]

    def wave(requests):
        if actions and any(isinstance(each, Put) and part in each.key for each in requests):
            actions.pop()()
        return type(driver)._wave(driver, requests)

    driver._wave = wave
    yield
    del driver._wave
    assert not actions


def test_an_update_merges_and_leaves_an_approval_alone(judged):
    graph = nested(saver := judged.saver())
    graph.invoke({"text": "a"}, on("t", user_id="ann"))
    before, history = saver.get_thread("t"), dump(saver, "t")
    with saver.lock("t"):
        judged.saver().update_thread("t", {"title": "Refund", "pinned": True, "tags": ["a", {"b": 1.5}]})
    saver.update_thread("t", {"pinned": None, "never": None})
    after = judged.saver().get_thread("t")
    assert after == replace(before, metadata=before.metadata | {"title": "Refund", "tags": ["a", {"b": 1.5}]})
    assert (saver.search_threads(), dump(saver, "t"), after.status) == ([after], history, "interrupted")
    assert graph.invoke(Command(resume="yes"), on("t"))["answer"] == "yes"
    assert (title(saver), saver.get_thread("other")) == ("Refund", None)


def test_updates_at_once_all_stay(judged):
    talk(saver := judged.saver(**FIELDS), on("t", user_id="ann"), 1)
    changes = {"archived": True, "tenant": "acme", "a": 1, "b": 2, "c": 3, "d": 4}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda key: judged.saver(**FIELDS).update_thread("t", {key: changes[key]}), changes))
    assert saver.get_thread("t").metadata.items() >= changes.items()
    assert (found(saver, archived=True, tenant="acme", user_id="ann"), len(versions(judged))) == (["t"], 1)


def test_a_slow_update_does_not_undo_a_removal(memory, saver):
    talk(saver, on("t"), 1)
    saver.update_thread("t", {"title": "Old"})
    with before_it_lands(saver, lambda: memory.saver().update_thread("t", {"title": None, "b": 2})):
        saver.update_thread("t", {"a": 1})
    assert [saver.get_thread("t").metadata.get(key) for key in ("title", "a", "b")] == [None, 1, 2]


def test_indexed_fields(saver):
    for name in "abc":
        talk(saver, on(name, user_id="ann", archived=False), 1)
    saver.update_thread("a", {"archived": True})
    assert (found(saver), found(saver, archived=True), found(saver, archived=False)) == ([*"cba"], ["a"], [*"cb"])
    talk(saver, on("a", archived=False), 1)
    assert (found(saver, user_id="ann", archived=True), found(saver, archived=False)) == (["a"], [*"cb"])
    nested(saver).invoke({"text": "a"}, on("a"))
    assert found(saver, "interrupted", archived=True) == ["a"]
    saver.update_thread("a", {"archived": None})
    assert found(saver, archived=True) == []
    nested(saver).invoke(Command(resume="yes"), on("a"))
    assert (found(saver, archived=True), saver.verify().problems) == ([], [])


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("earlier_turns", [0, 1])
@pytest.mark.parametrize("pauses", [None, "asks", "before"])
def test_an_update_during_a_run(memory, saver, durability, earlier_turns, pauses):
    def archive(state):
        memory.saver(**FIELDS).update_thread("t", {"archived": True})
        return {"answer": interrupt("ok?") if pauses == "asks" else "yes"}

    talk(saver, on("t", user_id="ann"), earlier_turns)
    builder = line(Review, ("archive", archive), ("last", lambda state: {}))
    graph = builder.compile(saver, interrupt_before=["last"] if pauses == "before" else [])
    graph.invoke({}, on("t", user_id="ann"), durability=durability)
    assert found(saver, archived=True, user_id="ann") == ["t"]
    assert found(saver, "interrupted" if pauses else "idle", archived=True) == ["t"]


def test_a_title_waits_a_week_for_the_first_run(memory, saver):
    for name in ("t", "unused"):
        saver.update_thread(name, {"title": "New chat", "user_id": "ann"})
    assert (saver.get_thread("t"), found(saver), list(saver.threads())) == (None, [], [])
    memory.pass_time(DAY)
    saver.sweep()
    talk(saver, on("t"), 1)
    assert (title(saver), found(saver, user_id="ann")) == ("New chat", ["t"])
    memory.pass_time(7 * DAY)
    saver.sweep()
    assert (title(saver), [key for key in memory.keys() if "unused" in key and "due/" not in key]) == ("New chat", [])
    assert saver.erase("ann").threads == ["t"]
    with pytest.raises(ConflictError, match="was erased"):
        saver.update_thread("t", {"title": "Too late"})
    assert versions(memory) == []


def test_what_it_costs(memory, saver):
    talk(saver, on("t", user_id="ann"), 2)
    for number in range(30):
        saver.update_thread("t", {"title": str(number), "archived": number % 2 == 0})
    talk(saver, on("t", user_id="ann"), 1)
    with counting(saver) as turn:
        talk(saver, on("t", user_id="ann"), 1)
    with counting(saver) as update:
        saver.update_thread("t", {"title": "Last"})
    with counting(cold := checked(memory.saver())) as one:
        assert title(cold) == "Last"
    assert turn.kinds == A_TURN
    # One PUT is the marker of the indexed values.
    assert update.kinds == {"List": 3, "Put": 2, "Delete": 1}
    assert (one.kinds, len(one.waves)) == ({"List": 2, "Get": 2}, 3)


@pytest.mark.parametrize("how", ["delete", "erase", "expire", "expire at once"])
@pytest.mark.parametrize("races", [False, True])
def test_it_goes_with_its_thread(memory, saver, how, races):
    talk(saver, on("t", user_id="ann"), 1)
    saver.update_thread("t", {"title": "Secret", "archived": True})
    other = memory.saver()
    remove = {
        "delete": lambda: other.delete_thread("t"),
        "erase": lambda: other.erase("ann"),
        "expire": lambda: other.sweep(0),
        "expire at once": lambda: other.sweep(0, grace_seconds=0),
    }[how]
    if races:
        with before_it_lands(saver, remove), pytest.raises(ConflictError, match="deleted or replaced"):
            saver.update_thread("t", {"tenant": "acme"})
    else:
        remove()
    assert saver.get_thread("t") is None
    assert how.startswith("expire") or is_only_a_fence([key for key in memory.keys() if not key.startswith("due/")])
    talk(saver, on("t"), 1)
    assert (title(saver), found(saver, archived=True)) == (None, [])
    memory.pass_time(HOUR)
    saver.sweep()
    assert (title(saver), versions(memory)) == (None, [])


def test_an_expiry_gives_way_to_an_update_that_it_has_missed(memory, saver):
    talk(saver, on("t"), 1)
    with before_it_lands(saver, lambda: memory.saver().update_thread("t", {"title": "Kept"}), "!hidden"):
        assert saver.sweep(0).threads == []
    assert title(saver) == "Kept"


@pytest.mark.parametrize("secret", [{}, under(OLD)], ids=["plain", "encrypted"])
def test_it_follows_its_thread(judged, make_backend, secret):
    def check(place, thread_id="t", wanted="Refund"):
        assert (title(place, thread_id), thread_id in found(place, archived=True)) == (wanted, True)

    (saver := judged.saver(**FIELDS, **secret)).setup()
    talk(saver, on("t", user_id="ann"), 1)
    saver.update_thread("t", {"title": "Refund", "archived": True})
    saver.copy_thread("t", "copy")
    saver.branch(on("t"), "branch")
    check(saver, "copy")
    check(saver, "branch")

    target = make_backend("memory").saver(**FIELDS, **secret)
    for wanted in ("First", "Refund"):
        saver.update_thread("t", {"title": wanted})
        migrate(saver, target)
        check(target, wanted=wanted)
    check(make_backend("memory").saver(fallback=saver, **FIELDS, **secret))

    saver.snapshot("before")
    for mode, name in (("copy", "copy"), ("overlay", "t")):
        check(fork := saver.fork(mode, mode=mode))
        fork.update_thread(name, {"title": mode})
        check(saver, name)
        assert saver.changes(mode).threads.changed == [name]
        saver.promote(mode)
        check(saver, name, mode)
    assert saver.restore("before").threads.changed == ["copy", "t"]
    check(saver)
    assert saver.verify().problems == []
    saver.erase("ann")
    assert [key for key in judged.keys() if "!meta" in key or "!indexed" in key] == []


def test_rekey_verify_and_the_second_reader(memory):
    talk(saver := memory.saver(**under(OLD)), on("t"), 1)
    saver.update_thread("t", {"title": "Secret", "gone": 1})
    saver.update_thread("t", {"gone": None})
    memory.saver(**under(NEW, OLD)).rekey()
    saver = memory.saver(**under(NEW))
    assert title(saver) == "Secret"
    bucket = {meta.key: (memory.read(meta.key), meta.modified) for meta in memory.objects()}
    assert read(bucket, memory.prefix, 0, [NEW.encode()]).threads()["t"].record() == {"title": "Secret"}
    (key,) = versions(memory)
    assert b"Secret" not in memory.read(key)
    memory.write(key, b"damaged")
    assert saver.get_thread("t").status == "unreadable"
    assert [(problem.kind, problem.thread_id) for problem in saver.verify(repair=True).problems] == [("damaged", "t")]
    assert title(saver) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("Refund", "must be a dict"),
        ({1: "a"}, "must be strings"),
        ({"run_id": "a"}, "belongs to a run"),
        *[({"a": bad}, "'a' is not JSON") for bad in (datetime.min, b"", float("nan"), {1: 2}, {1})],
        ({"a": "x" * 20_000}, "limit of 16,384"),
        ({"a": "x" * 10_000}, "limit of 16,384"),
    ],
)
def test_bad_changes(memory, saver, changes, message):
    saver.update_thread("t", {"b": "x" * 10_000})
    before = memory.keys()
    with pytest.raises(InvalidArgumentError, match=message):
        saver.update_thread("t", changes)
    assert memory.keys() == before


@dataclass
class Caller:
    user_id: str
    tenant: str | None = None


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_summary_says_whose_thread_it_is(saver, durability):
    graph = nested(saver)
    graph.invoke({"text": "a"}, on("t"), context=Caller("ann", "acme"), durability=durability)
    first = list(graph.get_state_history(on("t")))[-1]
    graph.invoke(Command(resume="yes"), on("t", user_id="boss"), durability=durability)
    saver.prune(["t"], grace_seconds=0)
    row = saver.get_thread("t")
    assert (row.metadata["user_id"], row.metadata["tenant"]) == ("ann", "acme")
    assert (row.created_at, graph.get_state(on("t")).metadata["user_id"]) == (
        datetime.fromisoformat(first.created_at),
        "boss",
    )
    graph.invoke({"text": "b"}, on("t"), context=Caller("bob"), durability=durability)
    assert [saver.get_thread("t").metadata[key] for key in ("user_id", "tenant")] == ["bob", "acme"]


def add_all(state, updates):
    for update in updates:
        state = add_messages(state, update)
    return state


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all)]


@pytest.mark.parametrize("state", [MessagesState, Deltas])
@pytest.mark.parametrize("has_headlines", [True, False])
def test_the_last_message_and_the_start(memory, saver, monkeypatch, state, has_headlines):
    def reply(state):
        return {"messages": [AIMessage(f"Reply\n{len(state['messages'])} {prose(0)}", id=str(len(state["messages"])))]}

    if not has_headlines:
        monkeypatch.setattr(headline, "make", lambda *arguments: {})
    graph = line(state, ("reply", reply), ("after", lambda state: {})).compile(saver)
    for turn in range(6):
        graph.invoke({"messages": [("user", f"Question {turn}")]}, on("t"))
    started = datetime.fromisoformat(list(graph.get_state_history(on("t")))[-1].created_at)
    for options in ({}, {"serde": OpaqueSerializer()}):
        with counting(cold := memory.saver(**options)) as tally:
            row = cold.get_thread("t")
        assert (row.last_message, row.created_at) == (f"Reply 11 {prose(0)}"[:119] + "…", started)
        assert not has_headlines or tally.kinds["Get"] == (5 if state is Deltas else 1)
    graph.update_state(on("t"), {"messages": [RemoveMessage(id="11")]})
    assert saver.get_thread("t").last_message == "Question 5"


def shapes(saver):
    def fan_out(edges, **options):
        builder = StateGraph(MessagesState)
        builder.add_node("ok", lambda state: {}).add_node("ask", lambda state: interrupt("?"))
        builder.add_node("fail", lambda state: 1 / 0).add_node("late", lambda state: {}, defer=True)
        return edges(builder).compile(saver, **options)

    @entrypoint(saver)
    def flow(state):
        return interrupt("?")

    sends = [Send("ok", {}), Send("ask", {}), Send("ask", {})]
    yield fan_out(lambda b: b.add_edge(START, "ok"))
    yield fan_out(lambda b: b.add_edge(START, "fail"))
    yield fan_out(lambda b: b.add_edge(START, "ok").add_edge(START, "ask").add_edge(START, "late"))
    yield fan_out(lambda b: b.add_edge(START, "ok").add_edge(START, "late"), interrupt_before=["late"])
    yield fan_out(lambda b: b.add_edge(START, "ok").add_edge(START, "ask"), interrupt_before=["ok"])
    yield fan_out(lambda b: b.add_edge(START, "ok").add_edge(START, "late").add_edge(["ok", "late"], "ask"))
    yield fan_out(lambda b: b.add_conditional_edges(START, lambda state: sends))
    yield flow


def test_next_and_error_agree_with_the_graph(memory, saver):
    for name, graph in enumerate(shapes(saver)):
        with suppress(ZeroDivisionError):
            graph.invoke({"messages": []}, on(name))
        state = graph.get_state(on(name))
        error = next((str(task.error) for task in state.tasks if task.error), None)
        for reader in (saver, memory.saver(serde=OpaqueSerializer())):
            row = reader.get_thread(name)
            assert (name, row.next, row.error, row.last_message) == (name, state.next, error, None)


def test_async(judged):
    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            await nested(saver).ainvoke({"text": "a"}, on("t"))
            await saver.update_thread("t", {"title": "Refund"})
            return await saver.get_thread("t")

    row = asyncio.run(main())
    assert (row.metadata["title"], row.next, row) == ("Refund", ("level1",), judged.open(TigrisSaver).get_thread("t"))
