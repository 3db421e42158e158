"""Runs the command in this process, which is much quicker than starting one."""

import io
import json
import sys
import warnings
from typing import NamedTuple

import pytest

from langgraph_tigris._cli import main


class Done(NamedTuple):
    code: int
    out: str
    err: str


class Shell:
    def __init__(self, backend, monkeypatch, capsys):
        self.backend, self.monkeypatch, self.capsys = backend, monkeypatch, capsys
        monkeypatch.setenv("LANGGRAPH_TIGRIS_URL", backend.url)
        monkeypatch.setenv("LANGGRAPH_TIGRIS_TRACEBACK", "1")
        monkeypatch.setenv("AWS_ENDPOINT_URL", backend.options.get("endpoint_url", "http://127.0.0.1:9"))
        saver = backend.saver(fallback=None)
        saver._run(saver._create_if_missing(None, None))

    def __call__(self, *args, typed="", code=0):
        self.monkeypatch.setattr(sys, "argv", ["langgraph-tigris", *map(str, args)])
        self.monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exited:
            main.run()
        done = Done(exited.value.code, *self.capsys.readouterr())
        assert done.code == code, done
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).out)
