"""Making a bucket ready."""

import uuid

import pytest

from langgraph_tigris import ConfigurationError, UnsupportedError
from langgraph_tigris._forks.tigris_snapshots import enabled
from langgraph_tigris._io.requests import CreateBucket
from langgraph_tigris._io.waves import one
from tests.support.backends import Backend
from tests.support.graphs import on, put, values
from tests.support.shell import Shell


@pytest.mark.parametrize("kind", ["folder", "moto", "minio"])
def test_setup_creates_the_bucket_and_can_be_repeated(make_backend, kind):
    saver = make_backend(kind, setup=False).saver()
    saver.setup()
    put(saver, on("t"), {"x": 1})
    saver.setup()
    assert values(saver, on("t")) == {"x": 1}


@pytest.fixture
def unmade(tigris_emulator):
    return Backend("emulator", f"test-{uuid.uuid4().hex[:12]}", **tigris_emulator.options)


@pytest.mark.parametrize(("headers", "kind"), [({}, "Global"), ({"x-tigris-regions": "iad,ord"}, "Dual-region")])
def test_setup_refuses_stale_reads_and_doctor_fails(unmade, monkeypatch, capsys, headers, kind):
    unmade.run(one(CreateBucket(unmade.name, headers)))
    with pytest.raises(ConfigurationError, match=f"is {kind}.*Single-region"):
        unmade.saver().setup()
    sh = Shell(unmade, monkeypatch, capsys)
    (failed,) = [each for each in sh.json("doctor", code=3)["findings"] if each["status"] == "fail"]
    assert f"is {kind}" in failed["detail"]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("options", [{}, {"snapshots": True}])
def test_snapshots_are_on_only_if_asked_for(unmade, options):
    (saver := unmade.saver()).setup(location="iad", **options)
    assert saver._run(enabled(unmade.name)) == bool(options)


@pytest.mark.filterwarnings("error::UserWarning")
def test_setup_without_snapshots_and_options_that_have_no_effect(unmade, memory):
    saver = unmade.saver()
    for _ in range(2):
        saver.setup(location="eur", snapshots=False)
    with pytest.raises(UnsupportedError):
        saver.fork("exp", mode="native")
    with pytest.warns(UserWarning, match="in 'eur', not 'iad'"):
        saver.setup(location="iad")
    with pytest.warns(UserWarning, match="snapshots off"):
        saver.setup(snapshots=True)
    with pytest.warns(UserWarning, match="are for Tigris"):
        memory.saver().setup(location="iad")
