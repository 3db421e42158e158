import asyncio
from dataclasses import dataclass

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_config, get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import CachePolicy, Command

from langgraph_tigris import InvalidArgumentError, UnsupportedError, open_persistence
from langgraph_tigris._api import replaying
from langgraph_tigris._format.messages import said
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.conversations.desk import STATES, desk, texts, user
from tests.support.graphs import encrypted, line, on


def remember(state):
    """Its answer depends on the state, the config, and every way of reading the store."""
    store, named = get_store(), get_config()["configurable"]
    text, facts = state["messages"][-2].content, ("facts", named["user_id"])
    known = sorted(item.key for item in store.search(("facts",), limit=100))
    before = store.get(facts, "second")
    store.put(facts, text, {"thread": named["thread_id"]})
    after = [item.key for item in store.search(facts, limit=2)], store.get(facts, text).value
    seen = len(state["messages"]), known, before and before.value, after, store.list_namespaces()
    return {"messages": [("ai", repr(seen))]}


def record(saver, builder, *turns):
    graph = builder.compile(saver, store=saver.store())
    for thread_id, text in turns:
        graph.invoke(user(text), on(thread_id, user_id=thread_id))


TURNS = [("ann", "first"), ("bob", "other"), ("ann", "second"), ("ann", "third")]


@pytest.mark.parametrize("state", STATES)
def test_an_unchanged_graph_changes_no_answer(memory, state):
    record(saver := memory.saver(serde=encrypted()), builder := desk(STATES[state], remember), *TURNS)
    fork = saver.fork("exp")
    for _ in range(2):
        rows = fork.replay(builder)
        assert [said(row.input["messages"][0]).text for row in rows] == ["first", "second", "third", "other"]
        assert [(row.answer, row.changed, row.error, row.overwritten) for row in rows] == [
            (row.recorded, False, None, []) for row in rows
        ]
    assert sorted(each.thread_id for each in saver.threads()) == ["ann", "bob"]
    assert len(saver.store().search(())) == 4


def test_a_changed_graph_async_and_its_results_stay_in_the_fork(judged):
    record(judged.saver(), desk(), *TURNS)

    async def changed(state):
        asked = state["messages"][-2].content
        if asked == "third":
            raise KeyError(asked)
        await get_store().aput(("notes",), asked, {})
        return {"messages": [("ai", "new" if asked == "first" else f"{asked} of {len(state['messages'])}")]}

    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            return await (await saver.fork("exp")).replay(desk(answer=changed), metadata={"user_id": "ann"})

    rows = asyncio.run(main())
    assert [(row.recorded, row.changed, row.error) for row in rows] == [
        ("first of 2", True, None),
        ("second of 5", False, None),
        ("third of 8", True, "KeyError('third')"),
    ]
    fork = judged.saver().open_fork("exp")
    (again,) = fork.turns(rows[0].config["configurable"]["thread_id"])
    assert (rows[0].answer, texts(again)) == ("new", ["first", "Looking.", "new"])
    link = again.metadata["replay_of_thread"], again.metadata["replay_of_checkpoint"]
    assert link == ("ann", rows[0].turn.after["configurable"]["checkpoint_id"])
    assert len(fork.erase("ann").threads) == 4


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_an_erasure_takes_what_a_replay_has_remembered(memory, mode):
    with open_persistence(memory.url) as persistence:
        record(persistence.checkpointer, builder := desk(answer=remember), ("ann", "diagnosis"), ("bob", "tea"))
        (fork := persistence.fork("exp", mode=mode)).replay(builder)
        assert persistence.erase("ann", [("facts", "ann")]).unreached == []
        assert [item.key for item in fork.store.search(())] == ["tea", "tea"]


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_a_promotion_leaves_a_replay_in_the_fork_unless_it_is_named(memory, mode):
    record(saver := memory.saver(), builder := desk(answer=remember), ("ann", "first"))
    (row,) = (fork := saver.fork("exp", mode=mode)).replay(builder)
    record(fork, builder, ("bob", "other"))
    saver.promote("exp")
    assert sorted(each.thread_id for each in saver.threads()) == ["ann", "bob"]
    assert saver.store().list_namespaces() == [("facts", "ann"), ("facts", "bob")]
    name = row.config["configurable"]["thread_id"]
    assert saver.promote("exp", [name]).threads.added == [name]


