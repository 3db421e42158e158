"""Each test here is one thing that the library assumes of Tigris, beyond the contract in tests/buckets.

`make test-live` runs both on the bucket that TIGRIS_TEST_BUCKET names. `make test-all` runs them on stand-ins, which
keeps the tests working and says nothing about Tigris.
"""

import uuid

import pytest

from tests.conftest import LIVE


@pytest.fixture(params=["minio", *LIVE])
def bucket(request, make_backend):
    """For what any S3 server should do."""
    return make_backend(request.param)


@pytest.fixture(params=[pytest.param("emulator", marks=pytest.mark.slow), *LIVE])
def tigris(request, make_backend):
    """For what only Tigris does. The bucket must have snapshots on."""
    return make_backend(request.param)


@pytest.fixture
def unused_name():
    """Bucket names are global."""
    return f"langgraph-tigris-test-{uuid.uuid4().hex}"
