"""Making a bucket ready."""

import pytest

from tests.support.graphs import on, put, values


@pytest.mark.parametrize("kind", ["folder", "moto", "minio"])
def test_setup_creates_the_bucket_and_can_be_repeated(make_backend, kind):
    saver = make_backend(kind, setup=False).saver()
    saver.setup()
    put(saver, on("t"), {"x": 1})
    saver.setup()
    assert values(saver, on("t")) == {"x": 1}
