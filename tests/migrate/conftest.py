import pytest

from tests.support.shell import Shell


@pytest.fixture
def shell_on(monkeypatch, capsys):
    return lambda backend: Shell(backend, monkeypatch, capsys)


@pytest.fixture
def sh(memory, shell_on):
    return shell_on(memory)
