"""Run it twice: the second process carries on the first one's conversation.

python examples/restart.py [URL]
"""

import sys

from langgraph.graph import START, MessagesState, StateGraph

from langgraph_tigris import TigrisSaver


def reply(state: MessagesState) -> dict:
    return {"messages": [("ai", f"I have {len(state['messages'])} messages so far.")]}


builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")

with TigrisSaver.from_conn_string(sys.argv[1] if len(sys.argv) > 1 else "./.langgraph-tigris") as checkpointer:
    graph = builder.compile(checkpointer=checkpointer)
    state = graph.invoke({"messages": [("user", "Hello")]}, {"configurable": {"thread_id": "restart"}})
    print(state["messages"][-1].content)
