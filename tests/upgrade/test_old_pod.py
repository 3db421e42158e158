"""A pod of release 0.2 runs beside this code for a few minutes of a deploy, and no turn may be lost.

The old pod is another process, which imports this module before it has its release on its path. So the library is
imported only inside functions.
"""

import functools
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from tests.support.graphs import on, said, script, talk

pytestmark = pytest.mark.slow
RELEASE = "dcc4082"


def _load(source):
    sys.path.insert(0, source)
    import langgraph_tigris

    assert langgraph_tigris.__file__.startswith(source)


@functools.cache
def _saver(url, endpoint):
    from langgraph_tigris import TigrisSaver

    return TigrisSaver(url, endpoint_url=endpoint)


def _turn(url, endpoint, number):
    saver, config = _saver(url, endpoint), on("t", user_id="ann")
    talk(saver, config, 1, start=number)
    return said(saver, config)


def test_the_two_take_turns_on_a_thread(make_backend, tmp_path):
    try:
        root = Path(__file__).parents[2]
        archive = subprocess.check_output(["git", "archive", RELEASE, "langgraph_tigris"], cwd=root)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"Release 0.2 is commit {RELEASE}, which git does not find here. Try `git fetch --unshallow`.")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    bucket = make_backend("minio")
    turn = functools.partial(_turn, bucket.url, bucket.options["endpoint_url"])
    with ProcessPoolExecutor(1, get_context("spawn"), _load, (str(tmp_path),)) as old_pod:
        for number in (0, 2):
            assert old_pod.submit(turn, number).result() == script(number + 1)
            assert turn(number + 1) == script(number + 2)
    assert [row.thread_id for row in bucket.saver().search_threads({"user_id": "ann"})] == ["t"]
