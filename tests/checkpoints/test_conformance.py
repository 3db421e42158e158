import asyncio
from itertools import product

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from langgraph_tigris import TigrisSaver
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.conftest import LIVE
from tests.support.backends import Backend
from tests.support.graphs import on, put

SAVERS = [TigrisSaver, AsyncTigrisSaver]
CAPABILITIES = {"put", "put_writes", "get_tuple", "list", "delete_thread", "copy_thread", "prune", "delete_for_runs"}


@pytest.mark.parametrize(
    ("kind", "in_an_overlay", "cls"),
    [
        *product(["memory", "folder", "minio", *LIVE], [False], SAVERS),
        *product(["memory"], [True], SAVERS),
        ("moto", False, TigrisSaver),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [("moto", False, AsyncTigrisSaver), *product(["minio"], [True], SAVERS)]
        ),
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
