"""The first release's code, for a process of its own to run beside today's."""

import importlib
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.servers import scratch

COMMIT = "1c77588"


@contextmanager
def source():
    with scratch() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT, "langgraph_tigris"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder


def import_from(folder):
    sys.path.insert(0, folder)
    assert importlib.import_module("langgraph_tigris").__file__.startswith(folder)
