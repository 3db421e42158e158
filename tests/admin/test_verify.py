"""Finding and repairing damage."""

import pytest

from langgraph_tigris import DamagedObjectError
from tests.support.graphs import counter, on, prose, put, values


def test_verify_reports_and_repairs(backend):
    saver = backend.saver()
    for thread_id in ("damaged", "missing", "unindexed", "whole"):
        config = put(saver, on(thread_id, user_id=thread_id), {"x": "first"})
        config = put(saver, config, {"x": prose(1)})
        put(saver, config, {"x": prose(1) + "!"})
    for _ in range(2):
        counter(saver).invoke({"log": []}, on("delta"))
    report = saver.verify()
    assert (report.ok, report.threads, report.checkpoints, report.problems) == (True, 5, 18, [])

    harmed = [
        backend.keys("threads/damaged/")[1],
        backend.keys("threads/delta/")[2],
        backend.keys("threads/missing/")[1],
    ]
    harmed += [key for key in backend.keys("index/") if "unindexed" in key]
    backend.write(harmed[0], b"nonsense")
    backend.delete(*harmed[1:])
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
        backend.saver().get_tuple(on("missing"))

    assert saver.verify(repair=True).ok
    assert saver.verify().problems == []
    assert values(backend.saver(), on("missing")) == values(backend.saver(), on("damaged")) == {"x": "first"}
    assert saver.erase("unindexed").threads == ["unindexed"]
