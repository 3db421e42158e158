import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import environment


def run(name, backend, *args):
    command = [sys.executable, Path(f"examples/{name}.py").resolve(), backend.url, *args]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(backend), cwd=Path(__file__).parent)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_restart(make_backend):
    backend = make_backend("folder")
    assert [run("restart", backend) for _ in range(2)] == [f"I have {n} messages so far.\n" for n in (1, 3)]


@pytest.mark.parametrize("kind", ["folder", "minio", "emulator"])
@pytest.mark.slow
def test_fork_eval(make_backend, kind):
    backend = make_backend(kind)
    assert run("fork_eval", backend).splitlines() == [
        "terse: 0 of 3 answers recall the complaint",
        "recap: 3 of 3 answers recall the complaint",
        "recap changed order-17 order-42 order-99",
        "promoted order-42",
    ]
    assert backend.saver().forks() == []
    assert [thread.checkpoints for thread in backend.saver().threads()] == [3, 6, 3]