def test_an_erasure_by_a_value_from_update_thread_takes_the_replay(memory):
    record(saver := memory.saver(index_fields=["tenant"]), desk(), ("ann", "first"), ("ann", "second"))
    saver.update_thread("ann", {"tenant": "acme"})
    (fork := saver.fork("exp")).replay(desk())
    assert len(saver.erase("acme", field="tenant").threads) == 3
    assert list(fork.export()) == []


def test_a_user_who_is_erased_during_a_replay_is_not_replayed(memory, monkeypatch):
    def erase_ann(state):
        saver.erase("ann")
        return {}

    monkeypatch.setattr(replaying, "_AT_ONCE", 1)
    record(saver := memory.saver(), desk(), ("ann", "secret"), ("bob", "hello"))
    rows = (fork := saver.fork("exp")).replay(desk(answer=erase_ann))
    assert [row.skipped is None for row in rows] == [True, False]
    assert "secret" not in "".join(fork.export())


def test_a_row_names_the_item_that_was_overwritten_later(memory):
    (saver := memory.saver()).store().put(("facts", "ann"), "second", {"old": True})
    record(saver, builder := desk(answer=remember), ("ann", "first"), ("ann", "second"), ("ann", "third"))
    with open_persistence(memory.url) as persistence:
        rows = persistence.fork("exp").replay(builder)
    lost = [(("facts", "ann"), "second")]
    assert [(row.changed, row.overwritten) for row in rows] == [(True, lost), (True, lost), (False, [])]


def test_it_never_answers_an_interrupt_and_says_what_it_skipped(memory):
    graph = desk().compile(saver := memory.saver())
    graph.invoke(user("refund"), on("t"))
    graph.invoke(Command(resume="yes"), on("t"))
    graph.invoke(user("quietly"), on("t"), durability="exit")
    asked, resumed, unrecorded = (fork := saver.fork("exp")).replay(desk())
    assert (asked.answer, asked.changed, fork.get_tuple(asked.config) is None) == (["Refund?"], False, False)
    assert ("never answers" in resumed.skipped, "not recorded" in unrecorded.skipped) == (True, True)
    assert [row.skipped is None for row in fork.replay(desk(), limit=2)] == [False, False]
    assert fork.replay(desk(), since=unrecorded.turn.started_at) == [unrecorded]


def test_it_uses_no_node_cache_and_gives_each_turn_its_context(memory):
    @dataclass
    class Context:
        name: str

    calls = []

    def greet(state, runtime):
        calls.append(runtime.context.name)
        return {"messages": [("ai", "Hello")]}

    inner = StateGraph(MessagesState).add_node(greet, cache_policy=CachePolicy(key_func=lambda state: "same"))
    builder = line(MessagesState, ("inner", inner.add_edge(START, "greet").compile(cache=InMemoryCache())))
    graph = builder.compile(saver := memory.saver(), cache=InMemoryCache())
    for name in ("ann", "bob"):
        graph.invoke(user("hi"), on(name), context=Context(name))
    calls.clear()
    rows = saver.fork("exp").replay(graph, context=lambda turn: Context(turn.thread_id))
    assert (sorted(calls), [row.changed for row in rows]) == (["ann", "bob"], [False, False])


def test_refusals(memory):
    with pytest.raises(UnsupportedError, match="only in a fork"):
        memory.saver().replay(desk())
    fork = memory.saver().fork("exp")
    with pytest.raises(InvalidArgumentError, match="function of the turn"):
        fork.replay(desk(), context={"user_id": "ann"})
    with pytest.raises(InvalidArgumentError, match="takes a StateGraph"):
        fork.replay(desk)


@pytest.mark.slow
def test_a_deep_agent(memory):
    from deepagents import create_deep_agent

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    agent = create_deep_agent(Model(messages=iter(["Porto.", "Lisbon."])), checkpointer=(saver := memory.saver()))
    for text in ("Where is the wine from?", "And the capital?"):
        agent.invoke(user(text), on("t"))
    assert [texts(turn)[-1] for turn in saver.turns("t")] == ["Porto.", "Lisbon."]
    rows = saver.fork("exp").replay(create_deep_agent(Model(messages=iter(["Lisbon."] * 2))))
    assert [(row.answer, row.changed) for row in rows] == [("Lisbon.", True), ("Lisbon.", False)]
