"""`ui`, as far as it needs no browser."""

import socket
import sys
import threading
import webbrowser

import httpx
import pytest

from langgraph_tigris._ui.server import Viewer
from tests.support.shell import Shell


@pytest.fixture
def sh(memory, monkeypatch, capsys):
    return Shell(memory, monkeypatch, capsys)


def test_what_it_refuses(sh, monkeypatch, tmp_path):
    assert "reads no --url" in sh("ui", "--demo", "--url", "x", code=2).err
    assert "does not exist" in sh("ui", "--url", tmp_path / "typo", code=3).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in sh("ui", "--port", taken.getsockname()[1], code=3).err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "langgraph-tigris[ui]" in sh("ui", code=3).err


def test_the_browser_is_not_handed_the_token(sh, monkeypatch):
    viewers, visits, run, is_running = [], [], Viewer.run, threading.Event()

    def browse(address):
        is_running.wait()
        try:
            visits.append((address, httpx.get(address, follow_redirects=True, trust_env=False)))
        finally:
            viewers[0].stop()

    monkeypatch.setattr(Viewer, "run", lambda viewer: (viewers.append(viewer), is_running.set(), run(viewer)))
    monkeypatch.setattr(webbrowser, "open", browse)
    done = sh("ui")
    ((handed, response),) = visits
    assert handed.startswith("http://127.0.0.1:")
    assert (handed in done.out, f" at {response.url}\n" in done.out, done.err) == (False, True, "")
    assert "No threads here yet" in response.text
