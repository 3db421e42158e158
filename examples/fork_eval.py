"""Replay recorded conversations with a changed prompt, in a fork, and show the answers that change.

python examples/fork_eval.py [URL]
"""

import sys

from langgraph.graph import START, MessagesState, StateGraph

from langgraph_tigris import TigrisSaver

CONVERSATIONS = {"order-17": ["My parcel is late.", "Any news?"], "order-42": ["I was charged twice.", "Thanks."]}


def agent(prompt):
    def reply(state):
        # This stands for a model, which follows the prompt when it is asked a question.
        first, last = state["messages"][0].content, state["messages"][-1].content
        return {"messages": [("ai", prompt.format(complaint=first) if last.endswith("?") else "Noted.")]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


with TigrisSaver.from_conn_string(sys.argv[1] if len(sys.argv) > 1 else "./.langgraph-tigris") as production:
    graph = agent("We are on it.").compile(production)
    for thread_id, texts in CONVERSATIONS.items():
        for text in texts:
            graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread_id}})

    # A fork copies nothing, however large production is.
    rows = production.fork("recap").replay(agent("You told us: {complaint} We are on it."), limit=4)
    print(f"{sum(row.changed for row in rows)} of {len(rows)} answers changed")
    for row in rows:
        if row.changed:
            print(f"{row.thread_id}: {row.recorded!r} became {row.answer!r}")
    production.drop_fork("recap")
