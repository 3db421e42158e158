import pytest

from tests.support.shell import Shell


@pytest.fixture
def shell_on(monkeypatch, capsys):
    return lambda backend: Shell(backend, monkeypatch, capsys)


@pytest.fixture(params=["folder", "minio"])
def sh(request, make_backend, shell_on):
    return shell_on(make_backend(request.param))
