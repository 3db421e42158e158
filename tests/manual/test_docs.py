"""The manual's code runs as written, prints what its comments say, and its links lead somewhere."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from langgraph_tigris import migrate, open_persistence
from tests.fixtures import make_frozen as frozen
from tests.manual.programs import run
from tests.support.backends import Backend
from tests.support.graphs import on, said, script, talk
from tests.support.planting import plant_legacy

ROOT = Path(__file__).parents[2]
README, MIGRATING, UPGRADING = ROOT / "README.md", ROOT / "docs/migrating.md", ROOT / "docs/upgrading.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
DATABASE = "postgresql://user:password@host/db"


def blocks(page, language):
    return [textwrap.dedent(code) for _, its, code in BLOCK.findall(page.read_text()) if its == language]


def our_lines(code):
    return re.findall(r"^(?:export|langgraph-tigris) .*", code, re.M)


def program(page):
    """The Python blocks, and the lines of the shell blocks that use our command, in their order."""
    parts = []
    for _, language, code in BLOCK.findall(page.read_text()):
        code = textwrap.dedent(code)
        if language == "python":
            parts.append(code)
        elif language == "sh" and (lines := our_lines(code)):
            parts.append(f"__import__('tests.manual.programs').manual.programs.shell({lines!r})")
    return "\n".join(parts)


def check(page, backend, folder, database=None):
    code = program(page).replace("my-bucket", backend.url)
    code = code.replace(DATABASE, database) if database else code
    assert "@host" not in code, "The tests must stay on loopback."
    env = {"AWS_ENDPOINT_URL": backend.options["endpoint_url"], "OTEL_SDK_DISABLED": "false"}
    assert run(code, folder=folder, env=env) == re.findall(r"# → (.*)", code)


@pytest.fixture
def emulated(tigris_emulator, tigris_bucket):
    return Backend("emulator", tigris_bucket, **tigris_emulator.options)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in (README, MIGRATING, UPGRADING) and program(page)],
    ids=lambda p: p.name,
)
@pytest.mark.slow
def test_a_page_runs(page, emulated, tmp_path):
    check(page, emulated, tmp_path)


@pytest.mark.slow
def test_migrating_moves_a_database_in(emulated, tmp_path, make_database):
    with open_persistence(database := make_database("postgres")) as old:
        talk(old.checkpointer, on("order-7", user_id="ann"), 1)
        talk(old.checkpointer, on("untouched"), 1)
        old.store.put(("memories", "ann"), "home", {"text": "Lives in Leeds"})
    plant_legacy(emulated)
    # Until these are converted, the page's other examples may not write.
    migrate(emulated.url, emulated.url, **emulated.options)
    check(MIGRATING, emulated, tmp_path, database)
    assert [said(emulated.saver(), on(name)) for name in ("order-7", "untouched")] == [script(1)] * 2


def test_upgrading_keeps_what_version_1_stored(minio, tmp_path):
    v1 = ROOT / "tests/fixtures/v1"
    for path in filter(Path.is_file, (bucket := v1 / "bucket/plain").rglob("*")):
        minio.write(minio.prefix + path.relative_to(bucket).as_posix(), path.read_bytes())
    check(UPGRADING, minio, tmp_path)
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
    ((name, *args),) = (line.split() for block in blocks(README, "sh") for line in our_lines(block))
    shown = subprocess.check_output([Path(sys.executable).with_name(name), *args], text=True, cwd=tmp_path)
    checkpoint_id = re.compile(r"[0-9a-f-]{36}")
    assert checkpoint_id.sub("", shown).split() == checkpoint_id.sub("", blocks(README, "text")[0]).split()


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


def test_the_reference_names_the_whole_public_surface():
    reference = (ROOT / "docs/reference.md").read_text() + (ROOT / "docs/cookbook.md").read_text()
    api = json.loads((ROOT / "tests/fixtures/api.json").read_text())
    commands = {name: flags for name, flags in api.items() if name.startswith("langgraph-tigris ")}
    words = [name.removeprefix("langgraph-tigris ") for name in commands]
    words += [flag.partition("=")[0] for flags in commands.values() for flag in flags if flag.startswith("--")]
    words += [name.removeprefix("LANGGRAPH_TIGRIS_") for name in api["settings"] if not name.startswith("AWS_")]
    words += [name.rpartition(".")[2] for name in api if re.fullmatch(r"langgraph_tigris(\.aio)?\.\w+", name)]
    assert [word for word in words if word not in reference] == []
