"""Try several prompts on the same live conversations, each in a fork, and promote one thread of the best.

python examples/fork_eval.py [URL]
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from langgraph.graph import START, MessagesState, StateGraph

from langgraph_tigris import TigrisSaver

CONVERSATIONS = {"order-17": "My parcel is late.", "order-42": "I was charged twice.", "order-99": "Wrong size."}
# Each stands for a prompt or a model.
VARIANTS = {
    "terse": lambda messages: "Noted.",
    "recap": lambda messages: f"You told us: {messages[0].content} We are on it.",
}


def agent(checkpointer, variant):
    def reply(state):
        return {"messages": [("ai", VARIANTS[variant](state["messages"]))]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(checkpointer)


def ask(graph, thread_id, text):
    state = graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread_id}})
    return state["messages"][-1].content


def replay(production, variant):
    # A fork copies nothing, however large production is.
    fork = production.fork(variant)
    answers = {thread_id: ask(agent(fork, variant), thread_id, "Any news?") for thread_id in CONVERSATIONS}
    return sum(CONVERSATIONS[thread_id] in answer for thread_id, answer in answers.items())


with TigrisSaver.from_conn_string(sys.argv[1] if len(sys.argv) > 1 else "./.langgraph-tigris") as production:
    for thread_id, text in CONVERSATIONS.items():
        ask(agent(production, "terse"), thread_id, text)
    try:
        with ThreadPoolExecutor() as pool:
            scores = dict(zip(VARIANTS, pool.map(lambda name: replay(production, name), VARIANTS), strict=True))
        for variant, score in scores.items():
            print(f"{variant}: {score} of {len(CONVERSATIONS)} answers recall the complaint")
        best = max(scores, key=scores.get)
        print(f"{best} changed", *production.changes(best).threads.changed)
        print("promoted", *production.promote(best, thread_ids=["order-42"]).threads.changed)
    finally:
        for variant in VARIANTS.keys() & production.forks():
            production.drop_fork(variant)
