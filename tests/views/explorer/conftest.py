"""One tab for each file of tests, since a new one costs a second, and a way to open a page in it."""

from contextlib import ExitStack

import pytest
from browser import chromium
from viewer import PATIENCE, viewing


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        context = browser.new_context(permissions=["clipboard-read"])
        context.set_default_timeout(PATIENCE)
        yield context.new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Saves a Page, or any HTML, and opens the file with the network off."""
    file = tmp_path / "page.html"
    with ExitStack() as stack:

        def opened(page, **options):
            file.write_text(page, encoding="utf-8") if isinstance(page, str) else page.save(file)
            return stack.enter_context(viewing(tab, file.as_uri(), **options))

        yield opened
