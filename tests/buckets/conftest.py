import pytest

from langgraph_tigris._buckets import s3_calls


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(s3_calls, "_LONGEST_PAUSE_SECONDS", 0.002)
