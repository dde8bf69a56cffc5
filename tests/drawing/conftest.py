"""A page in real Chromium, with no network, for the tests that need a browser."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

MERMAID = Path(__file__).parents[2] / "build/browser/mermaid.js"


def _missing(what):
    message = f"{what} is missing. Run scripts/setup-browser."
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)


@pytest.fixture(scope="module")
def page():
    found = map(
        shutil.which, (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    )
    chromium = next(filter(None, found), None) or _missing("Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_context(offline=True).new_page()
        browser.close()


@pytest.fixture(scope="module")
def mermaid(page):
    """Renders a flowchart with the real library, and reports what was drawn."""
    if not MERMAID.exists():
        _missing("Mermaid")
    page.add_script_tag(path=MERMAID)
    script = """async source => {
        document.body.innerHTML = "";
        document.body.innerHTML = (await mermaid.render("chart", source)).svg;
        const all = selector => [...document.querySelectorAll(selector)];
        const texts = selector => all(selector).map(label => label.textContent.replaceAll("\\u200b", ""));
        return {
            nodes: texts(".node"),
            groups: texts(".cluster-label"),
            edges: all(".flowchart-link").length,
            tags: [...new Set(all("foreignObject *").map(element => element.localName))],
        };
    }"""
    return lambda source: page.evaluate(script, source)
