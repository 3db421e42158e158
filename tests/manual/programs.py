"""Runs the manual's programs in forked processes. A new interpreter would spend seconds on its imports."""

import multiprocessing
import os
import runpy
import shlex
import sys
import tempfile
import warnings
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest.mock import patch

import pytest

from langgraph_tigris._cli import main


@contextmanager
def forked(function, *args, folder, env):
    def start():
        os.chdir(folder)
        os.environ.update(env)
        function(*args)

    process = multiprocessing.get_context("fork").Process(target=start)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def run(code, *args, folder, env):
    """Runs the code as a script, and gives the lines that it printed."""

    def script():
        with open(printed, "w") as sys.stdout:
            sys.argv = [path, *args]
            runpy.run_path(path, run_name="__main__")

    with tempfile.TemporaryDirectory() as scratch:
        path, printed = f"{scratch}/program.py", f"{scratch}/printed"
        with open(path, "w", encoding="utf-8") as file:
            file.write(code)
        with forked(script, folder=folder, env=env) as process:
            process.join()
            assert process.exitcode == 0, "The traceback is in the captured stderr."
        with open(printed) as file:
            return file.read().splitlines()


def shell(line):
    """Runs a line of our command in this process. What it prints goes to the file after `>`, or else to stderr."""
    command, _, path = line.partition(" > ")
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(stack.enter_context(open(path, "w")) if path else sys.stderr))
        stack.enter_context(warnings.catch_warnings())
        with patch.object(sys, "argv", shlex.split(command, comments=True)), pytest.raises(SystemExit) as exited:
            main.run()
    assert exited.value.code == 0, line
