from pathlib import Path

import pytest

from tests.manual import programs
from tests.support.command import environment

HERE = Path(__file__).parent


def run(name, backend):
    code = (HERE.parents[1] / f"examples/{name}.py").read_text()
    return programs.run(code, backend.url, folder=HERE, env=environment(backend))


@pytest.mark.slow
def test_restart(make_backend):
    backend = make_backend("folder")
    assert [run("restart", backend) for _ in range(2)] == [[f"I have {n} messages so far."] for n in (1, 3)]


@pytest.mark.parametrize("kind", ["folder", "minio", "emulator"])
@pytest.mark.slow
def test_fork_eval(make_backend, kind):
    backend = make_backend(kind)
    assert run("fork_eval", backend) == [
        "terse: 0 of 3 answers recall the complaint",
        "recap: 3 of 3 answers recall the complaint",
        "recap changed order-17 order-42 order-99",
        "promoted order-42",
    ]
    assert backend.saver().forks() == []
    assert [thread.checkpoints for thread in backend.saver().threads()] == [3, 6, 3]
