"""MongoDB and Redis. CI installs neither, so these skip without them even under REQUIRE_SERVERS."""

import socket
import uuid
from contextlib import contextmanager

import pytest

from benchmarks import servers

PASSWORD = "hunter2-secret"


@contextmanager
def serving(program, options):
    if (found := servers.find(program)) is None:
        pytest.skip(f"{program} is not on PATH")
    port = servers.free_port()
    with servers.scratch() as data:
        command = [found, "--port", str(port), *options(data)]
        with servers.running(command, lambda: socket.create_connection(("127.0.0.1", port)).close(), cwd=data):
            yield f"127.0.0.1:{port}"


@pytest.fixture(scope="session")
def mongodb_host():
    from pymongo import MongoClient

    options = ["--bind_ip", "127.0.0.1", "--nounixsocket", "--auth", "--wiredTigerCacheSizeGB", "0.25"]
    with serving("mongod", lambda data: ["--dbpath", data, *options]) as host:
        with MongoClient(host) as client:
            client.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
        with MongoClient(host, username="root", password=PASSWORD) as client:
            client.admin.command("createUser", "reader", pwd=PASSWORD, roles=["readAnyDatabase"])
        yield host


@pytest.fixture
def mongodb(mongodb_host):
    return f"mongodb://root:{PASSWORD}@{mongodb_host}/test_{uuid.uuid4().hex[:12]}?authSource=admin"


@pytest.fixture(scope="session")
def redis_host():
    with serving("redis-server", lambda data: ["--bind", "127.0.0.1", "--save", "", "--requirepass", PASSWORD]) as host:
        yield host
