"""Two real processes of examples/support_desk.py on one bucket, and a customer who clicks everything twice."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
import uvicorn

from benchmarks import servers
from tests.manual.programs import forked
from tests.support.command import environment
from tests.support.simulation import LONG

CLICKS = 100 if LONG else 6


def serve(app, port):
    uvicorn.run(app, port=port, log_level="error")


@pytest.fixture
def desks(minio, tmp_path):
    from examples import support_desk

    with ExitStack() as stack:
        started = []
        for port in (servers.free_port(), servers.free_port()):
            env = environment(minio, LANGGRAPH_TIGRIS_URL=minio.url)
            process = stack.enter_context(forked(serve, support_desk.app, port, folder=tmp_path, env=env))
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
            started.append((process, stack.enter_context(client)))
        for process, client in started:
            while not is_up(client):
                assert process.is_alive()
                time.sleep(0.1)
        yield [client for _, client in started]


def is_up(client):
    with suppress(httpx.TransportError):
        return client.get("/inbox").is_success


def every_page(desk, path):
    rows = []
    # Small pages, so that the short form has several too.
    params = {"limit": CLICKS // 3}
    while page := desk.get(path, params=params | ({"before": rows[-1]["cursor"]} if rows else {})).json():
        rows += page
    return rows


@pytest.mark.slow
def test_double_clicks(minio, desks):
    def on_both(path, bodies):
        with ThreadPoolExecutor(2) as pair:
            return sorted(pair.map(lambda desk, body: desk.post(path, json=body).status_code, desks, bodies))

    def open_ticket(number):
        path = f"/customers/ann/tickets/{number}"
        assert on_both(path, [{"text": "Hello"}, {"text": "Anyone there?"}]) == [200, 200]
        assert desks[number % 2].post(path, json={"text": f"refund {number}"}).json()["waiting"]

    def approve(row):
        decision = {"interrupt_id": row["waiting"][0]["id"], "approve": True}
        assert on_both(f"/tickets/{row['thread_id']}/decision", [decision] * 2) == [200, 409]
        said = [each["text"] for each in desks[0].get(f"/tickets/{row['thread_id']}").json() if each["from"] == "human"]
        assert sorted(said) == ["Anyone there?", "Hello", f"refund {row['thread_id']}"]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_ticket, range(CLICKS)))
        inbox = every_page(desks[0], "/inbox")
        assert len(inbox) == CLICKS
        # Two agents edit a ticket that waits, and its approval still goes through.
        edits = [{"title": "Renamed"}, {"archived": True}]
        list(pool.map(lambda desk, edit: desk.patch("/tickets/0", json=edit).raise_for_status(), desks, edits))
        list(pool.map(approve, inbox))
    refunds = minio.store().search(("refunds", "ann"), limit=1000)
    assert sorted(int(item.value["order"]) for item in refunds) == list(range(CLICKS))
    assert desks[1].get("/inbox").json() == []
    sidebar = every_page(desks[1], "/customers/ann/tickets")
    assert (len(sidebar), {row["status"] for row in sidebar}) == (CLICKS - 1, {"idle"})
    assert {row["title"] for row in sidebar} <= {"Hello", "Anyone there?"}
    (archived,) = desks[0].get("/customers/ann/tickets", params={"archived": True}).json()
    assert [archived[key] for key in ("title", "user_id", "last_message")] == ["Renamed", "ann", "Order 0 is refunded."]
    for params, found in [({"words": "RENAMED refunded", "archived": True}, ["0"]), ({"words": "renamed"}, [])]:
        assert [row["thread_id"] for row in desks[1].get("/customers/ann/tickets", params=params).json()] == found
    assert desks[0].patch("/tickets/none", json={"title": "a"}).status_code == 404

    desks[0].post("/customers/bob/tickets/b", json={"text": "remember I like tea"})
    assert desks[1].get("/customers/bob/memories").json() == ["I like tea"]
    assert desks[1].delete("/customers/bob").json() == {"tickets": 1, "items": 1, "unreached": []}
    assert [desks[0].get(f"/customers/bob/{what}").json() for what in ("tickets", "memories")] == [[], []]
