"""An async assistant with encrypted threads and long-term memory. Every run is a new process.

    export LANGGRAPH_TIGRIS_ENCRYPTION_KEYS=$(openssl rand -hex 16)
    python examples/assistant.py ./state ann "I live in Leeds" --model PROVIDER:NAME --embed PROVIDER:NAME

Say "/why" to replay the last answer and see what the model was told, or "/delete my data".
"""

import argparse
import asyncio
import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import RemoveMessage
from langchain_core.messages.utils import count_tokens_approximately
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime

from langgraph_tigris.aio import open_persistence

TOKEN_BUDGET = 400
IDLE_MINUTES = 30 * 24 * 60
EXTRACT = 'Give the lasting facts about the user in this message as one JSON object, like {"home": "Lives in Oslo"}.'


class State(MessagesState):
    summary: str
    recalled: list[str]


@dataclass
class Context:
    user_id: str
    model: BaseChatModel


async def remember(state: State, runtime: Runtime[Context]) -> None:
    answer = await runtime.context.model.ainvoke([("system", EXTRACT), state["messages"][-1]])
    try:
        facts = dict(json.loads(answer.text))
    except (TypeError, ValueError):
        return
    for topic, fact in facts.items():
        # The topic is the key, so a newer fact replaces the older one.
        value = {"fact": str(fact), "noted": datetime.now(UTC).isoformat(timespec="seconds")}
        await runtime.store.aput(("facts", runtime.context.user_id), topic, value)


async def recall(state: State, runtime: Runtime[Context]) -> dict:
    found = await runtime.store.asearch(("facts", runtime.context.user_id), query=state["messages"][-1].text, limit=2)
    return {"recalled": [f"{item.value['fact']} (noted {item.value['noted']})" for item in found]}


async def answer(state: State, runtime: Runtime[Context]) -> dict:
    briefing = f"Facts: {state['recalled']}\nEarlier: {state.get('summary', 'nothing')}"
    return {"messages": [await runtime.context.model.ainvoke([("system", briefing), *state["messages"]])]}


async def summarise(state: State, runtime: Runtime[Context]) -> dict:
    old = state["messages"][:-2]
    if not old or count_tokens_approximately(state["messages"]) <= TOKEN_BUDGET:
        return {}
    request = ("system", f"Summarise this conversation. Its start was: {state.get('summary', 'nothing')}")
    summary = await runtime.context.model.ainvoke([request, *old])
    return {"summary": summary.text, "messages": [RemoveMessage(message.id) for message in old]}


builder = StateGraph(State, context_schema=Context).add_sequence([remember, recall, answer, summarise])
builder.add_edge(START, "remember")


async def explain(memory, config, context):
    """Replay the last answer in a scratch branch, which leaves the user's thread as it is."""
    graph = builder.compile(memory.checkpointer, store=memory.store)
    before = await anext((s async for s in graph.aget_state_history(config) if s.next == ("answer",)), None)
    if before is None:
        return "There is no answer to explain."
    scratch = f"debug-{before.config['configurable']['checkpoint_id']}"
    try:
        state = await graph.ainvoke(None, await memory.checkpointer.branch(before.config, scratch), context=context)
    finally:
        await memory.checkpointer.adelete_thread(scratch)
    return f"Recalled {before.values['recalled']}, and would now say: {state['messages'][-1].text}"


async def converse(url, user_id, text, model, embeddings, **options):
    """Open the persistence, take one turn and close it again."""
    index = {"embed": embeddings, "dims": len(await embeddings.aembed_query("dims")), "fields": ["fact"]}
    async with open_persistence(url, index=index, thread_ttl={"default_ttl": IDLE_MINUTES}, **options) as memory:
        # A service would set sweep_interval_minutes and leave this to the background sweeper.
        await memory.checkpointer.sweep_ttl()
        config = {"configurable": {"thread_id": f"chat-{user_id}", "user_id": user_id}}
        context = Context(user_id, model)
        if text == "/delete my data":
            report = await memory.erase(user_id, namespaces=[("facts", user_id)])
            return f"Erased {len(report.threads)} thread(s) and {report.items} fact(s). Unreached: {report.unreached}"
        if text == "/why":
            return await explain(memory, config, context)
        graph = builder.compile(memory.checkpointer, store=memory.store)
        return (await graph.ainvoke({"messages": [("user", text)]}, config, context=context))["messages"][-1].text


if __name__ == "__main__":
    from langchain.chat_models import init_chat_model
    from langchain.embeddings import init_embeddings

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("url", "user", "text", "--model", "--embed"):
        parser.add_argument(name, **({"required": True} if name.startswith("--") else {}))
    args = parser.parse_args()
    if not os.environ.get("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS"):
        parser.error("set LANGGRAPH_TIGRIS_ENCRYPTION_KEYS, so that everything is encrypted")
    print(
        asyncio.run(converse(args.url, args.user, args.text, init_chat_model(args.model), init_embeddings(args.embed)))
    )
