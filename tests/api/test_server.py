"""The factories under a real `langgraph dev` on loopback."""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from benchmarks import servers
from langgraph_tigris import ThreadBusyError
from tests.support.backends import is_only_a_fence, set_clock
from tests.support.command import environment
from tests.support.graphs import dump

AGENT = """
from typing import TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

class State(TypedDict):
    text: str

async def ask(state, runtime):
    text = state["text"] + interrupt("ok?")
    await runtime.store.aput(("answers",), "last", {"text": text})
    return {"text": text}

graph = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()
"""
CONFIG = {
    "dependencies": ["."],
    "graphs": {"agent": "./agent.py:graph"},
    "checkpointer": {"path": "langgraph_tigris.server.checkpointer"},
    "store": {"path": "langgraph_tigris.server.store"},
}
QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "OTEL_SDK_DISABLED": "true"}


@contextmanager
def dev_server(folder, backend):
    port = servers.free_port()
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    env = environment(backend, LANGGRAPH_TIGRIS_URL=backend.url, **QUIET)
    url = f"http://127.0.0.1:{port}"
    with (
        open(folder / "server.log", "a") as log,
        servers.running(command, servers.answers(f"{url}/ok"), cwd=folder, env=env, stdout=log, stderr=log),
    ):
        yield get_sync_client(url=url, api_key=None)


def test_run_interrupt_restart_resume_copy_and_delete(minio, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "langgraph.json").write_text(json.dumps(CONFIG))
    with dev_server(tmp_path, minio) as client:
        thread_id = client.threads.create()["thread_id"]
        assert client.runs.wait(thread_id, "agent", input={"text": "a"})["__interrupt__"][0]["value"] == "ok?"
    assert len(dump(minio.saver(), thread_id)) == 2

    with dev_server(tmp_path, minio) as client:
        assert client.runs.wait(thread_id, "agent", command={"resume": "b"}) == {"text": "ab"}
        assert client.store.get_item(["answers"], "last")["value"] == minio.store().get(("answers",), "last").value
        copy_id = client.threads.copy(thread_id)["thread_id"]
        client.threads.delete(thread_id)
        assert client.threads.get_state(copy_id)["values"] == {"text": "ab"}
    assert [thread.thread_id for thread in minio.saver().threads()] == [copy_id]
    assert is_only_a_fence([key for key in minio.keys() if thread_id in key])
    assert "Blocking call" not in (tmp_path / "server.log").read_text()


LEASED_AGENT = """
import asyncio, operator, os
from typing import Annotated, TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

class State(TypedDict):
    log: Annotated[list, operator.add]

async def reply(state):
    answer = interrupt("ok?") if state["log"][-1] == "ask" else "got " + state["log"][-1]
    await asyncio.to_thread(os.mkdir, "in " + answer)
    while await asyncio.to_thread(os.path.exists, "in " + answer):
        await asyncio.sleep(0.01)
    return {"log": [answer]}

graph = StateGraph(State).add_node(reply).add_edge(START, "reply").compile()
"""


@pytest.mark.slow
def test_each_run_holds_its_thread_and_lets_it_go(minio, tmp_path):
    def run(answer, **arguments):
        started = client.runs.create(thread_id, "agent", **arguments)
        if answer:
            deadline = time.monotonic() + 60
            while not (tmp_path / f"in {answer}").exists():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            with pytest.raises(ThreadBusyError), minio.saver().lock(thread_id):
                pass
            (tmp_path / f"in {answer}").rmdir()
        result = client.runs.join(thread_id, started["run_id"])
        with minio.saver().lock(thread_id):
            return result

    (tmp_path / "agent.py").write_text(LEASED_AGENT)
    (tmp_path / "langgraph.json").write_text(json.dumps(CONFIG))
    with dev_server(tmp_path, minio) as client:
        thread_id = client.threads.create()["thread_id"]
        run("got a", input={"log": ["a"]})
        run(None, input={"log": ["ask"]})
        assert run("yes", command={"resume": "yes"}) == {"log": ["a", "got a", "ask", "yes"]}
        client.threads.update_state(thread_id, {"log": ["edit"]})
        assert client.threads.get_state(thread_id)["values"]["log"][-2:] == ["yes", "edit"]
    assert "Blocking call" not in (tmp_path / "server.log").read_text()


EMBEDDER = """
async def embed(texts):
    return [[1, 0] if "tea" in text or "thirsty" in text else [0, 1] for text in texts]
"""
RECALLING_AGENT = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    text: str

def recall(state, runtime):
    runtime.store.put(("facts",), "drink", {"text": "green tea"})
    runtime.store.put(("facts",), "home", {"text": "Leeds", "unindexed": "tea"})
    return {"text": runtime.store.search(("facts",), query=state["text"])[0].key}

graph = StateGraph(State).add_node(recall).add_edge(START, "recall").compile()
"""


def test_the_store_takes_its_index_and_ttl_from_langgraph_json(minio, tmp_path):
    index = {"embed": "./embedder.py:embed", "dims": 2, "fields": ["text"], "distance_type": "l2"}
    config = CONFIG | {"store": CONFIG["store"] | {"index": index, "ttl": {"default_ttl": 10}}}
    files = {"agent.py": RECALLING_AGENT, "embedder.py": EMBEDDER, "langgraph.json": json.dumps(config)}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with dev_server(tmp_path, minio) as client:
        assert client.runs.wait(None, "agent", input={"text": "thirsty"}) == {"text": "drink"}
        found = client.store.search_items(["facts"], query="thirsty")["items"]
    assert {item["key"]: item["score"] for item in found} == pytest.approx({"drink": 0, "home": -(2**0.5)})
    assert len(minio.store().search(("facts",))) == 2
    assert set_clock(minio.store(), lambda: time.time() + 700).search(("facts",)) == []
    assert "Blocking call" not in (tmp_path / "server.log").read_text()


TICKETS = """
from dataclasses import dataclass

@dataclass
class Ticket:
    number: int
"""
TYPED_AGENT = """
from typing import TypedDict
from langgraph.graph import START, StateGraph
from tickets import Ticket

class State(TypedDict):
    ticket: Ticket
    kind: str

def look(state):
    return {"ticket": Ticket(1), "kind": type(state.get("ticket")).__name__}

graph = StateGraph(State).add_node(look).add_edge(START, "look").compile()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("allow", "kind"), [("", "dict"), ("tickets:Ticket", "Ticket")])
def test_strict_msgpack_points_to_allow(make_backend, tmp_path, monkeypatch, allow, kind):
    monkeypatch.setenv("LANGGRAPH_STRICT_MSGPACK", "true")
    if allow:
        monkeypatch.setenv("LANGGRAPH_TIGRIS_ALLOW", allow)
    for name, text in {"agent.py": TYPED_AGENT, "tickets.py": TICKETS, "langgraph.json": json.dumps(CONFIG)}.items():
        (tmp_path / name).write_text(text)
    with dev_server(tmp_path, make_backend("memory")) as client:
        thread_id = client.threads.create()["thread_id"]
        client.runs.wait(thread_id, "agent", input={"kind": ""})
        assert client.runs.wait(thread_id, "agent", input={"kind": ""})["kind"] == kind
    assert (tmp_path / "server.log").read_text().count("add it to LANGGRAPH_TIGRIS_ALLOW") == (not allow)
