"""A support desk with human approval, on one bucket and nothing else. Any number of copies can run at once.

    pip install fastapi uvicorn langchain
    LANGGRAPH_TIGRIS_URL=my-bucket uvicorn examples.support_desk:app

Set DESK_MODEL to a model such as "openai:gpt-5". Without it, a script plays the model's part. A real desk would also
check who is calling.
"""

import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from langchain.agents import create_agent
from langchain.agents.middleware import AgentState, HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import Command
from pydantic import BaseModel

from langgraph_tigris import ConflictError, InvalidArgumentError, ThreadSummary
from langgraph_tigris.aio import open_persistence


class Ticket(AgentState):
    customer: str


@tool
async def refund(order: str, runtime: ToolRuntime) -> str:
    """Pay an order back."""
    # This stands for the call to a payment service, which would pay twice if it were made twice.
    await runtime.store.aput(("refunds", runtime.state["customer"]), uuid.uuid4().hex, {"order": order})
    return f"Order {order} is refunded."


@tool
async def remember(fact: str, runtime: ToolRuntime) -> str:
    """Keep a fact about the customer for later conversations."""
    await runtime.store.aput(("memories", runtime.state["customer"]), uuid.uuid4().hex, {"fact": fact})
    return "I will remember that."


class Script(BaseChatModel):
    """Calls a tool for "refund 7" or "remember I like tea", and otherwise repeats what it heard."""

    @property
    def _llm_type(self) -> str:
        return "script"

    def bind_tools(self, tools: Any, **options: Any) -> "Script":
        return self

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> ChatResult:
        verb, _, rest = messages[-1].content.partition(" ")
        reply = AIMessage(messages[-1].content)
        if messages[-1].type == "human" and (argument := {"refund": "order", "remember": "fact"}.get(verb)):
            reply = AIMessage("", tool_calls=[{"name": verb, "args": {argument: rest}, "id": uuid.uuid4().hex}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Tickets expire after 90 idle days, but never while they wait for an approval.
    ttl: Any = {"default_ttl": 90 * 24 * 60, "sweep_interval_minutes": 24 * 60, "spare_interrupted": True}
    async with open_persistence(thread_ttl=ttl, index_fields=["archived"]) as persistence:
        app.state.persistence, app.state.threads = persistence, persistence.checkpointer
        app.state.agent = create_agent(
            os.environ.get("DESK_MODEL") or Script(),
            [refund, remember],
            middleware=[HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject"]}})],
            state_schema=Ticket,
            checkpointer=persistence.checkpointer,
            store=persistence.store,
        )
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(ConflictError)
@app.exception_handler(InvalidArgumentError)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, ConflictError) else 400)


class Message(BaseModel):
    text: str


class Edit(BaseModel):
    title: str | None = None
    archived: bool | None = None


class Decision(BaseModel):
    interrupt_id: str
    approve: bool


def row(summary: ThreadSummary) -> dict[str, Any]:
    waiting = [{"id": each.id, "actions": each.value["action_requests"]} for each in summary.interrupts]
    fields = {name: getattr(summary, name) for name in ("thread_id", "status", "updated_at", "last_message", "cursor")}
    own = {name: summary.metadata.get(name) for name in ("title", "archived", "user_id")}
    return fields | own | {"waiting": waiting}


@app.get("/customers/{customer}/tickets")
async def sidebar(
    customer: str, archived: bool = False, words: str = "", before: str | None = None, limit: int = 20
) -> list[dict[str, Any]]:
    page = await app.state.threads.search_threads(
        {"user_id": customer, "archived": archived}, query=words, limit=limit, before=before
    )
    return [row(summary) for summary in page]


@app.get("/inbox")
async def inbox(before: str | None = None, limit: int = 20) -> list[dict[str, Any]]:
    page = await app.state.threads.search_threads(status="interrupted", limit=limit, before=before)
    return [row(summary) for summary in page]


@app.get("/tickets/{ticket}")
async def conversation(ticket: str) -> list[dict[str, Any]]:
    state = await app.state.agent.aget_state({"configurable": {"thread_id": ticket}})
    return [{"from": message.type, "text": message.text} for message in state.values.get("messages", [])]


@app.patch("/tickets/{ticket}")
async def rename_or_archive(ticket: str, edit: Edit) -> dict[str, Any]:
    if await app.state.threads.get_thread(ticket) is None:
        raise HTTPException(404, "There is no such ticket.")
    await app.state.threads.update_thread(ticket, edit.model_dump(exclude_none=True))
    return row(await app.state.threads.get_thread(ticket))


@app.post("/customers/{customer}/tickets/{ticket}")
async def send(customer: str, ticket: str, message: Message) -> dict[str, Any]:
    config = {"configurable": {"thread_id": ticket, "user_id": customer}}
    # Runs take turns by themselves. The lock is for the check, since the run before ours may end with a question.
    async with app.state.threads.lock(ticket, wait_seconds=60):
        state = await app.state.agent.aget_state(config)
        if state.interrupts:
            raise HTTPException(409, "This ticket waits for an approval.")
        if not state.values:
            await app.state.threads.update_thread(ticket, {"title": message.text[:60], "archived": False})
        result = await app.state.agent.ainvoke({"messages": [("user", message.text)], "customer": customer}, config)
    return {"reply": result["messages"][-1].text, "waiting": "__interrupt__" in result}


@app.post("/tickets/{ticket}/decision")
async def decide(ticket: str, decision: Decision) -> dict[str, Any]:
    config = {"configurable": {"thread_id": ticket}}
    decided = HTTPException(409, "That has been decided already.")
    waiting = {each.id: each.value for each in (await app.state.agent.aget_state(config)).interrupts}
    if decision.interrupt_id not in waiting:
        raise decided
    actions = waiting[decision.interrupt_id]["action_requests"]
    answer = {"decisions": [{"type": "approve" if decision.approve else "reject"} for _ in actions]}
    # A second click raises ConflictError if it had to wait for the first. If it comes just after, it runs nothing.
    steps = await app.state.agent.ainvoke(
        Command(resume={decision.interrupt_id: answer}), config, stream_mode="updates"
    )
    replies = [step["model"]["messages"][-1].text for step in steps if "model" in step]
    if not replies:
        raise decided
    return {"reply": replies[-1]}


@app.get("/customers/{customer}/memories")
async def memories(customer: str) -> list[str]:
    return [item.value["fact"] for item in await app.state.persistence.store.asearch(("memories", customer))]


@app.delete("/customers/{customer}")
async def erase(customer: str) -> dict[str, Any]:
    report = await app.state.persistence.erase(customer, [("memories", customer), ("refunds", customer)])
    return {"tickets": len(report.threads), "items": report.items, "unreached": report.unreached}
