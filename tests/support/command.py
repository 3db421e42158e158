"""Runs the command as a user would."""

import os
import subprocess
import sys

# Away from the checkout's root, where a developer may keep a .env.
HERE = os.path.dirname(__file__)


def environment(backend=None, **extra):
    endpoint = backend and backend.options.get("endpoint_url")
    return os.environ | ({"AWS_ENDPOINT_URL": endpoint} if endpoint else {}) | extra


def spawn(*args, env=None, cwd=HERE, **options):
    command = [sys.executable, "-m", "langgraph_tigris", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, **options)
