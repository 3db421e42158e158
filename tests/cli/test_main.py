"""What all commands share: help, errors and the way they end."""

import re
import signal
import subprocess
import sys

import pytest

from langgraph_tigris._cli import main
from tests.support.command import HERE, environment, spawn
from tests.support.graphs import on, put
from tests.support.relay import Relay


def test_every_help_has_an_example(shell_on, memory):
    sh = shell_on(memory)
    commands = [[command.__name__] for command in main._COMMANDS]
    for command in [[], ["store"], *commands, *(["store", name] for name in ("namespaces", "list", "get", "search"))]:
        assert "Example: langgraph-tigris" in sh(*command, "--help").out


def test_help_loads_nothing_heavy():
    imports = spawn("history", "--help", env=environment(PYTHONPROFILEIMPORTTIME="1")).stderr
    assert not re.search(r"\| +(langgraph|boto3|pydantic_settings|numpy)$", imports, re.MULTILINE)
    assert "typer" in imports


@pytest.mark.slow
def test_errors_are_one_line(tmp_path):
    for url, code in ((tmp_path / "typo", 3), ("s3://bucket", 4), ("ftp://x", 3)):
        done = spawn("threads", "--url", url)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1)


def started(*args, **options):
    command = [sys.executable, "-m", "langgraph_tigris", *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=HERE, **options)


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.slow
def test_a_closed_pipe_ends_cleanly(make_backend, flags):
    backend = make_backend("folder")
    put(backend.saver(), on("t"), {"lines": list(range(30_000))})
    with started("show", "t", "--url", backend.url, *flags) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_ctrl_c_ends_cleanly(minio):
    def interrupt(request):
        process.send_signal(signal.SIGINT)
        return "stall"

    with Relay(minio.options["endpoint_url"], interrupt) as relay:
        env = environment(AWS_ENDPOINT_URL=relay.url)
        # A shell leaves SIGINT ignored in what it starts in the background.
        restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        with started("threads", "--url", minio.url, env=env, preexec_fn=restore) as process:
            assert (process.stderr.read().strip(), process.wait()) == (b"", 130)


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("held = set(); ref = weakref.ref(held, ctrl_c); del held", id="finalizer"),
        pytest.param("try: ctrl_c()\n    finally: ctrl_c(); print('carried on')", id="twice"),
    ],
)
def test_ctrl_c_ends_cleanly_wherever_it_lands(command):
    program = f"""
import signal, weakref
from langgraph_tigris._cli import main

def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)

def app(**_):
    {command}
    print('carried on')

signal.signal(signal.SIGINT, signal.default_int_handler)
main.app = app
main.main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")
