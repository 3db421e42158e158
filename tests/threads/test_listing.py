"""Finding threads."""

from datetime import timedelta

from tests.support.backends import DAY
from tests.support.graphs import on, put


def test_threads_and_their_activity(memory):
    saver = memory.saver(index_fields=["team"])
    put(saver, on("old", user_id=7, team="blue"))
    put(saver, on("busy", user_id="7", team="red"))
    saver.put_writes(on("only writes", checkpoint_id="1"), [("x", 1)], "task")
    memory.pass_time(DAY)
    put(saver, on("busy", checkpoint_ns="sub:1"))
    busy, old = saver.threads()
    assert (busy.thread_id, busy.checkpoints, old.thread_id) == ("busy", 2, "old")
    assert busy.last_activity - old.last_activity >= timedelta(hours=23)
    assert list(saver.threads(user_id=7)) == [busy, old]
    assert list(saver.threads(user_id=7, team="blue")) == [old]
