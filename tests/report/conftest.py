import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from support import namespaces

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "these tests need Chromium on the PATH: apt-get install chromium"
    with sync_playwright() as playwright:
        can_sandbox = os.geteuid() != 0 and namespaces.ARE_ALLOWED
        chromium = playwright.chromium.launch(
            executable_path=program, args=[*OFFLINE, "--disable-sync"], chromium_sandbox=can_sandbox
        )
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Open a page. It must ask for nothing but itself, and raise no error or dialog."""
    context = browser.new_context(viewport={"width": 1200, "height": 900})
    page, surprises = context.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or surprises.append(request.url))
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("console", lambda message: surprises.append(message.text))
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))

    def go(url):
        page.goto(url)
        return page

    yield go
    context.close()
    assert not surprises
