import gc
import inspect
import os
import uuid

import hypothesis
import psycopg
import pytest

from benchmarks import servers
from langgraph_tigris._api.background import BACKGROUND
from langgraph_tigris._api.settings import Settings
from langgraph_tigris._forks import comparing, overlays
from langgraph_tigris._format import limits
from langgraph_tigris._io.hedging import Hedger
from langgraph_tigris._io.requests import Sleep
from langgraph_tigris._io.versions import delete_for_good
from tests.support import other_servers
from tests.support.backends import Backend
from tests.support.simulation import LONG

# Taken before the environment is made offline. Only the live tests get the user's own keys.
LIVE_BUCKET = os.environ.get("TIGRIS_TEST_BUCKET")
LIVE_OPTIONS = {
    "endpoint_url": os.environ.get("AWS_ENDPOINT_URL_S3", "https://t3.storage.dev"),
    "aws_access_key_id": os.environ.get("AWS_ACCESS_KEY_ID"),
    "aws_secret_access_key": os.environ.get("AWS_SECRET_ACCESS_KEY"),
}
pytest_plugins = ["langgraph_tigris.testing"]
LIVE = ["live"] if LIVE_BUCKET else []
# A fixture or a parameter with one of these names makes a test slow.
SERVERS = {"moto", "minio", "live", "postgres"}
# These try thousands of cases, so they are slow without any server.
SEARCHES = ("crashes.py", "model.py", "races.py")

# By default, it draws new examples each time, and fails a test that a busy machine has slowed.
hypothesis.settings.register_profile(
    "steady", derandomize=True, database=None, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("steady")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if LONG or not item.get_closest_marker("long")]
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {*item.fixturenames, *(param for param in params if isinstance(param, str))}
        if names & {"minio", "minio_endpoint"} or asks_for_minio(item):
            item.add_marker(pytest.mark.server)
        if "live" in names:
            item.add_marker(pytest.mark.live)
        if names & {*SERVERS, "emulator"} or (
            item.path.name.endswith(SEARCHES) and item.path.name != "test_named_races.py"
        ):
            item.add_marker(pytest.mark.slow)


def asks_for_minio(item):
    """In its body, as `make_backend("minio")`. check_marked has made such a test mark itself."""
    by_hand = "make_backend" in item.fixturenames and item.get_closest_marker("slow") and not hasattr(item, "callspec")
    return by_hand and '"minio"' in inspect.getsource(item.function)


def in_the_long_form(*params):
    return [pytest.param(param, marks=pytest.mark.long) for param in params]


def check_marked(request, kind):
    if kind in SERVERS and not request.node.get_closest_marker("slow"):
        pytest.fail(f"This test uses {kind}, and `make test` has no server. Mark it with @pytest.mark.slow.")


def pytest_collection_finish():
    # Or the collector walks every imported module again each time that a test makes a client or a graph.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _offline():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "LANGGRAPH_", "LANGSMITH_")):
                patch.delenv(name)
        for name, value in servers.OFFLINE_ENV.items():
            patch.setenv(name, value)
        # A test that forgets its endpoint must still stay on loopback.
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
        # A developer's own .env must not point the tests at a real bucket.
        patch.setitem(Settings.model_config, "env_file", None)
        yield


@pytest.fixture(autouse=True)
def _short_margins(request, monkeypatch):
    """Each snapshot on a server would wait three seconds, and the test servers have one clock."""
    if not (request.node.get_closest_marker("live") or "margins" in request.fixturenames):
        monkeypatch.setattr(limits, "SKEW_SECONDS", 0)
        monkeypatch.setattr(overlays, "Sleep", lambda seconds, **only: Sleep(0 if only else seconds))
        monkeypatch.setattr(comparing, "Sleep", lambda seconds: Sleep(0))


@pytest.fixture(scope="session", autouse=True)
def _no_upkeep():
    """Its requests would land among those that a test counts. Notes are still left."""
    BACKGROUND.is_on = False


@pytest.fixture
def background(monkeypatch):
    """Lets writes start garbage collection, as they do outside the tests."""
    BACKGROUND.reset()
    monkeypatch.setattr(BACKGROUND, "is_on", True)
    return BACKGROUND


@pytest.fixture
def no_hedging(monkeypatch):
    """A busy machine would add second copies of slow requests."""
    monkeypatch.setattr(Hedger, "spend", lambda self: False)


@pytest.fixture
def margins():
    """Keeps the real waits around a cut."""


def require(program):
    if servers.find(program) is None:
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(f"{program} is not on PATH")


@pytest.fixture(scope="session")
def moto_endpoint():
    with servers.moto() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def minio_endpoint():
    if other := os.environ.get("TEST_SERVER"):
        with getattr(other_servers, other)() as endpoint:
            yield endpoint
        return
    require("minio")
    with servers.minio() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def postgres_server():
    require("initdb")
    with servers.postgres() as port:
        yield f"postgresql://postgres@127.0.0.1:{port}"


@pytest.fixture
def make_database(request, tmp_path):
    def make(kind):
        check_marked(request, kind)
        name = f"test_{uuid.uuid4().hex[:12]}"
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/{name}.db"
        server = request.getfixturevalue("postgres_server")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as database:
            database.execute(f"create database {name}")
        return f"{server}/{name}"

    return make


@pytest.fixture
def make_backend(request, tmp_path):
    live = []

    def make(kind, setup=True):
        check_marked(request, kind)
        name = f"test-{uuid.uuid4().hex[:12]}"
        if kind == "memory":
            return Backend(kind, f"memory://{name}")
        if kind == "folder":
            return Backend(kind, str(tmp_path / name))
        if kind == "live":
            live.append(Backend(kind, f"tigris://{LIVE_BUCKET}/{name}", **LIVE_OPTIONS))
            return live[-1]
        if kind == "emulator":
            backend = Backend(kind, f"{name}/app", **request.getfixturevalue("tigris_emulator").options)
            backend.saver().setup(location="iad", snapshots=True)
            return backend
        backend = Backend(kind, f"s3://{name}/app", endpoint_url=request.getfixturevalue(f"{kind}_endpoint"))
        if setup:
            backend.saver().setup()
        return backend

    yield make
    for backend in live:
        clean_up(backend)


def clean_up(backend):
    """Takes from a user's bucket the test's forks, the snapshots that are named after its prefix, and its objects."""
    saver = backend.saver()
    try:
        drop_forks(saver)
        for snapshot in saver.snapshots():
            if backend.prefix in (snapshot.name or ""):
                # Dropping is a DeleteBucket. Should the server miss its header, it will refuse a bucket that is in use.
                backend.write(backend.prefix + "in-use", b"")
                saver.drop_snapshot(snapshot)
    finally:
        saver._run(delete_for_good(backend.prefix))


def drop_forks(saver):
    for name in saver.forks():
        drop_forks(saver.open_fork(name))
        saver.drop_fork(name)


@pytest.fixture(params=["memory", "folder", "emulator", "moto", "minio", *LIVE])
def backend(request, make_backend):
    """Every kind of bucket, for the contract in tests/buckets."""
    return make_backend(request.param)


@pytest.fixture(params=["memory", "minio", *LIVE])
def judged(request, make_backend):
    """For real graphs: the quickest bucket, and the real server."""
    return make_backend(request.param)


@pytest.fixture
def memory(make_backend):
    """For logic, which is the same on every bucket that keeps the contract."""
    return make_backend("memory")


@pytest.fixture
def minio(make_backend):
    return make_backend("minio")
