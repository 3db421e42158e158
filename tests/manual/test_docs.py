"""The manual's code runs as written, prints what its comments say, and its links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import typer

from langgraph_tigris import TigrisSaver, TigrisStore, migrate, open_persistence
from langgraph_tigris._api.checkpointer import SaverOptions
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.stores import StoreOptions
from langgraph_tigris._cli.main import app
from tests.fixtures import make_frozen as frozen
from tests.manual.programs import run
from tests.support.backends import Backend
from tests.support.graphs import on, said, script, talk
from tests.support.planting import plant_legacy

ROOT = Path(__file__).parents[2]
README, CHANGELOG, MIGRATING = ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "docs/migrating.md"
COOKBOOK, PRODUCTION, REFERENCE = (ROOT / f"docs/{name}.md" for name in ("cookbook", "production", "reference"))
PAGES = [README, CHANGELOG, *sorted(ROOT.glob("docs/*.md"))]
FOR_DEVELOPERS = {ROOT / f"docs/{name}.md" for name in ("architecture", "format", "design", "reliability")}
API = json.loads((ROOT / "tests/fixtures/api.json").read_text())
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
DATABASE = "postgresql://user:password@host/db"


def blocks(page, language):
    return [textwrap.dedent(code) for _, its, code in BLOCK.findall(page.read_text()) if its == language]


def our_lines(code):
    return re.findall(r"^langgraph-tigris .*", code, re.M)


def program(page):
    """The Python blocks, and the lines of the shell blocks that use our command, in their order."""
    parts = []
    for _, language, code in BLOCK.findall(page.read_text()):
        code = textwrap.dedent(code)
        if language == "python":
            parts.append(code)
        elif language == "sh":
            parts += [f"__import__('tests.manual.programs').manual.programs.shell({it!r})" for it in our_lines(code)]
    return "\n".join(parts)


def check(code, backend, folder, database=None):
    code = code.replace("my-bucket", backend.url)
    code = code.replace(DATABASE, database) if database else code
    assert "@host" not in code, "The tests must stay on loopback."
    env = {"AWS_ENDPOINT_URL": backend.options["endpoint_url"]}
    assert run(code, folder=folder, env=env) == re.findall(r"# → (.*)", code)


@pytest.fixture
def emulated(tigris_emulator, tigris_bucket):
    return Backend("emulator", tigris_bucket, **tigris_emulator.options)


# What the cookbook leaves to its reader: a model, and calls of what it only defines.
BEFORE = """
from tests.support.models import model_that_calls

model = model_that_calls(
    ("remember", {"topic": "pet", "fact": "Has a spaniel"}),
    ("write_file", {"file_path": "/memories/style.md", "content": "Keep it short."}),
)
"""
AFTER = """
from fastapi.testclient import TestClient

with TestClient(app) as client:
    print(client.post("/threads/web", params={"text": "Hi"}).text.strip())  # → data: "How can I help?"

steps = StateGraph(MessagesState).add_sequence([("look_up", lambda state: None), reply]).add_edge(START, "look_up")
two_steps, cut = steps.compile(checkpointer=checkpointer), {"configurable": {"thread_id": "cut"}}
next(chunks := two_steps.stream({"messages": "Hello"}, cut))
chunks.close()
print(checkpointer.get_thread("cut").status)  # → unfinished
finish_cut_off_runs(two_steps)
print(two_steps.get_state(cut).values["messages"][-1].content)  # → How can I help?

exported = [json.loads(line)["type"] for line in open("ann.jsonl")]
print(exported.count("turn"), exported.count("item"))  # → 2 2
"""


@pytest.mark.slow
def test_the_cookbook_and_the_production_page_run(emulated, tmp_path):
    # The thread is lost between the backup and its restore, so that the examples after them need both.
    (restore,) = (line for line in program(PRODUCTION).splitlines() if "migrate ./backup" in line)
    production = program(PRODUCTION).replace(restore, f'checkpointer.delete_thread("order-7")\n{restore}')
    check("\n".join([BEFORE, program(COOKBOOK), AFTER, production]), emulated, tmp_path)


def test_no_other_page_has_python_that_goes_unrun():
    assert {page for page in PAGES if blocks(page, "python")} == {README, COOKBOOK, PRODUCTION, MIGRATING}


@pytest.mark.slow
def test_migrating_moves_a_database_in(emulated, tmp_path, make_database):
    with open_persistence(database := make_database("postgres")) as old:
        talk(old.checkpointer, on("order-7", user_id="ann"), 1)
        talk(old.checkpointer, on("untouched"), 1)
        old.store.put(("memories", "ann"), "home", {"text": "Lives in Leeds"})
    plant_legacy(emulated)
    # Until these are converted, the page's other examples may not write.
    migrate(emulated.url, emulated.url, **emulated.options)
    check(program(MIGRATING), emulated, tmp_path, database)
    assert [said(emulated.saver(), on(name)) for name in ("order-7", "untouched")] == [script(1)] * 2


def test_the_steps_of_a_deploy_keep_what_version_1_stored(minio, tmp_path):
    v1 = ROOT / "tests/fixtures/v1"
    for path in filter(Path.is_file, (bucket := v1 / "bucket/plain").rglob("*")):
        minio.write(minio.prefix + path.relative_to(bucket).as_posix(), path.read_bytes())
    steps = CHANGELOG.read_text().partition("### How to deploy")[2].partition("###")[0]
    commands = re.findall(r"`(langgraph-tigris .*?)`", steps)
    assert [command.split()[1] for command in commands] == ["sweep", "verify", "upgrade"]
    code = f"""
