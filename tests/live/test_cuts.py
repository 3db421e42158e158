"""Overlays and snapshots rest on the times that the service's gateways give to objects."""

import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Event

import pytest

from langgraph_tigris import ConflictError
from tests.support.graphs import on, put, said, script, talk, values

pytestmark = pytest.mark.usefixtures("margins")


def test_a_cut_parts_the_turn_before_it_from_the_turn_after_it(bucket):
    """Each saver has connections of its own, which may lead to another gateway."""
    # An overlay's snapshots have pins even where the bucket has snapshots of its own.
    bucket.saver().fork("base", mode="overlay")
    for number in range(10 if bucket.kind == "live" else 1):
        before, cutting, after = (bucket.saver().open_fork("base") for _ in range(3))
        talk(before, on(number), 1)
        cutting.snapshot(name := f"s{number}")
        talk(after, on(number), 1, start=1)
        cutting.restore(name, [str(number)])
        assert said(after, on(number)) == script(1)
        cutting.drop_snapshot(name)


def test_a_put_that_is_under_way_across_a_cut_is_a_conflict(bucket, monkeypatch):
    """Whether the server stamps it when it begins or when it ends."""
    saver, other = bucket.saver(), bucket.saver()
    config = put(saver, on("t"), {"x": "first"})
    began, forked, request = Event(), Event(), HTTPConnection.request

    def hold_the_last_byte(body):
        yield body[:-1]
        began.set()
        time.sleep(3)
        forked.wait(60)
        yield body[-1:]

    def slow_request(connection, method, target, body, headers):
        if method == "PUT" and body and f"{bucket.prefix}threads/t/" in target:
            body = hold_the_last_byte(body.read())
        request(connection, method, target, body, headers)

    monkeypatch.setattr(HTTPConnection, "request", slow_request)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(put, saver, config, {"x": "production"})
        assert began.wait(60)
        fork = other.fork("exp", mode="overlay")
        put(fork, fork.get_tuple(on("t")).config, {"x": "fork"})
        forked.set()
        writing.result()
    with pytest.raises(ConflictError, match="source has changed"):
        other.promote("exp")
    assert values(other, on("t")) == {"x": "production"}
