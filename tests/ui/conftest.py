from contextlib import ExitStack

import pytest

from tests.ui.visiting import visiting


@pytest.fixture
def view(monkeypatch):
    """Starts a viewer on a backend or a URL."""
    with ExitStack() as stack:

        def start(where):
            if endpoint := getattr(where, "options", {}).get("endpoint_url"):
                monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
            return stack.enter_context(visiting(getattr(where, "url", where)))

        monkeypatch.setenv("LANGGRAPH_TIGRIS_TRACEBACK", "1")
        yield start
