"""What a database deletes between two migrations is named, and removed on request or by a fallback. Nothing else is."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_tigris import ConflictError, UnsupportedError, migrate, open_persistence
from tests.migrate.test_databases import as_reader, run, threads
from tests.support.graphs import dump, on, put, said, script, talk

N = ("n",)


def add(persistence, *names):
    for name in names:
        put(persistence.checkpointer, on(name), {"x": 1})
        persistence.store.put(N, name, {"x": 1})


def remove(persistence, *names):
    for name in names:
        persistence.checkpointer.delete_thread(name)
        persistence.store.delete(N, name)


def held(backend):
    return sorted(threads(backend)), sorted(item.key for item in backend.store().search(()))


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, make_database):
    return make_database(request.param)


@pytest.fixture
def old(url):
    with open_persistence(url) as persistence:
        add(persistence, "kept", "gone")
        yield persistence


def test_it_is_named_until_it_is_deleted(old, url, judged, shell_on):
    sh = shell_on(judged)
    sh("migrate", url, judged.url)
    remove(old, "gone")
    for _ in range(2):
        out = sh("migrate", url, judged.url, code=6).out
        assert "thread 'gone'. The source has deleted it" in out
        assert "item 'n/gone'. The source has deleted it" in out
        assert held(judged) == (["gone", "kept"],) * 2
    report = sh.json("migrate", url, judged.url, "--delete")
    assert (report["deleted"], report["deleted_items"], report["skipped"]) == (["gone"], ["n/gone"], {})
    assert held(judged) == (["kept"],) * 2
    sh("migrate", url, judged.url)
    # It takes the fence that the delete has left.
    judged.saver().sweep(grace_seconds=0)
    assert [key for key in judged.keys() if "gone" in key] == []
    assert judged.saver().verify().problems == []


def test_the_source_is_known_by_any_way_in(old, url, memory):
    migrate(old, memory.url)
    talk(old.checkpointer, on("later"), 1)
    migrate(old, memory.url)
    talk(old.checkpointer, on("later"), 1, start=1)
    migrate(old, memory.url)
    remove(old, "gone", "later")
    other_way = as_reader(url) if url.startswith("postgres") else url.replace("/test_", "/./test_")
    with pytest.warns(UserWarning, match="delete=True"):
        report = migrate(other_way, memory.url)
    assert (list(report.skipped), list(report.skipped_items)) == (["gone", "later"], ["n/gone"])
    assert migrate(old.checkpointer, memory.url, delete=True).deleted == ["gone", "later"]
    assert held(memory) == (["kept"], ["gone", "kept"])


def test_only_an_untouched_copy_from_that_source_goes(old, url, memory, make_database):
    with open_persistence(other := make_database(url.partition(":")[0].removesuffix("ql"))) as second:
        add(second, "other")
    with open_persistence(memory.url) as new:
        add(new, "born")
        migrate(new, old)
        add(old, "resumed", "held")
        for source in (other, url):
            migrate(source, memory.url)
        new.checkpointer.copy_thread("gone", "copy")
        put(new.checkpointer, new.checkpointer.get_tuple(on("resumed")).config, {"x": 2})
        new.store.put(N, "resumed", {"x": 1})
        new.checkpointer.hold("held")
    remove(old, "gone", "born", "resumed")
    old.checkpointer.delete_thread("held")
    report = migrate(url, memory.url, delete=True)
    assert (report.deleted, report.deleted_items) == (["gone"], ["n/gone"])
    assert report.skipped == report.skipped_items == {}
    assert held(memory)[0] == ["born", "copy", "held", "kept", "other", "resumed"]
    assert held(memory)[1] == ["born", "held", "kept", "other", "resumed"]


def test_what_a_filter_leaves_out_is_not_deleted(old, url, memory):
    add(old, "unnamed")
    migrate(url, memory.url)
    remove(old, "gone", "unnamed")
    assert migrate(url, memory.url, thread_ids=["kept"], delete=True).deleted == []
    assert migrate(url, memory.url, thread_ids=["gone"], delete=True).deleted == ["gone"]
    assert held(memory) == (["kept", "unnamed"], ["gone", "kept", "unnamed"])


def test_an_emptied_or_wrong_source_deletes_nothing(old, url, memory, make_database):
    migrate(url, memory.url)
    with open_persistence(wrong := make_database(url.partition(":")[0].removesuffix("ql"))):
        assert migrate(wrong, memory.url, delete=True).deleted == []
    remove(old, "kept", "gone")
    with pytest.raises(ConflictError, match="now empty"):
        migrate(url, memory.url, delete=True)
    assert held(memory) == (["gone", "kept"],) * 2


def test_a_damaged_row_or_a_dropped_table_is_no_deletion(old, url, memory, sh):
    migrate(url, memory.url)
    run(url, "update store set value = '[]' where key = 'gone'")
    sh("migrate", url, memory.url, "--delete", code=5)
    run(url, "drop table store")
    sh("migrate", url, memory.url, "--delete")
    assert held(memory) == (["gone", "kept"],) * 2


def test_what_a_fallback_has_moved_is_the_bucket_s(old, url, memory):
    migrate(url, memory.url)
    with open_persistence(memory.url, fallback=url) as new:
        assert new.checkpointer.get_tuple(on("gone"))
        assert new.store.get(N, "gone")
    remove(old, "gone")
    assert migrate(url, memory.url, delete=True).skipped == {}
    assert held(memory) == (["gone", "kept"],) * 2


def touch(memory, url, *names):
    with open_persistence(memory.url, fallback=url) as new:
        for name in names:
            new.checkpointer.get_tuple(on(name))
        new.store.search(())


def test_a_fallback_deletes_the_copies_that_its_database_has_deleted(old, url, memory):
    add(old, "resumed")
    old.store.put(("emptied",), "only", {"x": 1})
    migrate(url, memory.url)
    with open_persistence(memory.url) as new:
        add(new, "born")
        put(new.checkpointer, new.checkpointer.get_tuple(on("resumed")).config, {"x": 2})
        new.store.put(N, "resumed", {"x": 1})
    remove(old, "gone", "resumed")
    old.store.delete(("emptied",), "only")
    touch(memory, url, "born", "gone", "kept", "resumed")
    assert held(memory) == (["born", "kept", "resumed"],) * 2


@pytest.mark.parametrize("why", ["emptied", "finished", "another database"])
def test_a_fallback_does_not_delete_the_only_copy(old, url, memory, make_database, why):
    migrate(url, memory.url)
    if why == "finished":
        with open_persistence(memory.url, fallback=url) as new:
            new.store.put(("other",), "born", {"x": 1})
            new.store.delete(("other",), "born")
        migrate(url, memory.url)
    remove(old, "gone", *["kept"] * (why == "emptied"))
    if why == "another database":
        with open_persistence(url := make_database("sqlite")) as other:
            add(other, "kept")
    touch(memory, url, "gone", "kept")
    assert held(memory) == (["gone", "kept"],) * 2


def test_an_id_that_is_used_again_does_not_keep_its_old_history(old, url, memory):
    talk(old.checkpointer, on("t"), 2)
    migrate(url, memory.url)
    old.checkpointer.delete_thread("t")
    talk(old.checkpointer, on("t"), 1)
    with pytest.raises(ConflictError, match=r"'t'.*new thread by that id"):
        migrate(url, memory.url)
    assert migrate(url, memory.url, delete=True).deleted == ["t"]
    assert (said(memory.saver(), on("t")), len(dump(memory.saver(), "t"))) == (script(1), 3)


def test_a_copy_by_an_earlier_release_is_known_after_one_more_pass(old, url, memory):
    migrate(url, memory.url)
    for key in memory.keys("threads/"):
        if "/receipt." in key:
            start, _, seq = key.rsplit(".", 2)
            memory.write(f"{start}.{seq}", b"")
            memory.delete(key)
    memory.delete(*memory.keys("origins/"))
    assert migrate(url, memory.url).copied == 0
    remove(old, "gone")
    report = migrate(url, memory.url, delete=True)
    assert (report.deleted, report.deleted_items) == (["gone"], ["n/gone"])


def test_a_backup_keeps_what_its_bucket_has_deleted(sh, memory, make_backend, make_database):
    backup = make_backend("memory")
    with open_persistence(memory.url) as live:
        add(live, "kept", "gone")
        sh("migrate", memory.url, backup.url)
        remove(live, "gone")
    sh("migrate", memory.url, backup.url)
    for ends in ((memory.url, backup.url), (InMemorySaver(), backup.url), (memory.url, make_database("sqlite"))):
        with pytest.raises(UnsupportedError, match="delete works only"):
            migrate(*ends, delete=True)
    assert held(backup) == (["gone", "kept"],) * 2
