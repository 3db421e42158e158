"""The demo in headless Chromium, from the command on."""

import re
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import require
from tests.support.command import environment

pytestmark = pytest.mark.slow
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    require("chromium")
    command, folder = (
        [sys.executable, "-m", "langgraph_tigris", "ui", "--demo", "--no-browser"],
        tmp_path_factory.mktemp("ui"),
    )
    # A shell leaves SIGINT ignored in what it starts in the background.
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment(), preexec_fn=restore, **pipes) as process:
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
                yield browser.new_page(), re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
        # `communicate` would miss what `readline` has buffered.
        printed, errors = process.stdout.read(), process.stderr.read()
    # It has logged no request, and left no file.
    assert (process.returncode, printed.count("\n"), errors.strip(), list(folder.iterdir())) == (130, 1, "", [])


@pytest.fixture
def page(demo):
    """One for all the tests, since a new one takes a second."""
    (page, address), requests, complaints = demo, [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 1200, "height": 800})
    page.goto(address)
    yield page
    assert ([url for url in requests if not url.startswith(address)], complaints) == ([], [])


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name).first.click()


def test_finding_a_thread_by_a_word_with_the_keyboard(page):
    for _ in range(12):
        page.keyboard.press("Tab")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("shade\n")
    expect(page.locator(".threads .name")).to_have_text(["Cracked desk lamp"])
    page.reload()
    page.get_by_role("link", name="Cracked desk lamp").press("Enter")
    expect(page.locator(".message.human").first).to_contain_text("a cracked shade")
    follow(page, "Subgraph refund")
    expect(page.locator(".timeline .node")).to_have_text(["input", "approve paused", "approve", "pay"])


def test_opening_the_step_that_failed(page):
    follow(page, "Failed", "Missing rug", "Open the step that failed")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Step tools")
    expect(page.locator(".callout")).to_contain_text("did not answer for order 3305")
    expect(page.locator(".state")).to_contain_text("And where is order 3305?")
    expect(page.locator("#config")).to_contain_text("'thread_id': 'ticket-4823'")


def test_comparing_a_replay(page):
    follow(page, "Forks", "longer-returns", "Replay of 11 turns")
    expect(page.locator(".compared .badge")).to_have_text(["Changed"] * 2 + ["Same"] * 9)
    recorded, new = (page.locator(f".{side} mark").first for side in ("recorded", "new"))
    assert (recorded.inner_text(), new.inner_text()) == ("30", "60")
    assert recorded.bounding_box()["y"] == new.bounding_box()["y"]


def test_a_narrow_dark_window(page):
    page.set_viewport_size({"width": 400, "height": 800})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 21)")
    for names in (["Unfinished"], ["Has it shipped?"], ["recall"], ["Memories"], ["Forks", "longer-returns", "Replay"]):
        follow(page, *names)
        page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth") == 400
