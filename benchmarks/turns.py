"""A plain chat, 40 words in and 250 out: the scorecard, and the same chat in other conditions."""

import operator
import time
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.harness import (
    CHAT,
    OURS,
    POSTGRES,
    RTT_MS,
    S3_PEERS,
    backend,
    cold,
    median,
    metered,
    on,
    open_saver,
    percentiles,
    prose,
    single,
    user,
)

TAIL_THREADS, TAIL_TURNS = 80, 5


class Fan(TypedDict):
    results: Annotated[list[str], operator.add]
    sources: Annotated[list[int], operator.add]


FAN = StateGraph(Fan).add_node("work", lambda task: {"results": [prose(task, 100)], "sources": [task]})
FAN.add_conditional_edges(START, lambda _: [Send("work", task) for task in range(50)])


def _chat(name, turns, sample_every, rtt_ms=RTT_MS):
    def resume(graph):
        messages = graph.get_state(on("chat")).values["messages"]
        assert [message.content for message in messages[::2]] == [user(n)["messages"][0][1] for n in range(turns)]

    def resumed(graph):
        assert len(graph.get_state(on("chat")).values["messages"]) == 2 * turns

    def history(graph):
        assert len(list(graph.get_state_history(on("chat"), limit=20))) == 20

    with backend(name) as (wire, stored), open_saver(name, wire.port) as saver:
        chat, samples, curve = CHAT.compile(saver), [], {}
        for turn in range(1, turns + 1):
            if turn <= 7 or -turn % sample_every < 7:
                samples.append(metered(wire, chat.invoke, user(turn - 1), on("chat"), rtt_ms=rtt_ms))
            else:
                chat.invoke(user(turn - 1), on("chat"))
            if turn == 7 or turn % sample_every == 0:
                curve[turn] = median(samples[-7:]) | {"kB stored": stored() / 1000}
        resume(chat)
        card = {f"turn {turn}": figures for turn, figures in curve.items()}
        card["cold resume"] = cold(name, wire, CHAT, resumed, rtt_ms=rtt_ms)
        card["cold history of 20"] = cold(name, wire, CHAT, history, rtt_ms=rtt_ms)
        fan = FAN.compile(saver)
        card["fan-out of 50"] = median(
            metered(wire, fan.invoke, {"results": []}, on(f"fan-{n}"), rtt_ms=rtt_ms) for n in range(3)
        )
    return card


def scorecard():
    """Each "turn N" is the median of the seven turns up to N."""
    return {name: _chat(name, 200, 50) for name in (OURS, *S3_PEERS, POSTGRES)}


def near_database():
    """The scorecard with PostgreSQL 1 ms away, and the bucket still 20."""
    return {OURS: _chat(OURS, 200, 200), POSTGRES: _chat(POSTGRES, 200, 200, rtt_ms=1)}


def _short_threads(held_share):
    with backend(OURS) as (wire, _), open_saver(OURS, wire.port) as saver:
        graph, times = CHAT.compile(saver), []
        graph.invoke(user(0), on("warm"))
        # One count for the whole run, so that a request which outlives its turn is in it too.
        wire.reset(RTT_MS, held_share)
        for thread in range(TAIL_THREADS):
            for turn in range(TAIL_TURNS):
                start = time.perf_counter()
                state = graph.invoke(user(turn), on(str(thread)))
                times.append((time.perf_counter() - start) * 1000)
                assert len(state["messages"]) == 2 * (turn + 1)
        counts = wire.reset()
    return percentiles(times) | {"requests a turn": counts["requests"] / len(times), "held": counts["held"]}


def tail():
    """400 turns while the wire holds some requests for a second. Each still reaches the server afterwards."""
    return {OURS: {"nothing held": _short_threads(0), "2% held": _short_threads(0.02)}}


def long_thread():
    return {OURS: _chat(OURS, 2000, 200)}


def pods():
    """Two savers take alternate turns of one thread."""
    with backend(OURS) as (wire, _), open_saver(OURS, wire.port) as one, open_saver(OURS, wire.port) as other:
        graphs = [CHAT.compile(one), CHAT.compile(other)]
        runs = [metered(wire, graphs[turn % 2].invoke, user(turn), on("chat")) for turn in range(100)]
    return {OURS: {"median turn": median(runs), "worst turn": max(runs, key=lambda run: run["trips"])}}


def _extend(state, updates):
    return [*state, *(entry for update in updates for entry in update)]


class Delta(TypedDict):
    log: Annotated[list, DeltaChannel(_extend, snapshot_frequency=100)]
    turn: int


def delta_channel():
    """One update a turn, and a cold resume 99 updates after the snapshot."""
    builder, cards = single(Delta, lambda state: {"log": [prose(state["turn"], 250)]}), {}

    def resume(graph):
        assert len(graph.get_state(on("delta")).values["log"]) == 199

    for name in (OURS, POSTGRES):
        with backend(name) as (wire, stored), open_saver(name, wire.port) as saver:
            graph = builder.compile(saver)
            for turn in range(192):
                graph.invoke({"turn": turn}, on("delta"))
            last = median(metered(wire, graph.invoke, {"turn": turn}, on("delta")) for turn in range(192, 199))
            assert saver.get_tuple(on("delta")).metadata["counters_since_delta_snapshot"]["log"][0] == 99
            cards[name] = {
                "turn 199": last | {"kB stored": stored() / 1000},
                "cold resume": cold(name, wire, builder, resume),
            }
    return cards
