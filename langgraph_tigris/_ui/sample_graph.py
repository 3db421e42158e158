"""A shop's support agent, for `ui --demo`. A few rules stand in for its model, and short sleeps for the network."""

import json
import re
import time
from typing import Any, cast

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.config import get_config
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt

Builder = StateGraph[Any, Any, Any, Any]
_ORDERS = {
    "1042": {"item": "Walnut desk lamp", "price": 89, "status": "delivered"},
    "1077": {"item": "Linen armchair", "price": 640, "status": "delivered"},
    "2210": {"item": "Oak bookshelf", "price": 310, "status": "in transit"},
}


class Support(MessagesState, total=False):
    known: list[str]
    order: dict[str, Any]


def recall(state: Support, runtime: Runtime[Any]) -> dict[str, Any]:
    assert runtime.store is not None
    time.sleep(0.02)
    items = runtime.store.search(("customers", get_config()["configurable"]["user_id"]))
    return {"known": sorted(item.value["text"] for item in items)}


def tools(state: Support) -> dict[str, Any]:
    (call,) = cast(AIMessage, state["messages"][-1]).tool_calls
    time.sleep(0.06)
    if (order := _ORDERS.get(number := call["args"]["order"])) is None:
        raise TimeoutError(f"The warehouse did not answer for order {number}.")
    result = ToolMessage(json.dumps(order), name=call["name"], tool_call_id=call["id"])
    return {"messages": [result], "order": {"number": number, **order}}


def approve(state: Support) -> dict[str, Any]:
    order = state["order"]
    decision = interrupt({"action": "refund", "item": order["item"], "amount": f"${order['price']}"})
    return {"order": order | {"status": "refunded" if decision == "approve" else "kept"}}


def pay(state: Support) -> dict[str, Any]:
    time.sleep(0.08)
    paid = f"Done. ${state['order']['price']} is on its way back to your card, and should arrive within three days."
    return {"messages": [AIMessage(paid if state["order"]["status"] == "refunded" else "We cannot refund this order.")]}


def builder(return_days: int = 30) -> Builder:
    def agent(state: Support) -> dict[str, Any]:
        time.sleep(0.12)
        return {"messages": [_reply(state, return_days)]}

    def after_the_agent(state: Support) -> str:
        last = state["messages"][-1]
        return "tools" if getattr(last, "tool_calls", None) else "refund" if "approve" in last.text else END

    refund = StateGraph(Support).add_sequence([approve, pay]).add_edge(START, "approve").compile()
    graph = StateGraph(Support).add_node(recall).add_node(agent).add_node(tools).add_node("refund", refund)
    graph.add_edge(START, "recall").add_edge("recall", "agent").add_edge("tools", "agent")
    return graph.add_conditional_edges("agent", after_the_agent)


def _reply(state: Support, return_days: int) -> AIMessage:
    asked = next(message.text for message in reversed(state["messages"]) if message.type == "human")
    if (number := re.search(r"[0-9]{4}", asked)) and state["messages"][-1].type == "human":
        call = {"name": "look_up_order", "args": {"order": number[0]}, "id": f"call-{len(state['messages'])}"}
        return AIMessage("", tool_calls=[call])
    if "refund" in asked:
        return AIMessage("I am sorry about that. I have asked a colleague to approve your refund.")
    if number:
        return AIMessage(f"Your {state['order']['item'].lower()} is {state['order']['status']}.")
    if "return" in asked:
        return AIMessage(f"You can return anything within {return_days} days of delivery, and we pay the postage.")
    if "deliver" in asked:
        return AIMessage(f"We deliver on weekdays. Your notes say: {' '.join(state['known']) or 'nothing yet.'}")
    return AIMessage("Glad to help. Write again whenever you need us.")
