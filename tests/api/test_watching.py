"""Logs, traces, metrics and `meter()`."""

import asyncio
import json
import logging
import subprocess
import sys
import time
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from langgraph_tigris import TigrisSaver, UnavailableError
from langgraph_tigris._buckets import s3_calls
from langgraph_tigris._io import driver, hedging, telemetry
from langgraph_tigris._io.requests import Put
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import checked, set_clock, still_clock
from tests.support.command import environment
from tests.support.graphs import Log, chat, nested, on, put, talk
from tests.support.relay import Relay

TRACED = """
import asyncio, json, sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from langgraph_tigris import InvalidArgumentError, TigrisSaver
from tests.support.graphs import Log, chat, on

# Before the SDK, as when an application sets that up after its imports.
saver = TigrisSaver(sys.argv[1])
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
tracer, graph, hello = trace.get_tracer("app"), chat(saver), {"messages": [("user", "secret")]}

async def main():
    with tracer.start_as_current_span("async"):
        await graph.ainvoke(hello, on("t"))
        [each async for each in saver.alist(on("t"))]

# Garbage collection belongs to no call, so a meter leaves it out.
from langgraph_tigris._api.background import BACKGROUND
BACKGROUND.is_on = False
# No one waits for a read that has lost to its second copy, so it could be counted after the end.
from langgraph_tigris._io.hedging import Hedger
Hedger.spend = lambda self: False

with saver.meter() as used:
    with tracer.start_as_current_span("sync"):
        graph.invoke(hello, on("t"))
        list(saver.list(on("t")))
    asyncio.run(main())
    with tracer.start_as_current_span("own"):
        saver.store().put(("ann",), "k", {})
        try:
            saver.hold("absent")
        except InvalidArgumentError:
            pass
spans = exporter.get_finished_spans()
names = {span.context.span_id: span.name for span in spans}
(resource,) = reader.get_metrics_data().resource_metrics
print(json.dumps({
    "spans": [
        [names[s.parent.span_id], s.name, dict(s.attributes), s.status.status_code.name] for s in spans if s.parent
    ],
    "sums": {
        metric.name: sum(getattr(point, "value", None) or point.count for point in metric.data.data_points)
        for scope in resource.scope_metrics for metric in scope.metrics if "langgraph_tigris" in scope.scope.name
    },
    "used": [used.requests, used.bytes, used.retries],
}))
"""


