"""Small real graphs, and direct puts for what a graph would not do."""

import operator
import random
from pydoc_data.topics import topics
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha()]


def prose(seed, words=250):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def on(thread_id, **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}}


def encrypted(key=b"k" * 32):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


def line(state, *nodes):
    """A builder whose (name, node) pairs run one after another."""
    builder, previous = StateGraph(state), START
    for name, node in nodes:
        builder.add_node(name, node).add_edge(previous, name)
        previous = name
    return builder


def chat(saver):
    reply = ("reply", lambda state: {"messages": [("ai", prose(len(state["messages"])))]})
    return line(MessagesState, reply).compile(saver)


def talk(saver, config, turns, start=0):
    graph = chat(saver)
    for turn in range(start, start + turns):
        graph.invoke({"messages": [("user", prose(-turn - 1000, 40))]}, config)


def said(saver, config):
    return [message.content for message in chat(saver).get_state(config).values.get("messages", [])]


def script(turns):
    """What `said` gives after that many turns."""
    return [text for turn in range(turns) for text in (prose(-turn - 1000, 40), prose(2 * turn + 1))]


class Log(TypedDict):
    log: Annotated[list, operator.add]


def extend(state, updates):
    return [*state, *(entry for update in updates for entry in update)]


def delta_state(snapshot_frequency=1000):
    return TypedDict("Delta", {"log": Annotated[list, DeltaChannel(extend, snapshot_frequency=snapshot_frequency)]})


def counter(saver, snapshot_frequency=1000, during=lambda: None):
    """Each run appends the length of its DeltaChannel."""

    def count(state):
        during()
        return {"log": [len(state["log"])]}

    return line(delta_state(snapshot_frequency), ("count", count)).compile(saver)


class Review(TypedDict, total=False):
    text: str
    draft: str
    answer: str


def nested(saver, pause=True, depth=2, lasting=False):
    """A question asked `depth` subgraphs down."""
    draft = ("draft", lambda state: {"draft": prose(state["text"], 80)})
    ask = ("ask", lambda state: {"answer": interrupt("ok?") if pause else "auto"})
    builder = line(Review, draft, ask)
    for level in range(depth):
        builder = line(Review, (f"level{level}", builder.compile(checkpointer=True if lasting else None)))
    return builder.compile(saver)


def put(saver, config, values=None, checkpoint_id=None, ts=None, **metadata):
    """Store a child of `config` in which every given channel has changed."""
    checkpoint = empty_checkpoint()
    checkpoint["id"], checkpoint["ts"] = checkpoint_id or checkpoint["id"], ts or checkpoint["ts"]
    checkpoint["channel_values"] = dict(values or {})
    checkpoint["channel_versions"] = {name: saver.get_next_version(None, None) for name in values or {}}
    config = {"configurable": {"checkpoint_ns": "", **config["configurable"]}}
    return saver.put(config, checkpoint, metadata, checkpoint["channel_versions"])


def values(saver, config):
    return saver.get_tuple(config).checkpoint["channel_values"]


def dump(saver, thread_id):
    """A thread's whole history, comparable across threads and savers."""
    return sorted(
        (
            (
                found.config["configurable"]["checkpoint_ns"],
                found.config["configurable"]["checkpoint_id"],
                found.parent_config and found.parent_config["configurable"]["checkpoint_id"],
                found.checkpoint,
                found.metadata,
                found.pending_writes,
            )
            for found in saver.list(on(thread_id))
        ),
        key=lambda row: row[:2],
    )


def thread_ids(saver):
    return {found.config["configurable"]["thread_id"] for found in saver.list(None)}
