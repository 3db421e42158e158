import re

import pytest
from langchain_core.language_models import FakeListChatModel

from langgraph_tigris._cli import demo
from tests.support.command import environment, spawn


@pytest.mark.slow
def test_with_no_url_it_uses_a_folder_and_two_processes(tmp_path):
    done = spawn("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(set(re.findall(r"Process (\d+)", done.stdout))) == 2
    for expected in ("Leeds: approved", "From a template", "decision: approved", ".2-manifest."):
        assert expected in done.stdout
    assert re.findall(r"The store has approved: \S+ to (.*)", done.stdout) == ["Leeds, $240", "Tokyo, $4,800"]
    assert len(list((tmp_path / ".langgraph-tigris" / "threads").iterdir())) == 2


@pytest.mark.slow
def test_a_rejection_on_minio(make_backend):
    backend = make_backend("minio", setup=False)
    done = spawn("demo", backend.url, "--reject", env=environment(backend))
    assert "decision: rejected" in done.stdout, done.stderr
    assert re.findall(r"The store has approved: \S+ to (.*)", done.stdout) == ["Leeds, $240"]


@pytest.mark.slow
def test_a_model_writes_the_brief(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda name: FakeListChatModel(responses=[name * 2]))
    demo.demo(str(tmp_path), model="fake")
    assert "with this brief: fakefake\n" in capsys.readouterr().out


@pytest.mark.parametrize("model", ["no-such-model", "cohere:command"])
@pytest.mark.slow
def test_a_model_that_cannot_be_opened_is_one_line(tmp_path, model):
    done = spawn("demo", "--model", model, cwd=tmp_path)
    assert done.returncode == 3
    assert re.fullmatch(r"error: The model .* cannot be opened: .+\n", done.stderr)
