import subprocess
import sys

from tests.support.command import environment


def run(name, backend, *args):
    command = [sys.executable, f"examples/{name}.py", backend.url, *args]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(backend))
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_restart(make_backend):
    backend = make_backend("folder")
    assert [run("restart", backend) for _ in range(2)] == [f"I have {n} messages so far.\n" for n in (1, 3)]
