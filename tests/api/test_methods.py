"""The public methods that are made from private operations."""

import asyncio

import pytest

from langgraph_tigris import TigrisSaver, TigrisStore
from langgraph_tigris.aio import AsyncTigrisSaver


@pytest.mark.parametrize(
    ("cls", "name"),
    [(cls, name) for cls in (TigrisSaver, AsyncTigrisSaver) for name in ("fork", "sweep", "stop_ttl_sweeper")]
    + [(TigrisStore, "setup"), (TigrisStore, "start_ttl_sweeper")],
)
def test_a_wrong_argument_names_the_public_method(memory, cls, name):
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected"):
        asyncio.run(getattr(memory.open(cls), name)(typo=1))
