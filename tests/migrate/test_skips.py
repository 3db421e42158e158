"""One thread or item never holds back the rest, and nothing is left behind in silence."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_tigris import (
    ConfigurationError,
    ConflictError,
    DamagedObjectError,
    EncryptionError,
    InvalidArgumentError,
    UnsupportedError,
    migrate,
    open_persistence,
)
from tests.support.backends import unchecked
from tests.support.graphs import dump, encrypted, nested, on, put, said, script, talk, values
from tests.support.models import Words


@pytest.fixture
def backup(make_backend):
    return make_backend("memory")


def held(backend):
    return {item.key: item.value["n"] for item in backend.store().search((), limit=1000)}


def test_an_item_that_is_newer_or_damaged_does_not_stop_the_rest(memory, backup):
    for key in range(70):
        backup.store().put(("other",) if key == 2 else ("n",), str(key), {"n": 0})
    memory.store().put(("n",), "1", {"n": 1})
    memory.store().put(("other",), "2", {"n": 1})
    memory.write(memory.keys("items/other/")[0], b"nonsense")
    with pytest.raises(DamagedObjectError, match=r"(?s)2 item.*'other/2'.*is damaged.*'n/1' is newer in the target"):
        migrate(backup.url, memory.url)
    assert [memory.store().get(("n",), key).value["n"] for key in ("0", "1", "69", "9")] == [0, 1, 0, 0]
    report = migrate(backup.url, memory.url, replace=True)
    assert (report.items, report.copied, report.replaced) == (70, 2, 2)
    assert [problem.repaired for problem in memory.saver().verify(repair=True).problems] == [True]
    assert held(memory) == held(backup)


def test_a_damaged_item_in_the_source_is_named(sh, backup):
    for key in "abc":
        backup.store().put((key,), key, {"n": 0})
    backup.write(damaged := backup.keys("items/a/")[0], b"nonsense")
    report = sh.json("migrate", backup.url, sh.backend.url, code=5)
    assert (report["items"], list(report["skipped_items"])) == (2, [damaged])
    assert report["skipped_items"][damaged].startswith("In the source")
    assert held(sh.backend) == {"b": 0, "c": 0}


def test_an_item_that_the_target_refuses(memory, make_database):
    for key, value in {"a": 1, "b": b"bytes", "c": 1}.items():
        memory.store().put(("n",), key, {"n": value})
    reports = []
    with pytest.raises(UnsupportedError, match=r"'n/b'.*In the target.*JSON columns"):
        migrate(memory.url, make_database("sqlite"), progress=reports.append)
    assert reports[-1].items == 2


def test_a_thread_and_an_item_under_another_key(memory, backup):
    put(backup.saver(serde=encrypted()), on("a"), {"x": 1})
    backup.store(serde=encrypted()).put(("n",), "a", {"n": 0})
    put(unchecked(backup.saver()), on("b"), {"x": 1})
    unchecked(backup.store()).put(("n",), "b", {"n": 0})
    with pytest.raises(EncryptionError, match=r"1 thread.*1 item.*In the source"):
        migrate(backup.url, memory.url, workers=1)
    assert (values(memory.saver(), on("b")), held(memory)) == ({"x": 1}, {"b": 0})


def test_an_error_of_any_type_skips_only_its_thread(memory):
    class Picky(InMemorySaver):
        def get_tuple(self, config):
            if config["configurable"]["thread_id"] == "a":
                raise KeyError("secret")
            return super().get_tuple(config)

    source, reports = Picky(), []
    for thread_id in "ab":
        put(source, on(thread_id), {"x": 1})
    with pytest.raises(KeyError):
        migrate(source, memory.url, workers=1, progress=reports.append)
    assert reports[-1].skipped == {"a": "It failed with KeyError. It came from the migration's source."}
    assert values(memory.saver(), on("b")) == {"x": 1}


def test_back_up_take_a_turn_and_restore(judged, shell_on, make_backend):
    sh, backup, saver = shell_on(judged), make_backend("folder"), judged.saver()
    talk(saver, on("ahead"), 1)
    talk(saver, on("same"), 1)
    sh("migrate", judged.url, backup.url)
    talk(saver, on("ahead"), 1, start=1)
    done = sh("migrate", backup.url, judged.url, code=6)
    assert "Skipped thread 'ahead'. The target has newer turns. To roll it back, pass --replace" in done.out
    assert said(saver, on("ahead")) == script(2)
    assert sh.json("migrate", backup.url, judged.url, "--replace")["replaced"] == 1
    assert dump(saver, "ahead") == dump(backup.saver(), "ahead")
    talk(saver, on("ahead"), 1, start=1)
    assert said(saver, on("ahead")) == script(2)


@pytest.mark.parametrize("last", ["source", "target"])
def test_a_thread_that_went_on_at_both_ends(memory, backup, last):
    talk(backup.saver(), on("t"), 1)
    migrate(backup.url, memory.url)
    for end in (memory, backup) if last == "source" else (backup, memory):
        talk(end.saver(), on("t"), 1, start=1)
    with pytest.raises(ConflictError, match="'t' has diverged"):
        migrate(backup.url, memory.url)
    migrate(backup.url, memory.url, replace=True)
    assert dump(memory.saver(), "t") == dump(backup.saver(), "t")


def test_a_source_that_was_pruned_has_not_diverged(memory, backup):
    nested(memory.saver()).invoke({"text": "trip"}, on("t"))
    migrate(memory.url, backup.url)
    nested(memory.saver()).invoke(Command(resume="yes"), on("t"))
    memory.saver().prune(["t"], grace_seconds=0)
    assert migrate(memory.url, backup.url).threads == 1
    assert values(backup.saver(), on("t")) == values(memory.saver(), on("t"))


def test_replace_mends_a_damaged_target_but_never_from_a_damaged_source(memory, backup):
    talk(memory.saver(), on("t"), 1)
    migrate(memory.url, backup.url)
    memory.write(memory.keys("threads/t/root/")[-1], b"nonsense")
    migrate(backup.url, memory.url, replace=True)
    talk(memory.saver(), on("t"), 1, start=1)
    backup.write(backup.bodies("threads/t/root/")[0], b"nonsense")
    with pytest.raises(DamagedObjectError, match="In the source"):
        migrate(backup.url, memory.url, replace=True)
    assert said(memory.saver(), on("t")) == script(2)


def test_nothing_to_migrate_is_no_success(sh, backup):
    assert "Check its URL and prefix" in sh("migrate", backup.url + "/typo", sh.backend.url, code=6).err
    put(backup.saver(), on("t"), {"x": 1})
    report = sh.json("migrate", backup.url, sh.backend.url, "--thread", "t", "--thread", "typo", code=6)
    assert (report["threads"], report["skipped"]) == (1, {"typo": "The source has no such thread."})


def test_in_python_it_is_an_error_unless_the_target_lacks_nothing(memory, backup):
    with pytest.raises(ConfigurationError, match="Check its URL and prefix"):
        migrate(backup.url + "/typo", memory.url)
    talk(backup.saver(), on("t"), 1)
    with pytest.raises(InvalidArgumentError, match=r"'typo'.*no such thread"):
        migrate(backup.url, memory.url, thread_ids=["t", "typo"])
    talk(memory.saver(), on("t"), 1, start=1)
    with pytest.warns(UserWarning, match=r"'t'.*newer turns"):
        assert list(migrate(backup.url, memory.url).skipped) == ["t"]


def test_what_the_target_cannot_take_is_refused(memory, backup, make_database):
    memory.store(Words().index).put(("n",), "k", {"text": "red"})
    with pytest.raises(UnsupportedError, match=r"vectors.*LANGGRAPH_TIGRIS_EMBED"):
        migrate(memory.url, database := make_database("sqlite"))
    assert migrate(memory.url, database, index={}).copied == 1
    put(memory.saver(), on("t"), {"x": 1})
    with pytest.raises(InvalidArgumentError, match="only a saver"):
        migrate(memory.url, saver := InMemorySaver())
    assert list(saver.list(None)) == []
    with pytest.raises(InvalidArgumentError, match="applies no thread_ttl"):
        migrate(database, backup.url, thread_ttl={"default_ttl": 1})
    migrate(database, backup.url)
    migrate(database, backup.url, index=Words().index, replace=True)
    assert backup.store(Words().index).search(("n",), query="red")[0].score > 0


def test_nothing_is_decrypted_unless_that_is_asked_for(memory, backup, make_database):
    serde, database = encrypted(), make_database("sqlite")
    put(memory.saver(serde=serde), on("t"), {"x": "xylophone"})
    with pytest.raises(EncryptionError, match=r"threads are encrypted.*allow_unencrypted"):
        migrate(memory.saver(serde=serde), backup.url)
    assert backup.keys("threads/") == []
    assert migrate(memory.url, database, serde=serde).threads == 1
    memory.store(serde=serde).put(("n",), "k", {"text": "xylophone"})
    with pytest.raises(EncryptionError, match=r"items are encrypted.*allow_unencrypted"):
        migrate(memory.url, database, serde=serde)
    with open_persistence(database) as target:
        assert target.store.search(()) == []
    assert migrate(memory.url, database, serde=serde, allow_unencrypted=True).items == 1