from langgraph_tigris import TigrisSaver
from tests.manual.programs import shell

for command in {commands!r}:
    shell(command + " --url my-bucket" + ("" if "upgrade" in command else " --yes"))
print(TigrisSaver("my-bucket").open_fork("exp").upgrade().skipped)  # → {{}}
"""
    check(code, minio, tmp_path)
    savers = [minio.saver(), minio.saver().open_fork("exp")]
    rows = [row for saver in savers for row in frozen.rows(saver)]
    # The last six are those of the encrypted prefix.
    assert rows == (v1 / "checkpoints.jsonl").read_text().splitlines()[:-6]
    assert [[item.key for item in saver.store().search(("users",))] for saver in savers] == [["b", "a/1"], ["a/1"]]
    assert [saver.upgrade().items for saver in savers] == [0, 0]
    assert {row.thread_id for row in savers[0].search_threads(status="interrupted")} == {"paused", "branched"}


@pytest.mark.slow
def test_the_readme_survives_a_restart(tmp_path):
    (code,) = blocks(README, "python")
    assert [run(code, folder=tmp_path, env={}) for _ in range(2)] == [[f"I have {n} messages so far."] for n in (1, 3)]
    # This one command goes through the installed script, as a user's does.
    ((name, *args),) = (shlex.split(line, comments=True) for block in blocks(README, "sh") for line in our_lines(block))
    shown = subprocess.check_output([Path(sys.executable).with_name(name), *args], text=True, cwd=tmp_path)
    said_there = re.findall(r"(?:human|ai): (.*)", shown)
    assert said_there == ["Hello", "I have 1 messages so far.", "Hello", "I have 3 messages so far."]


def test_the_readme_links_every_page():
    assert [page for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in README.read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    text = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for path in re.findall(r"`([\w/]+/\w+\.py)`", text):
        assert (ROOT / path).exists() or (ROOT / "langgraph_tigris" / path).exists(), path


def test_the_pages_that_the_source_names_exist():
    for path in (ROOT / "langgraph_tigris").rglob("*.py"):
        assert [page for page in re.findall(r"docs/\w+\.md", path.read_text()) if not (ROOT / page).exists()] == []


def test_the_reference_names_the_whole_public_surface():
    words = [name.removeprefix("langgraph-tigris ") for name in API if name.startswith("langgraph-tigris ")]
    words += [name.removeprefix("LANGGRAPH_TIGRIS_") for name in API["settings"] if not name.startswith("AWS_")]
    words += [name.rpartition(".")[2] for name in API if re.fullmatch(r"langgraph_tigris(\.aio)?\.\w+", name)]
    words += [name for name in vars(TigrisSaver) if not name.startswith("_")]
    words += [name for kind in (SaverOptions, StoreOptions, PersistenceOptions) for name in kind.__annotations__]
    assert [word for word in words if f"`{word}`" not in REFERENCE.read_text()] == []


def test_each_method_that_the_reference_only_names_has_a_docstring():
    methods = [getattr(cls, name) for cls in (TigrisSaver, TigrisStore) for name in vars(cls) if name[0] != "_"]
    assert [method for method in methods if not method.__doc__] == []


def commands_below(command):
    for inner in getattr(command, "commands", {}).values():
        if not inner.hidden:
            yield inner
            yield from commands_below(inner)


def test_help_explains_every_flag_and_the_manual_invents_none():
    commands = list(commands_below(typer.main.get_command(app)))
    flags = [each for command in commands for each in command.params if each.param_type_name == "option"]
    assert [each.name for each in [*commands, *flags] if not each.help] == []
    real = {"--help", *(spelling for flag in flags for spelling in flag.opts)}
    for page in set(PAGES) - FOR_DEVELOPERS:
        assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", page.read_text())) <= real, page.name
