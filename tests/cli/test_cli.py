"""Each command end to end, on a folder and on MinIO."""

import base64
import hashlib
import io
import json
import pickle
import re
import signal
import subprocess
import sys
import warnings
from datetime import timedelta
from typing import NamedTuple

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from langgraph_tigris import InvalidArgumentError
from langgraph_tigris._cli import common, main
from tests.support.backends import versioned
from tests.support.command import HERE, environment, spawn
from tests.support.graphs import chat, counter, dump, encrypted, nested, on, put, said, script, talk
from tests.support.models import Words
from tests.support.planting import plant_legacy
from tests.support.relay import Relay


class Done(NamedTuple):
    code: int
    out: str
    err: str


class Shell:
    def __init__(self, backend, monkeypatch, capsys):
        self.backend, self.monkeypatch, self.capsys = backend, monkeypatch, capsys
        monkeypatch.setenv("LANGGRAPH_TIGRIS_URL", backend.url)
        monkeypatch.setenv("LANGGRAPH_TIGRIS_TRACEBACK", "1")
        monkeypatch.setenv("AWS_ENDPOINT_URL", backend.options.get("endpoint_url", "http://127.0.0.1:9"))
        backend.saver().setup()

    def __call__(self, *args, typed="", code=0):
        self.monkeypatch.setattr(sys, "argv", ["langgraph-tigris", *map(str, args)])
        self.monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exited:
            main.main()
        done = Done(exited.value.code, *self.capsys.readouterr())
        assert done.code == code, done
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).out)


@pytest.fixture
def shell_on(monkeypatch, capsys):
    return lambda backend: Shell(backend, monkeypatch, capsys)


@pytest.fixture(params=["folder", "minio"])
def sh(request, make_backend, shell_on):
    return shell_on(make_backend(request.param))


def findings(sh, code=0):
    return {each["check"]: each for each in sh.json("doctor", code=code)["findings"]}


