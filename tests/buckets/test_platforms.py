"""Platforms that lack parts of `os` and `select`. Each runs in a process of its own."""

import ntpath
import subprocess
import sys
import types

import pytest

from langgraph_tigris._buckets import address, folder
from tests.support.graphs import on, said, script

# The standard library is loaded first, since it asks `os` about fork in other ways than Windows would answer.
LIKE_WINDOWS = """
import asyncio, concurrent.futures.thread, logging, os, random, select, selectors
del os.register_at_fork, os.fork, select.poll
selectors.DefaultSelector = selectors.SelectSelector
"""
EVENTLET = "import eventlet; eventlet.monkey_patch()"
PROGRAM = """
import sys
from langgraph_tigris import TigrisSaver
from tests.support.graphs import on, talk

with TigrisSaver(sys.argv[1], endpoint_url=sys.argv[2]) as saver:
    talk(saver, on("t"), 2)
"""


@pytest.mark.parametrize("platform", ["windows", "eventlet"])
def test_a_graph_runs(minio, platform):
    if platform == "eventlet" and subprocess.run([sys.executable, "-c", "import eventlet"]).returncode:
        pytest.skip("eventlet is not installed")
    code = {"windows": LIKE_WINDOWS, "eventlet": EVENTLET}[platform] + PROGRAM
    command = [sys.executable, "-c", code, minio.url, minio.options["endpoint_url"]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert said(minio.saver(), on("t")) == script(2)


@pytest.mark.parametrize("text", [r"C:\data\app", "C:/data/app", "file:///C:/data/app"])
def test_a_windows_path_is_a_folder(text, monkeypatch):
    monkeypatch.setattr(address, "os", types.SimpleNamespace(path=ntpath, sep="\\", PathLike=address.os.PathLike))
    assert address.parse(text) == address.Address("file", r"C:\data\app", "")


def test_windows_gets_paths_that_may_be_long():
    paths = [r"C:\data", r"\\host\share\data", r"\\?\C:\data"]
    assert list(map(folder._verbatim, paths)) == [r"\\?\C:\data", r"\\?\UNC\host\share\data", r"\\?\C:\data"]
