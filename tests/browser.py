"""Real Chromium and Firefox, for the tests that need a browser."""

import os
import shutil
import socket
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


def missing(what):
    message = f"{what} is missing. Run scripts/setup-browser."
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)


def program(browser, *names):
    found = map(shutil.which, (os.environ.get(browser.upper(), ""), *names))
    return next(filter(None, found), None) or missing(browser)


@contextmanager
def chromium():
    path = program("Chromium", "chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@contextmanager
def firefox(folder):
    """Firefox under Mozilla's own driver, since Playwright needs a build of its own. It saves to `folder`."""
    from marionette_driver.marionette import Marionette

    path = program("Firefox", "firefox", "firefox-esr")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(folder)}
    options = {"prefs": prefs, "workspace": str(folder), "gecko_log": str(folder / "log")}
    browser = Marionette(bin=os.path.realpath(path), app="fxdesktop", port=port, headless=True, **options)
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()