def test_doctor_on_a_sound_bucket(sh, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", "hunter2-hunter2-")
    statuses = {check: each["status"] for check, each in findings(sh).items() if check != "latency"}
    assert statuses.pop("forks") == ("ok" if sh.backend.kind == "folder" else "warn")
    assert set(statuses.values()) == {"ok"}
    assert {"PUT", "GET and HEAD", "COPY", "DELETE", "listing", "deletes erase", "lifecycle rules"} <= statuses.keys()
    shown = sh("doctor").out
    assert re.search(r"ENCRYPTION_KEYS +\*\*\*.*ms a turn", shown, re.DOTALL)
    assert "hunter2" not in shown
    assert "loopback-secret" not in shown
    assert sh.backend.keys() == []


def test_doctor_finds_what_would_hurt(minio, shell_on):
    sh, client = shell_on(versioned(minio)), minio.client()
    rules = [
        {"ID": name, "Status": "Enabled", "Filter": {"Prefix": prefix}, "Expiration": {"Days": 30}}
        for name, prefix in (("cuts", "app/"), ("elsewhere", "logs/"), ("harmless", "app/cache/"))
    ]
    client.meta.events.register("before-call.s3.PutBucketLifecycleConfiguration", add_md5)
    client.put_bucket_lifecycle_configuration(Bucket=minio.name, LifecycleConfiguration={"Rules": rules})
    plant_legacy(minio)
    found = findings(sh, code=3)
    assert found["lifecycle rules"]["detail"].startswith("['cuts'] would")
    assert found["deletes erase"]["status"] == "warn"
    assert "langgraph-tigris migrate" in found["earlier saver"]["detail"]


def add_md5(params, **_):
    """This MinIO wants the header that boto3 no longer sends."""
    params["headers"]["Content-MD5"] = base64.b64encode(hashlib.md5(params["body"]).digest()).decode()


def test_doctor_names_a_missing_permission_and_what_it_cannot_tell(minio, shell_on, monkeypatch):
    sh = shell_on(minio)

    def deny(request):
        return (request.command == "POST" or re.search(r"\?(lifecycle|versioning)", request.path)) and "403"

    with Relay(minio.options["endpoint_url"], deny) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        found = findings(sh, code=3)
    assert "s3:DeleteObject" in found["DELETE"]["detail"]
    assert found["lifecycle rules"]["status"] == found["deletes erase"]["status"] == "unknown"
    assert "hunter2" not in sh("doctor", "--url", "postgresql://me:hunter2@127.0.0.1:9/db", code=3).out


@pytest.mark.parametrize("flags", [[], ["--async"]])
def test_smoke_cleans_up(sh, flags):
    assert sh.json("smoke", *flags)["ok"]
    assert sh.backend.keys() == []


def test_env_is_a_file_that_loads(tmp_path):
    printed = spawn("env").stdout
    assert "# LANGGRAPH_TIGRIS_URL=my-bucket\n" in printed
    (tmp_path / ".env").write_text(printed.replace("# LANGGRAPH_TIGRIS_URL=my-bucket", "LANGGRAPH_TIGRIS_URL=./state"))
    assert spawn("smoke", cwd=tmp_path).returncode == 0
    assert (tmp_path / "state").is_dir()


def test_threads_and_du(sh):
    saver = sh.backend.saver()
    talk(saver, on("large", user_id="ann"), 3)
    put(saver, on("small"))
    assert [thread["thread_id"] for thread in sh.json("threads", "--user", "ann")] == ["large"]
    assert sh.json("threads", "--where", "user_id=ann") == sh.json("threads", "--limit", 1)
    assert re.search(r"large +20\d\d-.* UTC +9\s+small", sh("threads").out)
    usage = sh.json("du", "--limit", 1)
    assert sum(area["bytes"] for area in usage["areas"]) == sh.backend.size()
    assert [(thread["name"], thread["objects"]) for thread in usage["threads"]] == [("large", 16)]
    assert "small" in sh("du").out


def test_history_shows_branches_subgraphs_and_pending_interrupts(sh):
    graph = nested(sh.backend.saver(), depth=1)
    graph.invoke({"text": "a"}, on("t"))
    paused = graph.get_state(on("t")).config
    graph.invoke(Command(resume="yes"), on("t"))
    graph.invoke(None, graph.update_state(paused, {"text": "b"}, as_node="__start__"))
    shape = re.sub(r" *[0-9a-f-]{36}| +$", "", sh("history", "t").out, flags=re.MULTILINE)
    assert shape.splitlines() == [
        "thread t",
        "├── step -1  input",
        "├── step  0  loop  wrote text",
        "│   ├── subgraph level0:",
        "│   │   ├── step -1  input",
        "│   │   ├── step  0  loop  wrote text",
        "│   │   ├── step  1  loop  wrote draft",
        "│   │   └── step  2  loop  wrote answer",
        "│   └── branch",
        "│       └── step  1  loop  wrote answer, draft, text",
        "└── step  1  update  (latest)",
        '    ├── waiting at interrupt: "ok?"',
        "    └── subgraph level0:",
        "        ├── step -1  input",
        "        ├── step  0  loop  wrote text",
        "        └── step  1  loop  wrote draft",
        '            └── waiting at interrupt: "ok?"',
    ]
    assert len(sh.json("history", "t", "--limit", 4)) == 4
    assert (
        sh("history", "nope", code=2).err == "error: Thread 'nope' has no checkpoints. See `threads` and `history`.\n"
    )


def test_show_and_diff(sh, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", "k" * 32)
    saver = sh.backend.saver(serde=encrypted())
    calling = AIMessage("one\ntwo", tool_calls=[{"name": "find", "args": {"q": "é"}, "id": "1"}])
    first = put(saver, on("t"), {"messages": [calling], "n": 1})["configurable"]["checkpoint_id"]
    put(saver, on("t"), {"messages": [calling], "n": 2})
    assert sh("show", "t", first).out.splitlines()[1:] == [
        "messages:",
        "  ai: one",
        "    two",
        '    calls find({"q": "é"})',
        "n: 1",
    ]
    assert sh.json("show", "t")["values"]["messages"][0]["content"] == "one\ntwo"
    assert sh("diff", "t", first).out.splitlines()[-2:] == ["-n: 1", "+n: 2"]
    put(saver.fork("exp", mode="copy"), on("t"), {"messages": [calling], "n": 3})
    assert sh.json("diff", "t", "--fork", "exp")["changed"] == {"n": {"before": 2, "after": 3}}
    for _ in range(5):
        counter(saver, 4).invoke({"log": []}, on("delta"))
    assert list(sh.json("show", "delta")["values"].values()) == [[0, 1, 2, 3, 4]]
    monkeypatch.delenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS")
    assert "is encrypted" in sh("show", "t", code=3).err


def test_the_store(sh, monkeypatch):
    store = sh.backend.store(Words().index)
    store.put(("users", "ann"), "home", {"text": "lives in leeds", "n": 1}, ttl=60)
    store.put(("users", "bob"), "pet", {"text": "has a cat", "n": 2})
    assert sh("store", "namespaces", "users").out == "users.ann\nusers.bob\n"
    assert [item["key"] for item in sh.json("store", "list")] == ["pet", "home"]
    assert sh("store", "get", "users.ann", "home").out == 'text: "lives in leeds"\nn: 1\n'
    assert "has a cat" in sh("store", "search", "users", "--filter", '{"n": {"$gt": 1}}').out
    assert "not JSON" in sh("store", "search", "--filter", "n=1", code=2).err
    assert "no item" in sh("store", "get", "users", "home", code=2).err
    assert "LANGGRAPH_TIGRIS_EMBED" in sh("store", "search", "--query", "leeds", code=3).err
    monkeypatch.setenv("LANGGRAPH_TIGRIS_EMBED", "scripted:words")
    monkeypatch.setenv("LANGGRAPH_TIGRIS_EMBED_DIMS", "64")
    monkeypatch.setattr("langgraph_tigris._store.vectors.ensure_embeddings", lambda name: Words())
    assert re.search(r"score\s+users.ann +home", sh("store", "search", "--query", "leeds").out)


def test_fork_branch_and_copy(sh):
    saver = sh.backend.saver()
    talk(saver, on("t"), 2)
    made = sh.json("fork", "exp")
    assert (sh("fork").out, len(sh.json("threads", "--url", made["url"] + "/"))) == ("exp\n", 1)
    assert "already a fork" in sh("fork", "exp", code=1).err
    assert made["url"] in sh("fork", "exp", "--drop", "--dry-run").out
    sh("fork", "exp", "--drop", typed="n\n", code=1)
    sh("fork", "exp", "--drop", typed="y\n")
    assert saver.forks() == []
    assert "snapshots enabled" in sh("snapshot", "s", code=1).err

    sh("copy", "t", "copy")
    sh("branch", "t", "branch", "--checkpoint", dump(saver, "t")[2][1])
    assert (dump(saver, "copy"), said(saver, on("branch"))) == (dump(saver, "t"), script(1))
    sh("copy", "typo", "other", code=2)


def test_snapshots_on_the_emulator(make_backend, shell_on):
    sh = shell_on(make_backend("emulator"))
    (taken,) = sh.json("snapshot", "before")
    put(sh.backend.saver(), on("later"))
    assert taken["version"] in sh("snapshot").out
    made = sh.json("fork", "exp", "--snapshot", "before")
    assert (made["kind"], sh.json("threads", "--url", made["url"])) == ("native", [])
    assert findings(sh)["forks"]["detail"] == "Native."


@pytest.mark.parametrize(
    ("command", "plan", "left"),
    [
        (["prune", "--all", "--keep", "2"], "0 whole threads and 8 checkpoints", {"a": 2, "b": 2}),
        (["prune", "a", "--delete"], "thread a", {"b": 6}),
        (["sweep", "--older-than", "0", "--grace", "0"], "2 whole threads", {}),
        (["erase", "ann", "--namespace", "users.ann"], "1 thread and 1 store item", {"b": 6}),
    ],
)
def test_what_deletes_says_so_and_asks(sh, command, plan, left):
    saver = sh.backend.saver()
    talk(saver, on("a", user_id="ann"), 2)
    talk(saver, on("b"), 2)
    saver.store().put(("users", "ann"), "k", {})
    before = sh.backend.keys()
    assert plan in sh(*command, "--dry-run").out
    assert sh.json(*command, "--dry-run")
    assert plan in sh(*command, typed="no\n", code=1).out
    sh(*command, code=1)
    assert sh.backend.keys() == before
    assert sh.json(*command, "--yes")
    assert {thread.thread_id: thread.checkpoints for thread in saver.threads()} == left


def test_erase_exits_with_6_when_data_may_remain(sh):
    put(sh.backend.saver(), on("t", user_id="ann"))
    sh("fork", "exp")
    assert "Not reached: Fork 'exp'" in sh("erase", "ann", "-y", code=6).out


def test_verify_and_repair(sh):
    talk(sh.backend.saver(), on("t"), 2)
    assert sh("verify").out == "Read 1 thread, 6 checkpoints, 0 items: all whole.\n"
    sh.backend.write(latest := sh.backend.keys()[0], b"nonsense")
    assert f"damaged: {latest}" in sh("verify", "t", code=5).out
    assert latest in sh("show", "t", code=5).err
    assert not sh.json("verify", "--repair", "--dry-run", code=5)["problems"][0]["repaired"]
    assert sh.json("verify", "--repair", "--yes")["ok"]
    assert (len(dump(sh.backend.saver(), "t")), said(sh.backend.saver(), on("t"))) == (5, script(2))


def test_migrate_and_reading_a_database(sh, make_database):
    talk(sh.backend.saver(), on("t"), 2)
    database = make_database("sqlite")
    assert sh("migrate", sh.backend.url, database).out.startswith("Verified 1 thread, 6 checkpoints")
    assert sh.json("migrate", sh.backend.url, database)["copied"] == 0
    assert sh("show", "t", "--url", database).out == sh("show", "t").out
    assert "needs a bucket" in sh("du", "--url", database, code=1).err


class Bomb:
    def __reduce__(self):
        return sys.exit, (99,)


def test_stored_text_stays_text_and_stored_types_stay_data(sh, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    nasty = "[red]x[/nope]:smile:\x1b]0;title\x07\r\u202e\ud800"
    saver = sh.backend.saver(serde=JsonPlusSerializer(pickle_fallback=True))
    chat(saver).invoke({"messages": [("user", nasty[:-1])]}, on(nasty))
    saver.store().put((nasty,), nasty, {"text": nasty[:-1]})
    for command in (["threads"], ["du"], ["history", nasty], ["show", nasty], ["store", "list"], ["show", nasty + "?"]):
        done = sh(*command, code=2 * command[-1].endswith("?"))
        shown = re.sub(r"\x1b\[[0-9;?]*[mlhKA]|[\s│]", "", done.out if done.code == 0 else done.err)
        assert shown.isprintable()
        assert "[red]x[/" in shown

    planted = type("Planted", (), {"__module__": "this", "model_dump": lambda self: {"n": 1}})
    put(saver, on("types"), {"model": planted(), "pickled": Bomb()})
    size = len(pickle.dumps(Bomb()))
    assert sh.json("show", "types")["values"] == {
        "model": {"__type__": "Planted", "n": 1},
        "pickled": f"<pickle, {size} bytes>",
    }
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("typed", "hours"),
    [
        ("7d", 168),
        ("12h", 12),
        ("30 days", 720),
        (" 1 Week ", 168),
        ("1.5H", 1.5),
        ("1d 12h", 36),
        ("90min", 1.5),
        ("0", 0),
    ],
)
def test_durations(typed, hours):
    assert common.duration(typed) == timedelta(hours=hours)


@pytest.mark.parametrize("typed", ["", "7", "6m", "-1d", "1,5h", "2 months", "d", "7d ago", "1e9d"])
def test_ambiguous_durations_are_refused(typed):
    with pytest.raises(InvalidArgumentError, match="not a duration"):
        common.duration(typed)


def test_every_help_has_an_example(shell_on, memory):
    sh = shell_on(memory)
    commands = [[command.__name__] for command in main._COMMANDS]
    for command in [[], ["store"], *commands, *(["store", name] for name in ("namespaces", "list", "get", "search"))]:
        assert "Example: langgraph-tigris" in sh(*command, "--help").out


def test_help_loads_nothing_heavy():
    imports = spawn("history", "--help", env=environment(PYTHONPROFILEIMPORTTIME="1")).stderr
    assert not re.search(r"\| +(langgraph|boto3|pydantic_settings|numpy)$", imports, re.MULTILINE)
    assert "typer" in imports


def test_errors_are_one_line(tmp_path):
    for url, code in ((tmp_path / "typo", 3), ("s3://bucket", 4), ("ftp://x", 3)):
        done = spawn("threads", "--url", url)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1)


def started(*args, **options):
    command = [sys.executable, "-m", "langgraph_tigris", *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=HERE, **options)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_ends_cleanly(make_backend, flags):
    backend = make_backend("folder")
    put(backend.saver(), on("t"), {"lines": list(range(30_000))})
    with started("show", "t", "--url", backend.url, *flags) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_ctrl_c_ends_cleanly(minio):
    def interrupt(request):
        process.send_signal(signal.SIGINT)
        return "stall"

    with Relay(minio.options["endpoint_url"], interrupt) as relay:
        env = environment(AWS_ENDPOINT_URL=relay.url)
        # A shell leaves SIGINT ignored in what it starts in the background.
        restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        with started("threads", "--url", minio.url, env=env, preexec_fn=restore) as process:
            assert (process.stderr.read().strip(), process.wait()) == (b"", 130)
