"""A Tigris emulation on loopback, and pytest fixtures for it. Needs the `testing` extra.

Put `pytest_plugins = ["langgraph_tigris.testing"]` in your conftest.py.
"""

import secrets
import threading
from collections.abc import Iterator
from typing import Any, Self

import pytest
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

from langgraph_tigris._api.saver import TigrisSaver
from langgraph_tigris.testing._protocol import TigrisProtocol

__all__ = ["TigrisEmulator", "tigris_bucket", "tigris_emulator", "tigris_saver"]


class _Quiet(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        pass


class TigrisEmulator:
    """An S3 server with Tigris's forks and snapshots, which runs inside a `with` block."""

    def __enter__(self) -> Self:
        application = TigrisProtocol(create_backend_app("s3"))
        self._server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=_Quiet)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that point a saver, a store or a boto3 client here."""
        return {
            "endpoint_url": f"http://127.0.0.1:{self._server.server_port}",
            "region_name": "us-east-1",
            "aws_access_key_id": "tid_testing",
            "aws_secret_access_key": "tsec_testing",
        }


@pytest.fixture(scope="session")
def tigris_emulator() -> Iterator[TigrisEmulator]:
    with TigrisEmulator() as emulator:
        yield emulator


@pytest.fixture
def tigris_bucket(tigris_emulator: TigrisEmulator) -> str:
    """The name of a new snapshot bucket in the emulator."""
    name = f"test-{secrets.token_hex(6)}"
    with TigrisSaver(name, fallback=None, **tigris_emulator.options) as saver:
        saver.setup(location="iad", snapshots=True)
    return name


@pytest.fixture
def tigris_saver(tigris_emulator: TigrisEmulator, tigris_bucket: str) -> Iterator[TigrisSaver]:
    with TigrisSaver(tigris_bucket, fallback=None, **tigris_emulator.options) as saver:
        yield saver
