"""search_threads: the order, the filters, the pages, and what they cost."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from langgraph.types import Command, interrupt

from langgraph_tigris import InvalidArgumentError, TigrisSaver, migrate
from langgraph_tigris._io.requests import Later
from langgraph_tigris.aio import AsyncTigrisSaver
from tests.support.backends import HOUR, checked, counting, set_clock, unchecked
from tests.support.graphs import Review, counter, encrypted, line, nested, on, prose, put, talk
from tests.support.simulation import World


@pytest.fixture
def saver(memory):
    (saver := memory.saver()).setup()
    return saver


def ids(page):
    return [row.thread_id for row in page]


def pages(saver, limit, **filters):
    rows = []
    while page := saver.search_threads(limit=limit, before=rows[-1].cursor if rows else None, **filters):
        rows += page
    return rows


def fail(saver, config):
    with suppress(ZeroDivisionError):
        line(Review, ("fails", lambda state: 1 / 0)).compile(saver).invoke({"text": "a"}, config)


def pause(saver, config):
    saver.put_writes(config, [("__interrupt__", ["ok?"])], "task")


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_each_status(judged, indexed, durability):
    saver = judged.saver()
    for name in ("approved", "waits", "locked"):
        nested(saver).invoke({"text": name}, on(name, user_id="ann"), durability=durability)
    fail(saver, on("failed", user_id="bob"))
    # Whoever approves does not name the user.
    nested(saver).invoke(Command(resume="yes"), on("approved"), durability=durability)

    saver._driver.settle()
    judged.delete(*[judged.prefix + "upgraded/3"] * (not indexed))
    reader = judged.saver()
    with saver.lock("locked"):
        rows = reader.search_threads(values=["text", "answer"])
        assert [(row.thread_id, row.status) for row in rows] == [
            ("approved", "idle"),
            ("failed", "error"),
            ("locked", "busy"),
            ("waits", "interrupted"),
        ]
        for row in rows:
            assert ids(reader.search_threads(status=row.status)) == [row.thread_id]
    assert [row.values for row in rows[::3]] == [{"text": "approved", "answer": "yes"}, {"text": "waits"}]
    state = nested(reader).get_state(on("waits"))
    assert (rows[3].interrupts, rows[3].config, rows[3].metadata) == (
        list(state.interrupts),
        state.config,
        state.metadata,
    )
    assert ids(reader.search_threads({"user_id": "ann"})) == ["approved", "locked", "waits"]
    assert ids(reader.search_threads({"user_id": "ann"}, "interrupted")) == ["locked", "waits"]
    assert reader.search_threads({"user_id": "bob"}, "interrupted") == []


def test_only_the_interrupts_of_unfinished_tasks_are_pending(saver):
    builder = line(Review, ("a", lambda state: {"answer": interrupt("a?")}))
    graph = builder.add_node("b", lambda state: {"draft": interrupt("b?")}).add_edge("__start__", "b").compile(saver)
    first, second = graph.invoke({"text": ""}, on("t"))["__interrupt__"]
    graph.invoke(Command(resume={first.id: "yes"}), on("t"))
    assert [row.interrupts for row in saver.search_threads(status="interrupted")] == [[second]]


def test_a_field_has_its_last_value(memory):
    (saver := memory.saver(index_fields=["tenant"])).setup()
    config = put(saver, on("t"), user_id=[f"user-{n}" for n in range(20)], tenant="acme", run_id="1")
    assert [ids(saver.search_threads({"user_id": f"user-{n}", "tenant": "acme"})) for n in (0, 19)] == [["t"], ["t"]]
    put(saver, put(saver, config, user_id=7), run_id="2")
    asked = [{"user_id": "user-0"}, {"user_id": "7", "tenant": "acme"}, {"run_id": "1"}, {"run_id": "2"}]
    assert [ids(saver.search_threads(each)) for each in asked] == [[], ["t"], [], ["t"]]


@pytest.mark.parametrize("indexed", [True, False])
def test_pages_have_each_thread_once(indexed):
    world, generator = World(), random.Random(0)
    saver, configs = world.open(TigrisSaver), {}
    if indexed:
        saver.setup()
    for _ in range(150):
        name = f"t{generator.randrange(40)}"
        world.now += generator.choice([0.1, 0.1, 0.1, 30])
        configs[name] = put(saver, configs.get(name, on(name)), ts=datetime.fromtimestamp(world.now, UTC).isoformat())
    for limit in (1, 7, 40):
        rows = pages(saver, limit)
        assert sorted(ids(rows)) == sorted(configs)
        times = [row.updated_at.timestamp() for row in rows]
        assert all(later < earlier + 60 for at, earlier in enumerate(times) for later in times[at:])
    assert times == sorted(times, reverse=True)
    # A caller may go on from any row, as one does who asks for a row more than it shows.
    first = saver.search_threads(limit=15)
    for at, row in enumerate(first, 1):
        assert sorted(ids(first[:at] + saver.search_threads(before=row, limit=40))) == sorted(configs)
    assert ids(saver.search_threads(before=rows[-3].updated_at)) == ids(rows[-2:])


@pytest.mark.parametrize("count", [100, 500, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_cold_page_costs_the_same_among_any_number(memory, saver, count):
    for number in range(count):
        config = put(saver, on(number), {"title": prose(number)}, user_id=f"user-{number % (count // 100)}")
        if number % 4 == 0:
            pause(saver, config)
    for filters in ({}, {"status": "idle"}, {"status": "interrupted"}, {"metadata": {"user_id": "user-0"}}):
        with counting(cold := memory.saver()) as tally:
            assert len(cold.search_threads(**filters)) == 20
        assert len(tally.waves) == 3
        # The four are the listings of the entries, the locks, the upgrade's markers and the tombstones.
        assert len(tally.requests) <= 3 * 20 + 4


def test_a_turn_enters_its_thread_once_a_minute():
    world = World()
    saver = world.open(TigrisSaver)
    talk(saver, on("t", user_id="ann"), 1)
    for seconds, who, puts in [(30, saver, 6), (20, world.open(TigrisSaver), 6), (20, saver, 9), (1, saver, 6)]:
        world.now += seconds
        with counting(checked(who)) as tally:
            talk(who, on("t", user_id="ann"), 1)
        assert (tally.kinds["Put"], tally.kinds["List"], tally.kinds["Head"]) == (puts, 4, 1)
        waited_for = [wave for wave in tally.waves if type(wave[0]).__name__ not in ("Get", Later.__name__)]
        # Four of them take and release the lease, since this bucket has no claims.
        assert len(waited_for) == 10
        assert len(world.keys("recent/")) == 2


def test_an_approval_leaves_no_entry_in_the_inbox(memory, saver):
    nested(saver).invoke({"text": "a"}, on("t", user_id="ann"))
    assert len(memory.keys("recent/interrupted/")) == 2
    nested(memory.saver(cache_bytes=0)).invoke(Command(resume="yes"), on("t"))
    assert memory.keys("recent/interrupted/") == []


def test_copies_branches_forks_and_migrations_are_found(memory, saver, make_database, make_backend):
    nested(saver).invoke({"text": "a"}, on("old", user_id="ann"))
    paused = saver.get_tuple(on("old")).config
    saver.copy_thread("old", "copy")
    nested(saver).invoke(Command(resume="yes"), on("old", user_id="ann"))
    saver.branch(on("copy"), "branch")
    saver.branch(paused, "rerun")
    rows = [(row.thread_id, row.status) for row in saver.search_threads({"user_id": "ann"})]
    assert [row[0] for row in rows] == ["rerun", "branch", "old", "copy"]
    fork = saver.fork("exp", mode="copy")
    assert [(row.thread_id, row.status) for row in fork.search_threads({"user_id": "ann"})] == rows
    migrate(memory.url, database := make_database("sqlite"))
    migrate(database, (target := make_backend("memory")).url)
    assert {(row.thread_id, row.status) for row in target.saver().search_threads({"user_id": "ann"})} == set(rows)
    assert target.saver().search_threads(limit=1)[0].thread_id == "old"
    waiting = {name for name, status in rows if status == "interrupted"}
    assert waiting >= {"branch", "copy"}
    for place in (saver, fork, target.saver()):
        assert set(ids(place.search_threads(status="interrupted"))) == waiting


def test_removing_the_last_run_brings_back_the_earlier_status(saver):
    pause(saver, first := put(saver, on("t"), run_id="1"))
    put(saver, first, run_id="2")
    assert saver.search_threads(status="interrupted") == []
    saver.delete_for_runs(["2"])
    assert ids(saver.search_threads(status="interrupted")) == ["t"]


def test_verify_and_sweep_mend_the_entries(memory, saver):
    pause(saver, put(saver, on("t"), user_id="ann"))
    everything = memory.keys()
    memory.delete(*memory.keys("recent/interrupted/all/"))
    assert [(problem.kind, problem.thread_id) for problem in saver.verify().problems] == [("missing", "t")]
    assert saver.verify(repair=True).ok
    assert memory.keys() == everything
    memory.delete(*(key for key in everything if "!recent" in key))
    memory.write(f"recent/written/all/{'0' * 22}.gone", b"")
    memory.pass_time(HOUR)
    saver.sweep()
    assert (ids(saver.search_threads({"user_id": "ann"}, "interrupted")), len(memory.keys())) == (
        ["t"],
        len(everything),
    )


def test_a_thread_that_does_not_open_does_not_stop_the_others(memory, saver, caplog):
    put(memory.saver(serde=encrypted()), on("secret"))
    put(unchecked(saver), on("plain"))
    assert [(row.thread_id, row.status) for row in saver.search_threads()] == [
        ("plain", "idle"),
        ("secret", "unreadable"),
    ]
    assert "Skipped 'secret'" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metadata": {"title": "a"}}, "not indexed"),
        ({"metadata": "ann"}, "must be a dict"),
        ({"status": "paused"}, "idle, interrupted"),
        ({"limit": 1001}, "limit"),
        ({"limit": None}, "limit"),
        ({"before": "thread-7"}, "before takes"),
        ({"before": {"configurable": {}}}, "before takes"),
        ({"values": "log"}, "takes a list"),
        ({"values": ["log"]}, "DeltaChannel"),
    ],
)
def test_bad_arguments(saver, arguments, message):
    counter(saver).invoke({"log": []}, on("t"))
    with pytest.raises(InvalidArgumentError, match=message):
        saver.search_threads(**arguments)


def test_async(judged):
    async def main():
        async with judged.open(AsyncTigrisSaver) as saver:
            await saver.setup()
            await nested(saver).ainvoke({"text": "a"}, on("t", user_id="ann"))
            assert ids(await saver.search_threads({"user_id": "ann"}, "interrupted")) == ["t"]
            await nested(saver).ainvoke(Command(resume="yes"), on("t"))

    asyncio.run(main())
    assert judged.keys("recent/interrupted/") == []


def test_a_thread_that_moves_to_the_front_between_two_pages_is_found(memory, monkeypatch):
    for thread_id in "ab":
        put(memory.saver(), on(thread_id))
    bucket, moved = memory.connection.driver.bucket, []

    def page(request):
        if "recent/" not in request.prefix or moved:
            return type(bucket).page(bucket, request)
        moved.append(first := type(bucket).page(bucket, replace(request, limit=1)))
        later = set_clock(memory.saver(), lambda: time.time() + 120)
        later._ctx.sequencer._clock = later._ctx.clock
        put(later, later.get_tuple(on("a")).config)
        return first

    monkeypatch.setattr(bucket, "page", page)
    assert {row.thread_id for row in memory.saver().search_threads()} == {"a", "b"}
    assert moved
