"""A page in real Chromium, with no network, for the tests that need a browser."""

from pathlib import Path

import pytest
from browser import chromium, missing

MERMAID = Path(__file__).parents[3] / "build/browser/mermaid.js"


@pytest.fixture(scope="module")
def page():
    with chromium() as browser:
        yield browser.new_context(offline=True).new_page()


@pytest.fixture(scope="module")
def mermaid(page):
    """Renders a flowchart with the real library, and reports what was drawn."""
    if not MERMAID.exists():
        missing("Mermaid")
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
