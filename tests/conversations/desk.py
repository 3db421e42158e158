"""A graph whose run depends on what the user says, with its messages in either kind of channel."""

from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import MessagesState, add_messages
from langgraph.types import interrupt

from langgraph_tigris._format.messages import said
from tests.support.graphs import line


def _add_all(state, updates):
    for update in updates:
        state = add_messages(state, update)
    return state


def delta(snapshot_frequency):
    channel = DeltaChannel(_add_all, snapshot_frequency=snapshot_frequency)
    return TypedDict("Delta", {"messages": Annotated[list, channel]})


STATES = {"add_messages": MessagesState, "delta": delta(1000), "snapshots": delta(3)}


def look(state):
    return {"messages": [("ai", "Looking.")]}


def answer(state):
    asked = state["messages"][-2].content
    if asked == "boom":
        raise ValueError("bad")
    return {"messages": [("ai", interrupt("Refund?") if asked == "refund" else f"{asked} of {len(state['messages'])}")]}


def desk(state=MessagesState, answer=answer):
    return line(state, ("look", look), ("answer", answer))


def user(text):
    return {"messages": [("user", text)]}


def texts(turn):
    return [said(message).text for message in turn.messages]
