"""The demo's graph: a travel request is checked against a policy, and a large one waits for a person."""

from dataclasses import dataclass
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt

POLICY_LIMIT = 1000
APPROVED = ("demo", "approved")


class Request(TypedDict, total=False):
    traveller: str
    destination: str
    cost: int
    brief: str
    status: str


@dataclass
class Reviewing:
    model: BaseChatModel | None = None


def check_policy(state: Request) -> Request:
    return {"status": "approved" if state["cost"] <= POLICY_LIMIT else "needs review"}


def write_brief(state: Request, runtime: Runtime[Reviewing]) -> Request:
    facts = (
        f"{state['traveller']} asks for ${state['cost']:,} to travel to {state['destination']}, "
        f"over the policy's limit of ${POLICY_LIMIT:,}."
    )
    if runtime.context.model is None:
        return {"brief": f"{facts} (From a template. Pass --model to have a chat model write it.)"}
    return {"brief": runtime.context.model.invoke(f"Brief a travel reviewer in two sentences. {facts}").text}


def review(state: Request) -> Request:
    return {"status": "approved" if interrupt(state["brief"]) == "approve" else "rejected"}


def record(state: Request, runtime: Runtime[Reviewing]) -> None:
    if state["status"] == "approved" and runtime.store is not None:
        runtime.store.put(APPROVED, f"{state['traveller']} to {state['destination']}", state)


def builder() -> StateGraph[Any, Any, Any, Any]:
    graph = StateGraph(Request, context_schema=Reviewing)
    graph.add_node(check_policy).add_node(write_brief).add_node(review).add_node(record)
    graph.add_edge(START, "check_policy").add_edge("write_brief", "review").add_edge("review", "record")
    graph.add_conditional_edges(
        "check_policy", lambda state: "record" if state["status"] == "approved" else "write_brief"
    )
    return graph
