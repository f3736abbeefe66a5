import re
import shutil
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import sync_playwright

from memobeam.ui.app import create_app
from memobeam.ui.site import Site

QUIET_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "Chromium is not on PATH. Run tests/support/install_servers.sh first."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET_NETWORK)


@pytest.fixture
def page(browser):
    """It fails the test on any script error, dialog, blocked resource or request that leaves loopback."""
    faults = []
    with closing(browser.new_page()) as opened:
        opened.on("pageerror", faults.append)
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda message: message.type == "error" and faults.append(message.text))
        opened.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield opened
    assert faults == []


@pytest.fixture
def serve():
    """Starts the real command in a workspace, and returns its address."""
    with ExitStack() as stack:

        def start(space):
            process = stack.enter_context(space.start("ui", "--port", "0"))
            stack.callback(process.kill)
            return re.search(r"http://\S+", process.stderr.readline())[0]

        yield start


@pytest.fixture
def client_of(monkeypatch):
    """A client without a browser, whose pages wait for the catalog."""
    monkeypatch.setattr("memobeam.ui.site.CATALOG_PATIENCE", 60)
    with ExitStack() as stack:
        yield lambda space: create_app(stack.enter_context(closing(Site(space.project.config)))).test_client()
