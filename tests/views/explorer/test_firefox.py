"""The saved page and the live one in Firefox. The other files test them more closely, in Chromium."""

from xml.etree import ElementTree

import numpy as np
import pytest
from browser import firefox
from hooks import lively
from serving import eventually, serving
from viewer import IN_SIGHT, SPOILT_LABELS, figures, number

TEXT = "The cat sat on the mat"
MODEL = "tiny-llama:layers=2,width=16,pattern=linear+global,experts=3"


class Window:
    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads

    def open(self, url, width=1280):
        self.browser.navigate("about:blank")
        self.browser.set_window_rect(width=width, height=900)
        self.browser.navigate(url)
        self.run("self.faults = []; addEventListener('error', event => faults.push(event.message))")

    def run(self, script, *arguments):
        return self.browser.execute_script(script, arguments, sandbox=None)

    def find(self, selector):
        return eventually(lambda: self.browser.find_elements("css selector", selector))[0]

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(one => one.textContent)", selector
        )

    def click(self, selector):
        """With the mouse, since the driver's own click takes a shape with no fill to be out of reach."""
        area = self.find(selector).rect
        x, y = round(area["x"] + area["width"] / 2), round(area["y"] + area["height"] / 2)
        mouse = self.browser.actions.sequence("pointer", "mouse")
        mouse.pointer_move(x, y).click().pointer_move(0, 0).perform()

    def press(self, keys):
        self.browser.actions.sequence("key", "keyboard").send_keys(keys).perform()

    @property
    def predicted(self):
        ids = self.run(
            "return [...document.querySelectorAll('#predictions [data-id]')].map(one => one.dataset.id)"
        )
        return list(map(int, ids[:10]))


@pytest.fixture(scope="module")
def model():
    return lively(MODEL, tokenizer="gpt2", threads=1)


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    file = tmp_path_factory.mktemp("page") / "page.html"
    model.inspect(TEXT).save(file)
    return file.as_uri()


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firefox")
    with firefox(folder) as browser:
        yield Window(browser, folder)


@pytest.fixture
def window(launched):
    yield launched
    assert not launched.run("return self.faults")


def test_the_saved_page_shows_the_run_and_keeps_its_selection_and_theme(window, model, page):
    trace = model.trace(TEXT)
    window.open(page)
    assert window.predicted == np.argsort(-trace.logits[-1])[:10].tolist()
    window.click('[data-site="blocks.1.attn"][data-head="2"]')
    shares = [number(text) / 100 for text in window.texts(".readout b")]
    assert shares == pytest.approx([trace["blocks.1.attn.weights[2]"][-1].max()], abs=1e-3)
    window.click('[data-box="blocks.1.attn.qkv"]')
    window.press("d")
    eventually(lambda: "attn.qkv" in window.browser.get_url())
    window.browser.refresh()
    assert window.texts("#inspector code") == ["blocks.1.attn.qkv"]
    assert number(window.texts("[data-statistic=max]")[0]) == figures(trace["blocks.1.attn.qkv"].max())
    assert window.find("html").get_attribute("data-theme") == "dark"
    window.press("s")
    (file,) = eventually(lambda: [one for one in window.downloads.glob("*.svg") if one.stat().st_size])
    assert "The cat" in "".join(ElementTree.parse(file).getroot().itertext())


@pytest.mark.parametrize("width", [500, 1280])
def test_every_view_and_the_tour_fit_the_window(window, page, width):
    window.open(page, width)
    for keys in ("1234567", "]1234567"):
        for key in keys:
            window.press(key)
            assert window.run(f"return ({SPOILT_LABELS})()") == [], key
    window.press("t")
    for _ in range(8):
        panel = window.find("main").get_attribute("data-spotlight")
        for part in (f"#{panel}", "#tour p"):
            assert window.run(f"return ({IN_SIGHT})(document.querySelector(arguments[0]))", part)
        window.click("#tour .strong")
    assert window.texts("#tour") == []


def test_the_live_page_runs_a_prompt_and_switches_a_head_off(window, model, tmp_path):
    model.save(tmp_path / "model")
    text = "A dog ran"
    plain, edited = (
        np.argsort(-model.trace(text, [], edits=edits).logits[-1])[:10].tolist()
        for edits in ({}, {"blocks.0.attn.mix[1]": 0})
    )
    assert plain != edited
    with serving(tmp_path / "model") as server:
        window.open(f"{server.url}/#prompt=A+dog&view=head&head=1")
        window.find("main")
        window.find("[aria-label=Prompt]").send_keys(" ran")
        eventually(lambda: window.texts("#tokens .word") == ["A", "·dog", "·ran"])
        assert window.predicted == plain
        window.click("#stage .strong")
        eventually(lambda: window.predicted == edited and "off=" in window.browser.get_url())
        window.browser.refresh()
        eventually(lambda: window.predicted == edited)
