import pytest
from playwright.sync_api import expect, sync_playwright

from tests.kit.clinic import Service
from tests.kit.programs import program

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("up"), "node.quiet_seconds = 1")
    yield running
    running.stop()


@pytest.fixture
def page():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        yield browser.new_page(viewport={"width": 1366, "height": 900})
        browser.close()
