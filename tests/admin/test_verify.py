"""Finding and repairing damage."""

import pytest

from langgraph_tigris import DamagedObjectError
from tests.support.graphs import counter, on, prose, put, values


def test_verify_reports_and_repairs(judged):
    saver = judged.saver()
    for thread_id in ("damaged", "missing", "unindexed", "whole"):
        config = put(saver, on(thread_id, user_id=thread_id), {"x": "first"})
        config = put(saver, config, {"x": prose(1)})
        put(saver, config, {"x": prose(1) + "!"})
    for _ in range(2):
        counter(saver).invoke({"log": []}, on("delta"))
    report = saver.verify()
    assert (report.ok, report.threads, report.checkpoints, report.problems) == (True, 5, 18, [])

    harmed = [
        judged.bodies("threads/damaged/")[1],
        judged.bodies("threads/delta/")[2],
        judged.bodies("threads/missing/")[1],
    ]
    harmed += [key for key in judged.keys("index/") if "unindexed" in key]
    judged.write(harmed[0], b"nonsense")
    judged.delete(*harmed[1:])
    report = saver.verify()
    assert not report.ok
    assert [(p.kind, p.thread_id) for p in sorted(report.problems, key=lambda p: p.thread_id)] == [
        ("damaged", "damaged"),
        ("missing", "delta"),
        ("missing", "missing"),
        ("missing", "unindexed"),
    ]
    assert all(any(key.startswith(problem.object_key) for key in harmed) for problem in report.problems)
    assert saver.verify("whole").ok
    with pytest.raises(DamagedObjectError):
        judged.saver().get_tuple(on("missing"))

    assert saver.verify(repair=True).ok
    assert saver.verify().problems == []
    assert values(judged.saver(), on("missing")) == values(judged.saver(), on("damaged")) == {"x": "first"}
    assert saver.erase("unindexed").threads == ["unindexed"]
