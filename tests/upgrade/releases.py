"""Earlier releases, taken from git and run in a process of their own.

That process imports this module before it has its release on its path, so this module must not import the library.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import pytest

COMMITS = {"0.1": "1c77588", "0.2": "dcc4082"}


def _load(source):
    sys.path.insert(0, source)
    import langgraph_tigris

    assert langgraph_tigris.__file__.startswith(source)


@contextmanager
def pod_of(release):
    """Gives a function that makes a call in that process: `pod(function, *args)`."""
    commit, root = COMMITS[release], Path(__file__).parents[2]
    try:
        archive = subprocess.check_output(["git", "archive", commit, "langgraph_tigris"], cwd=root)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"Release {release} is commit {commit}, which git does not find here. Try `git fetch --unshallow`.")
    with tempfile.TemporaryDirectory() as source:
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        with ProcessPoolExecutor(1, get_context("spawn"), _load, (source,)) as process:
            yield lambda function, *args: process.submit(function, *args).result()
