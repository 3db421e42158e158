"""A cut is a time that a server gives, and servers are loose with time."""

import pytest

from langgraph_tigris import ConflictError, TigrisSaver, UnavailableError
from langgraph_tigris._format.limits import SLOW_WRITE_SECONDS
from langgraph_tigris._io.requests import Put
from tests.support.graphs import on, put, said, script, talk, values
from tests.support.simulation import World

pytestmark = pytest.mark.usefixtures("margins")


@pytest.mark.parametrize("whole_seconds", [False, True])
@pytest.mark.parametrize("skew", [0.1, 0.99, -0.1, -0.99])
def test_the_gateway_that_stamps_writes_is_off_from_the_one_that_stamps_the_pin(skew, whole_seconds):
    world = World()
    world.now += 0.95
    perform = world.bucket.put

    def stamping(request):
        now = world.now + (0 if "pins/" in request.key else skew)
        world.bucket.clock = lambda: float(int(now)) if whole_seconds else now
        return perform(request)

    world.bucket.put = stamping
    talk(saver := world.open(TigrisSaver), on("t"), 2)
    saver.store().put(("n",), "k", {"v": "before"})
    saver.snapshot("s")
    talk(saver, on("t"), 1, start=2)
    saver.store().put(("n",), "k", {"v": "after"})
    saver.restore("s")
    assert (said(saver, on("t")), saver.store().get(("n",), "k").value) == (script(2), {"v": "before"})


def slowly(world, folder, meanwhile):
    """The next PUT there is stamped when it begins, and lands 3 s or more later, once `meanwhile` has run."""

    def put_slowly(request):
        if not (request.key.startswith(folder) and request.data):
            return perform(request)
        del world.bucket.put
        began, clock = world.now, world.bucket.clock
        world.now += 0.1
        meanwhile()
        world.now = max(world.now, began + 3)
        world.bucket.clock = lambda: began
        etag = perform(request)
        world.bucket.clock = clock
        return etag

    perform, world.bucket.put = world.bucket.put, put_slowly


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_a_slow_put_of_a_checkpoint_across_the_cut_is_a_conflict(mode):
    world = World()
    saver, other = world.open(TigrisSaver), world.open(TigrisSaver)
    config = put(saver, on("t"), {"x": "first"})
    put(saver, on("calm"), {"x": "first"})

    def experiment():
        fork = other.fork("exp", mode=mode)
        for thread in ("t", "calm"):
            put(fork, fork.get_tuple(on(thread)).config, {"x": "fork"})

    slowly(world, "threads/t/", experiment)
    put(saver, config, {"x": "production"})
    with pytest.raises(ConflictError, match=r"\['t'\]"):
        other.promote("exp")
    assert [values(saver, on(thread))["x"] for thread in ("t", "calm")] == ["production", "fork"]


def test_a_copy_that_missed_the_first_checkpoint_of_a_thread_does_not_delete_it():
    world = World()
    saver, other = world.open(TigrisSaver), world.open(TigrisSaver)
    slowly(world, "threads/t/", lambda: other.fork("exp", mode="copy"))
    put(saver, on("t"), {"x": "production"})
    with pytest.raises(ConflictError, match=r"\['t'\]"):
        other.promote("exp")
    assert values(saver, on("t")) == {"x": "production"}


@pytest.mark.parametrize(
    ("kind", "call", "waits"), [("folder", "fork", 1), ("memory", "fork", 0), ("memory", "restore", 1)]
)
def test_a_bucket_without_a_server_waits_for_the_writes_that_are_under_way(make_backend, kind, call, waits):
    saver, seconds = make_backend(kind).saver(), []
    saver._driver._seconds = lambda sleep: seconds.append(type(saver._driver)._seconds(saver._driver, sleep)) or 0.001
    saver.store().put(("n",), "k", {"v": 1})
    if call == "restore":
        saver.snapshot("s")
        saver.store().put(("n",), "k", {"v": 2})
        seconds.clear()
    getattr(saver, call)("s")
    assert sum(each for each in seconds if each >= SLOW_WRITE_SECONDS) == waits * SLOW_WRITE_SECONDS


def test_a_slow_put_of_an_item_across_the_cut_is_a_conflict_only_for_forks_made_meanwhile():
    world = World()
    saver, other = world.open(TigrisSaver), world.open(TigrisSaver)
    saver.store().put(("n",), "k", {"v": "first"})

    def experiment():
        other.snapshot("s")
        other.fork("exp", snapshot="s").store().put(("n",), "k", {"v": "fork"})

    slowly(world, "items/", experiment)
    saver.store().put(("n",), "k", {"v": "production"})
    with pytest.raises(ConflictError, match=r"\['n'\]"):
        other.promote("exp")
    assert saver.store().get(("n",), "k").value == {"v": "production"}

    world.now += 5
    other.fork("later", snapshot="s").store().put(("n",), "k", {"v": "informed"})
    assert other.promote("later").items.changed == [(("n",), "k")]
    for name in ("exp", "later"):
        other.drop_fork(name)
    other.drop_snapshot("s")
    assert world.keys("kept/") == []


def test_a_slow_put_far_from_any_cut_leaves_no_mark():
    world = World()
    saver = world.open(TigrisSaver)
    saver.snapshot("s")
    world.now += 3600
    slowly(world, "threads/", lambda: None)
    put(saver, on("t"), {"x": 1})
    assert (values(saver, on("t")), world.keys("kept/")) == ({"x": 1}, [])


def test_a_slow_put_whose_mark_is_refused_is_not_acknowledged():
    world = World()
    saver, answer = world.open(TigrisSaver), world.bucket.answer

    def refusing(request):
        if isinstance(request, Put) and request.key.startswith("kept/"):
            raise UnavailableError("refused")
        return answer(request)

    world.bucket.answer = refusing
    slowly(world, "threads/", lambda: world.open(TigrisSaver).snapshot("s"))
    with pytest.raises(UnavailableError, match="refused"):
        put(saver, on("t"), {"x": 1})
