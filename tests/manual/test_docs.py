"""The manual's code runs as written, prints what its comments say, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from tests.support.backends import Backend
from tests.support.command import environment
from tests.support.planting import plant_legacy

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
DATABASE = "postgresql://user:password@host/db"


def program(page):
    """The Python blocks, and the lines of the shell blocks that use our command, in their order."""
    lines = []
    for _, language, code in BLOCK.findall(page.read_text()):
        code = textwrap.dedent(code)
        if language == "python":
            lines.append(code)
        elif language == "sh" and (ours := re.findall(r"^(?:export|langgraph-tigris) .*", code, re.M)):
            command = ["sh", "-ec", "\n".join(ours)]
            lines.append(f"__import__('subprocess').run({command!r}, check=True, stdout=2)")
    return "\n".join(lines)


def run(code, folder, **settings):
    env = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **settings)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if program(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_a_page_runs(page, tmp_path, tigris_emulator, tigris_bucket, make_database):
    code = program(page).replace("my-bucket", tigris_bucket)
    if DATABASE in code:
        code = code.replace(DATABASE, url := make_database("postgres"))
        with PostgresSaver.from_conn_string(url) as saver:
            saver.setup()
        plant_legacy(Backend("emulator", tigris_bucket, **tigris_emulator.options))
    printed = run(code, tmp_path, AWS_ENDPOINT_URL=tigris_emulator.options["endpoint_url"])
    assert printed == re.findall(r"# → (.*)", code)


@pytest.mark.slow
def test_the_readme_survives_a_restart(tmp_path):
    code = next(code for _, language, code in BLOCK.findall(PAGES[0].read_text()) if language == "python")
    assert run(code, tmp_path) == ["I have 1 messages so far."]
    assert run(program(PAGES[0]), tmp_path) == ["I have 3 messages so far."]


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
