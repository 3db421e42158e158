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
        "1 of 4 answers changed",
        "order-17: 'We are on it.' became 'You told us: My parcel is late. We are on it.'",
    ]
    assert backend.saver().forks() == []
    assert [thread.checkpoints for thread in backend.saver().threads()] == [6, 6]
