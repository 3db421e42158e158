"""Retention carries on after a migration."""

from datetime import UTC, datetime, timedelta

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_tigris import migrate
from tests.support.graphs import on, talk

THEN = datetime(2024, 5, 1, 12, 30, 15, 123456, UTC)


def saved_then(*thread_ids):
    source = InMemorySaver()
    for thread_id in thread_ids:
        config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        for moment in (THEN - timedelta(days=1), THEN):
            config = source.put(config, empty_checkpoint() | {"ts": moment.isoformat()}, {"step": 0}, {})
    return source


def idle_since(saver):
    return {thread.thread_id: thread.last_activity for thread in saver.threads()}


def test_idle_time_is_the_newest_checkpoint_s_until_the_next_turn(judged, memory):
    saver = judged.saver()
    migrate(saved_then("idle", "used"), saver)
    migrate(saver, backup := memory.url + "-backup")
    assert idle_since(saver) == idle_since(type(saver)(backup)) == {"idle": THEN, "used": THEN}
    talk(saver, on("used"), 1)
    saver.copy_thread("idle", "copy")
    saver.branch(on("idle"), "branch")
    assert saver.verify().problems == []
    assert saver.sweep(older_than=timedelta(days=30)).threads == ["idle"]
    # The first frees its objects, and the second the fence of its import.
    for _ in range(2):
        saver.sweep(grace_seconds=0)
    assert judged.keys("threads/idle/") == []


def test_a_time_in_the_future_does_not_put_expiry_off(memory):
    source = InMemorySaver()
    source.put(
        {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}, empty_checkpoint() | {"ts": "2999-01-01"}, {}, {}
    )
    migrate(source, memory.url)
    assert idle_since(memory.saver())["t"] <= datetime.now(UTC) + timedelta(seconds=1)
