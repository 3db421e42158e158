"""Who gets a page, that stored text stays text, and that nothing is written."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import ormsgpack
import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from langgraph_tigris._format.opaque import Extension, OpaqueSerializer
from langgraph_tigris._io.requests import Elsewhere, Raw
from langgraph_tigris._ui import app
from tests.conversations.desk import desk, user
from tests.manual.test_policy import limited
from tests.support.backends import counting
from tests.support.graphs import line, on, put

MARKUP = '"><script>alert(1)</script><img src="/fetched">{{ 7 * 7 }}'


def test_every_request_needs_the_token_and_a_loopback_host(memory, view):
    visit = view(memory)
    get, token = visit.client.get, visit.gate.token
    for path in ("", "static/style.css", "thread?id=t", f"{token[:-1]}/", f"{token}x/", "%C3%A9/", f"?token={token}"):
        refused = get(f"http://127.0.0.1:8000/{path}")
        assert (refused.status_code, token in refused.text) == (403, False)
    for host in ("example.invalid", "localhost.example.invalid:8000", "127.0.0.1@example.invalid", ""):
        assert get("", headers={"Host": host}).status_code == 403
    assert get("", headers={"Host": "localhost:9000"}).status_code == 200
    assert get(f"http://127.0.0.1:8000/{token}").url.path == f"/{token}/"
    assert visit.client.post("").status_code == 405
    assert view(memory).gate.token != token


def test_the_browsers_ticket_works_once(memory, view):
    visit = view(memory)
    address = f"http://127.0.0.1:8000/{visit.gate.ticket()}/"
    assert [visit.client.get(address).status_code for _ in range(2)] == [200, 403]


def test_every_answer_has_the_policy(memory, view):
    client = view(memory).client
    for link in ("", "static/style.css", "odd", "http://127.0.0.1:8000/"):
        headers = client.get(link).headers
        assert headers["content-security-policy"].startswith("default-src 'none'; style-src 'self'; img-src 'self';")
        assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")
        assert (headers["x-content-type-options"], "set-cookie" in headers) == ("nosniff", False)


def test_markup_stays_text_on_every_page(memory, view):
    def speak(state):
        content = [{"type": "text", "text": MARKUP}, {"type": "image_url", "image_url": {"url": "/fetched"}}]
        call = {"name": MARKUP, "args": {MARKUP: MARKUP}, "id": "1"}
        return {"messages": [AIMessage(content, name=MARKUP, tool_calls=[call])]}

    def fail(state):
        raise ValueError(MARKUP)

    saver = memory.saver()
    line(MessagesState, (MARKUP, speak), ("ask", lambda state: interrupt({MARKUP: MARKUP}))).compile(saver).invoke(
        user(MARKUP), on(MARKUP, user_id=MARKUP)
    )
    saver.update_thread(MARKUP, {"title": MARKUP, MARKUP: MARKUP})
    saver.snapshot(MARKUP)
    saver.store().put((MARKUP,), MARKUP, {MARKUP: MARKUP})
    saver.fork(MARKUP).replay(line(MessagesState, ("fail", fail)))
    pages = view(memory).everything()
    assert {link[2:].partition("?")[0] for link in pages} == set(app._VIEWS)
    for page in pages.values():
        assert "script" not in dict(page.tags)
        assert {attributes["src"] for _, attributes in page.tags if "src" in attributes} <= {"./static/icon.svg"}
        assert all(link.startswith(("./", "#")) for _, link in page.links)
    assert MARKUP in pages[pages["./"].links_to("thread")[0]].text


@pytest.mark.parametrize("name", ["a/b", "..", "50%2F?x=1&y#z", "\ud83d", " a+b \n", "\0", "ü" * 150])
def test_any_name_leads_to_its_page(memory, view, name):
    labels = (name[:40].replace(".", "*").replace("\0", "\r"), "*")
    put(memory.saver(), on(name), {"note": "in the thread"})
    memory.store().put(labels, name, {"note": "in the item"})
    visit = view(memory)
    thread = visit(visit().links_to("thread")[0])
    assert "in the thread" in visit(thread.links_to("step")[0]).text
    inside = visit(visit("./memories").links_to("memories")[0])
    (kept,) = (attributes["value"] for _, attributes in inside.tags if attributes.get("name") == "kept")
    (item,) = visit("./memories", kept=kept, q="item").links_to("memory")
    assert "in the item" in visit(item).text


def test_no_stored_type_is_imported(memory, view, tmp_path, monkeypatch):
    (tmp_path / "stored_module.py").write_text("class Order: pass")
    monkeypatch.syspath_prepend(tmp_path)
    order = Extension(2, ormsgpack.packb(["stored_module", "Order", {"price": 89}]))
    saver = memory.saver(serde=OpaqueSerializer())
    put(saver, on("t"), {"order": order})
    saver.store().put(("ann",), "k", {"order": order})
    pages = view(memory).everything()
    assert '"__type__": "Order", "price": 89' in pages["./thread?id=t"].text
    assert "stored_module" not in sys.modules


def test_an_unexpected_error_quotes_nothing(memory, view, monkeypatch, caplog):
    monkeypatch.delenv("LANGGRAPH_TIGRIS_TRACEBACK")
    monkeypatch.setitem(app._VIEWS, "", lambda visit: int("a secret"))
    text = view(memory)(code=500).text
    assert ("Unexpected ValueError" in text, "a secret" in text + caplog.text) == (True, False)


def assert_it_only_reads(visit):
    with counting(visit.saver) as tally:
        pages = visit.everything()
    kinds = set()
    for request in tally.requests:
        while isinstance(request, Raw | Elsewhere):
            request = request.request
        kinds.add(type(request).__name__)
    assert {"Get", "List"} <= kinds <= {"Get", "List", "Head", "HeadBucket", "ListBuckets", "Describe", "Call"}
    return {link[2:].partition("?")[0] for link in pages}


@pytest.mark.parametrize("kind", ["memory", "minio", "emulator"])
def test_it_writes_nothing(make_backend, view, monkeypatch, background, kind):
    backend = make_backend(kind)
    with suppress(ValueError):
        desk().compile(saver := backend.saver()).invoke(user("boom"), on("t", user_id="ann"))
    saver.store().put(("ann",), "k", {"text": "the tea"}, ttl=0.5)
    saver.snapshot("nightly")
    saver.fork("exp").replay(desk())
    if kind == "minio":
        actions, resources = ["s3:GetObject", "s3:ListBucket"], ["arn:aws:s3:::my-bucket", "arn:aws:s3:::my-bucket/*"]
        statement = {"Effect": "Allow", "Action": actions, "Resource": resources}
        limited(backend, monkeypatch, text=json.dumps({"Version": "2012-10-17", "Statement": [statement]}))
    for name in ("THREAD_TTL_MINUTES", "STORE_TTL_MINUTES", "SWEEP_INTERVAL_MINUTES"):
        monkeypatch.setenv(f"LANGGRAPH_TIGRIS_{name}", "1")
    assert assert_it_only_reads(view(backend)) == set(app._VIEWS)


@pytest.mark.slow
def test_older_data_opens_and_is_not_upgraded(view, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/v1/bucket/plain", tmp_path / "plain")
    before = sorted(folder.rglob("*"))
    assert assert_it_only_reads(view(str(folder))) >= {"thread", "step", "memory", "fork"}
    assert sorted(folder.rglob("*")) == before