def test_spans_and_metrics_with_the_real_sdk(minio):
    faults = ["503"]
    with Relay(minio.options["endpoint_url"], lambda request: faults.pop() if faults else None) as relay:
        env = environment(AWS_ENDPOINT_URL=relay.url, OTEL_SDK_DISABLED="false")
        done = subprocess.run([sys.executable, "-c", TRACED, minio.url], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    spans, sums, used = json.loads(done.stdout).values()
    turn = {"get_tuple": 1, "put": 3, "put_writes": 2, "list": 1}
    wanted = {"sync": turn, "async": turn, "own": {"batch": 1, "hold": 1}}
    assert Counter((parent, name) for parent, name, *_ in spans) == {
        (parent, f"{name} {minio.name}"): count for parent in wanted for name, count in wanted[parent].items()
    }
    attributes = {"db.system.name": "langgraph_tigris", "db.namespace": minio.name, "db.operation.name": "hold"}
    assert spans[-1][2:] == [attributes | {"error.type": "InvalidArgumentError"}, "ERROR"]
    ours = [sums[f"langgraph_tigris.{name}"] for name in ("requests", "io", "retries")]
    assert ours == used == [len(relay.seen), used[1], done.stderr.count("Retrying in")]
    assert "SlowDown" in done.stderr
    assert (sums["db.client.operation.duration"], sums["langgraph_tigris.request.duration"]) == (len(spans), used[0])
    assert sums["langgraph_tigris.cache.lookups"] > 0
    assert "secret" not in done.stdout


@pytest.mark.parametrize("cls", [TigrisSaver, AsyncTigrisSaver])
def test_the_meter_counts_what_the_relay_does(minio, cls, monkeypatch):
    # A meter does not wait for a read that has lost to its second copy. And slow turns must not use up the copies.
    kind_of = hedging.kind_of
    monkeypatch.setattr(driver, "kind_of", lambda request: kind_of(request) if isinstance(request, Put) else None)
    monkeypatch.setattr(hedging.Hedger, "spend", lambda self: True)
    faults = []

    def spoil(request):
        # Neither a run's ticket nor an empty marker is sent a second time for being late.
        is_data = request.command == "PUT" and "/threads/" in request.path and request.headers["Content-Length"] != "0"
        return faults.pop() if faults and is_data else None

    async def main():
        async with minio.open(cls, endpoint_url=relay.url) as saver:
            for turn in range(6):
                await chat(saver).ainvoke({"messages": [("user", str(turn))]}, on("t"))
            await nested(saver).ainvoke({"text": "a"}, on("paused"))
            faults.extend(["stall", "503"])
            async with saver.meter():
                pass
            seen = len(relay.seen)
            with saver.meter() if cls is TigrisSaver else nullcontext() as used:
                async with saver.meter() as inner:
                    await nested(saver).ainvoke(Command(resume="yes"), on("paused"))
            seen = relay.seen[seen:]
            await saver.aget_tuple(on("t"))
            return seen, used or inner, inner

    with Relay(minio.options["endpoint_url"], spoil) as relay:
        seen, used, inner = asyncio.run(main())
    kinds = Counter("LIST" if "list-type" in path else method for method, path, _ in seen)
    kinds["DELETE"] = kinds.pop("POST")
    assert (used.requests_by_kind, used.requests, inner) == (kinds, kinds.total(), used)
    assert used.hedges >= 1
    assert used.retries >= 2


def test_a_turn_on_the_meter(memory):
    talk(saver := set_clock(memory.saver(), still_clock()), on("t"), 1)

    async def turns(thread_id, count):
        with saver.meter() as used:
            for _ in range(count):
                await chat(saver).ainvoke({"messages": [("user", "Hello")]}, on(thread_id))
        return used

    async def main():
        return await asyncio.gather(turns("t", 1), turns("u", 3))

    used, other = asyncio.run(main())
    assert (used.requests_by_kind, used.dollars) == (
        {"LIST": 4, "PUT": 6, "HEAD": 1, "DELETE": 1},
        pytest.approx(50.5e-6),
    )
    assert (other.requests_by_kind["HEAD"], used.cache_hits > 0, used.bytes == used.bytes_sent > 0) == (2, True, True)
    with saver.meter() as used:
        memory.saver().get_tuple(on("t"))
    assert (used.trips >= 2, used.bytes_received > 0) == (True, True)


def test_trouble_is_logged_and_all_else_is_quiet(minio, caplog, monkeypatch, no_hedging):
    faults, delays = [], []
    monkeypatch.setattr(telemetry, "time", SimpleNamespace(monotonic=lambda: sum(delays)))
    caplog.set_level(logging.DEBUG, "langgraph_tigris")

    def spoil(request):
        fault = faults.pop() if faults else None
        return delays.append(3) if fault == "slow" else fault

    with Relay(minio.options["endpoint_url"], spoil) as relay:
        saver = minio.saver(endpoint_url=relay.url)
        put(saver, on("t"), {"x": "secret"})
        saver._driver.settle()
        # After its first-use checks it sends one request at a time, so the faults come in order.
        reader = checked(minio.saver(endpoint_url=relay.url))
        assert caplog.messages == []
        faults += ["slow", "503", "reset"]
        reader.get_tuple(on("t"))
        saver.sweep()
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3 + ["INFO"]
    for message, words in zip(
        caplog.messages, ["no usable answer", "is throttling", "was slow", "expired 0 threads"], strict=True
    ):
        assert words in message
    assert "secret" not in caplog.text
    assert "Signature" not in caplog.text


def test_an_outage_does_not_flood_the_log(caplog, monkeypatch):
    monkeypatch.setattr(s3_calls, "_LONGEST_PAUSE_SECONDS", 0)
    saver = TigrisSaver("s3://bucket", endpoint_url="http://127.0.0.1:9")
    for attempt in range(5):
        if attempt == 4:
            assert len(caplog.messages) == 20
            monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 61)
        with pytest.raises(UnavailableError):
            saver.cache().get([(("node",), "key")])
    assert "8 such lines were left out" in caplog.messages[20]


def test_the_meter_counts_all_of_a_sync_fan_out(memory, monkeypatch):
    builder = StateGraph(Log).add_node("work", lambda task: time.sleep(0.002) or {"log": [task]})
    builder.add_conditional_edges(START, lambda _: [Send("work", task) for task in range(50)])
    saver, sent = memory.saver(), []
    answer = saver._driver.bucket.answer
    monkeypatch.setattr(saver._driver.bucket, "answer", lambda request: sent.append(request) or answer(request))
    with saver.meter() as used:
        builder.compile(saver).invoke({"log": []}, on("t"))
    assert used.requests == len(sent) > 50
