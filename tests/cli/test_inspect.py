"""The commands that only read."""

import pickle
import re
import sys

from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from tests.support.graphs import chat, counter, encrypted, nested, on, put, talk
from tests.support.models import Words


def test_threads_and_du(sh):
    saver = sh.backend.saver()
    talk(saver, on("large", user_id="ann"), 3)
    put(saver, on("small"))
    assert [thread["thread_id"] for thread in sh.json("threads", "--user", "ann")] == ["large"]
    assert sh.json("threads", "--where", "user_id=ann") == sh.json("threads")[1:]
    assert [thread["thread_id"] for thread in sh.json("threads", "--limit", 1)] == ["small"]
    assert re.search(r"small .*\s+large +20\d\d-.* UTC +9 +idle +ann", sh("threads").out)
    usage = sh.json("du", "--limit", 1)
    assert sum(area["bytes"] for area in usage["areas"] if area["name"] != "encryption") == sh.backend.size()
    assert [(thread["name"], thread["objects"]) for thread in usage["threads"]] == [("large", 17)]
    assert "small" in sh("du").out


def test_threads_by_status(sh):
    saver = sh.backend.saver()
    nested(saver).invoke({"text": "\x1b[2Ja refund"}, on("waits", user_id="ann"))
    nested(saver, pause=False).invoke({"text": "a"}, on("done", user_id="ann"))
    put(saver, saver.get_tuple(on("done")).config, user_id="bob")
    (row,) = sh.json("threads", "--status", " Interrupted", "--value", "text")
    assert (row["thread_id"], row["interrupts"], row["values"]) == ("waits", ["ok?"], {"text": "\x1b[2Ja refund"})
    shown = sh("threads", "--status", "interrupted", "--value", "text").out
    assert re.search(r'waits .* interrupted +ann +\["ok\?"\] +\\x1b\[2Ja refund', shown)
    assert [row["thread_id"] for row in sh.json("threads", "--user", "ann")] == ["done", "waits"]
    assert "status must be one of" in sh("threads", "--status", "paused", code=2).err


def test_history_shows_branches_subgraphs_and_pending_interrupts(sh):
    graph = nested(sh.backend.saver(), depth=1)
    graph.invoke({"text": "a"}, on("t"))
    paused = graph.get_state(on("t")).config
    graph.invoke(Command(resume="yes"), on("t"))
    graph.invoke(None, graph.update_state(paused, {"text": "b"}, as_node="__start__"))
    shape = re.sub(r" *[0-9a-f-]{36}| +[0-9-]{10} [0-9:]{8} UTC| +$", "", sh("history", "t").out, flags=re.MULTILINE)
    assert shape.splitlines() == [
        "thread t",
        "├── step -1  input",
        "├── step  0  loop  wrote text  runs level0",
        "│   ├── subgraph level0:",
        "│   │   ├── step -1  input",
        "│   │   ├── step  0  loop  wrote text  runs draft",
        "│   │   ├── step  1  loop  wrote draft  runs ask",
        "│   │   └── step  2  loop  wrote answer",
        "│   └── branch",
        "│       └── step  1  loop  wrote answer, draft, text",
        "└── step  1  update  runs level0  (latest)",
        '    ├── waiting at interrupt: "ok?"',
        "    └── subgraph level0:",
        "        ├── step -1  input",
        "        ├── step  0  loop  wrote text  runs draft",
        "        └── step  1  loop  wrote draft  runs ask",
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
    assert [item["key"] for item in sh.json("store", "search", "--query", "leeds")] == ["home", "pet"]
    monkeypatch.setenv("LANGGRAPH_TIGRIS_EMBED", "scripted:words")
    monkeypatch.setenv("LANGGRAPH_TIGRIS_EMBED_DIMS", "64")
    monkeypatch.setattr("langgraph_tigris._store.vectors.ensure_embeddings", lambda name: Words())
    assert re.search(r"score\s+users.ann +home", sh("store", "search", "--query", "leeds").out)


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


def test_reading_a_fork(memory, shell_on):
    sh = shell_on(memory)
    put(memory.saver().fork("exp", mode="copy"), on("t"), {"n": 1})
    assert (sh.json("threads"), [thread["thread_id"] for thread in sh.json("threads", "--fork", "exp")]) == ([], ["t"])
    assert sh.json("show", "t", "--fork", "exp")["values"] == {"n": 1}
    assert len(sh.json("history", "t", "--fork", "exp")) == 1
    assert "two values" in sh("threads", "--user", "ann", "--where", "user_id=bob", code=2).err
