import asyncio

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from langgraph_tigris import TigrisSaver
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.conftest import LIVE
from tests.support.backends import Backend
from tests.support.graphs import on, put

CAPABILITIES = {"put", "put_writes", "get_tuple", "list", "delete_thread", "copy_thread", "prune", "delete_for_runs"}


@pytest.mark.parametrize("cls", [TigrisSaver, AsyncTigrisSaver])
@pytest.mark.parametrize(
    ("kind", "in_an_overlay"),
    [
        *((kind, False) for kind in ["memory", "folder", "moto", "minio", *LIVE]),
        ("memory", True),
        pytest.param("minio", True, marks=pytest.mark.long),
    ],
)
def test_conformance(make_backend, kind, in_an_overlay, cls):
    backend = make_backend(kind)
    if in_an_overlay:
        put(backend.saver(), on("of the source"))
        backend = Backend(kind, backend.saver().fork("exp", mode="overlay").url, **backend.options)

    @checkpointer_test(name=cls.__name__)
    async def factory():
        if cls is TigrisSaver:
            with backend.open(cls) as saver:
                yield saver
        else:
            async with backend.open(cls) as saver:
                yield saver

    results = asyncio.run(validate(factory)).results
    assert {name: result.failures for name, result in results.items() if result.failures} == {}
    assert {name for name, result in results.items() if result.passed} == CAPABILITIES
