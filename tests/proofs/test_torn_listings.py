"""A promotion opens its draft between two requests of one listing. The reader sees its objects, and not its marker."""

from contextlib import suppress
from contextvars import Context

import pytest

from langgraph_tigris import TigrisSaver
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._conversations import turns
from langgraph_tigris._io import pager
from langgraph_tigris._io.requests import List
from tests.proofs.test_named_races import before
from tests.support.graphs import on, put
from tests.support.simulation import Killed, World


def paused(world, checkpoint_ns="", tasks=1):
    """Gives the checkpoint's config. In the fork, one more task has finished there."""
    saver = world.open(TigrisSaver)
    config = put(saver, on("t"), {"x": 1})
    if checkpoint_ns:
        config = put(saver, on("t", checkpoint_ns=checkpoint_ns), {"x": 2})
    for task in range(tasks):
        saver.put_writes(config, [("result", "production")], f"task {task}")
    saver.fork("exp").put_writes(config, [("result", "fork")], "later task")
    world.now += 60
    return config


def open_a_draft(world):
    def die_at_the_fence(request):
        if "!fence" in getattr(request, "key", ""):
            raise Killed
        return type(world.bucket).perform(world.bucket, request)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(world.bucket, "perform", die_at_the_fence)
        Context().run(world.open(TigrisSaver).promote, "exp", ["t"])
    assert any("!draft" in key for key in world.keys("threads/"))


def results(saved):
    return [value for _, _, value in saved.pending_writes]


@pytest.fixture
def paged(monkeypatch):
    """A saver whose first listing of the thread takes several pages, and is torn after the first of them."""

    def is_a_later_page(request):
        return isinstance(request, List) and request.prefix.startswith("threads/") and request.after

    paused(world := World(), tasks=20)
    monkeypatch.setattr(pager, "PAGE", 12)
    before(monkeypatch, world, is_a_later_page, lambda: open_a_draft(world))
    return world.open(TigrisSaver)


def test_between_two_pages(paged):
    assert results(paged.get_tuple(on("t"))) == ["production"] * 20


@pytest.mark.parametrize("config", [on("t"), on("t", checkpoint_ns=""), None])
def test_a_history(paged, config):
    assert [results(each) for each in paged.list(config)] == [["production"] * 20]


def test_the_turns(paged):
    (checkpoint,) = paged._run(turns.list_root(paged._ctx, "t"))
    assert len(checkpoint.pending) == 20


def test_a_listing_of_the_whole_thread(paged):
    assert len(paged._run(list_thread(paged._ctx, "t")).latest.pending) == 20


@pytest.mark.parametrize("checkpoint_ns", ["", "sub"])
def test_between_the_top_and_the_checkpoint(checkpoint_ns):
    def with_a_slow_listing(op):
        """The checkpoint's own listing is answered after those of the markers."""
        wave = next(op)
        answers = {at: world.bucket.perform(each) for at, each in enumerate(wave) if each.prefix.endswith("!")}
        open_a_draft(world)
        answers = [answers.get(at) or world.bucket.perform(each) for at, each in enumerate(wave)]
        try:
            while True:
                answers = yield op.send(answers)
        except StopIteration as stop:
            return stop.value

    config = paused(world := World(), checkpoint_ns)
    saver = world.open(TigrisSaver)
    finder = Finder(saver._ctx, NamespaceRef.of(saver._ctx, "t", checkpoint_ns))
    found = saver._run(with_a_slow_listing(finder.find(config["configurable"]["checkpoint_id"])))
    assert len(found.pending) == len(found.manifests) == 1


def test_between_a_runs_first_read_and_its_subgraphs():
    paused(world := World(), "sub")
    saver, running = world.open(TigrisSaver), {"__pregel_runtime": object()}
    saver.get_tuple(on("t", **running))
    open_a_draft(world)
    assert results(saver.get_tuple(on("t", checkpoint_ns="sub", **running))) == ["production"]
