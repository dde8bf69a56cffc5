"""Uses the explorer in a browser, as its reader would."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

PATIENCE = 120_000  # milliseconds; only a fault should use them up
_ISOLATES = "[\u2068\u2069]"
expect.set_options(timeout=PATIENCE)

# Lists the labels that are shortened, that leave their panel, or that print over another.
SPOILT_LABELS = """() => {
    const found = [];
    for (const figure of document.querySelectorAll(":is(#stage, #predictions) svg")) {
        const panel = figure.parentNode.getBoundingClientRect();
        const labels = [...figure.querySelectorAll("text")]
            .map(one => [one.textContent, one.getBoundingClientRect()]);
        labels.forEach(([text, a], index) => {
            if (text.endsWith("…") || a.left < panel.left - 1.5 || a.right > panel.right + 1.5)
                found.push(text);
            for (const [other, b] of labels.slice(0, index)) {
                const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
                const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
                // A line is taller than its letters.
                if (across > 4 && down > 4) found.push(`${text} over ${other}`);
            }
        });
    }
    for (const one of document.querySelectorAll("#stage :is(h2, nav, .readout), html"))
        if (one.scrollWidth > one.clientWidth + 1) found.push(one.tagName);
    return found;
}"""
# Whether the middle of an element is on the screen, with nothing over it and no scrolling needed.
IN_SIGHT = """element => {
    const {x, y, width, height} = element.getBoundingClientRect();
    const [left, top, panel] = [x + width / 2, y + height / 2, element.closest(".scroll, section")];
    return width > 0 && panel.contains(document.elementFromPoint(left, top));
}"""


def number(text):
    return float(text.replace("−", "-").replace(",", "").replace("∞", "inf").removesuffix("%"))


def figures(value):
    """What a float16 shown in three figures may be."""
    return pytest.approx(float(value), rel=6e-3, abs=1e-4)


class Viewer:
    def __init__(self, page):
        self.page = page

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def skim(self, *keys):
        """As `press`, in one go. The page is redrawn after each key, but painted only after the last."""
        script = """async keys => {
            for (const key of keys)
                await document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
        }"""
        self.page.evaluate(script, list(keys))

    def click(self, selector):
        """And move the pointer off, so that what follows shows what is pinned."""
        self.page.click(selector)
        self.page.mouse.move(0, 0)

    def box(self, path):
        self.click(f'[data-box="{path}"]')

    def tab(self, name):
        self.click(f'role=tab[name="{name}"]')

    def text(self, selector):
        return re.sub(_ISOLATES, "", self.page.text_content(selector))

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def numbers(self, selector):
        return [number(text) for text in self.texts(selector)]

    def shares(self, selector):
        """Percentages as shares, to be compared within 0.001."""
        return [0 if text == "<0.1%" else number(text) / 100 for text in self.texts(selector)]

    def hover_cell(self, name, row, column, rows, columns):
        cells = self.page.locator(f'[data-cells="{name}"]')
        area = cells.bounding_box()
        cells.hover(
            position={"x": (column + 0.5) * area["width"] / columns, "y": (row + 0.5) * area["height"] / rows}
        )

    @property
    def path(self):
        return self.text("#inspector code")

    @property
    def reading(self):
        return number(self.text(".readout b"))

    @property
    def predictions(self):
        """The names and probabilities for the selected position."""
        rows = "#predictions svg > [data-position] "
        return dict(zip(self.texts(rows + ".name"), self.shares(rows + ".value"), strict=True))

    def in_sight(self, selector):
        return any(one.evaluate(IN_SIGHT) for one in self.page.locator(selector).all())

    def saved(self, name="stage"):
        """The SVG file that a panel's button saves."""
        with self.page.expect_download() as download:
            self.click(f"[data-save={name}]")
        return Path(download.value.path()).read_text(encoding="utf-8")

    def address_with(self, part):
        """The page's address, once it has this part. The page limits how often it changes it."""
        expect(self.page).to_have_url(re.compile(re.escape(part)))
        return self.page.url

    def visit_every_view(self):
        for index in range(len(self.texts("[role=tab]"))):
            self.skim(str(index + 1), "ArrowRight", "ArrowUp", "ArrowDown")
            yield self.text("[role=tab][aria-selected=true]")

    def take_tour(self):
        """Each stop's text, by its title."""
        self.press("t")
        told = {}
        while stop := self.texts("#tour :is(h2, p)"):
            told[stop[0]] = re.sub(_ISOLATES, "", stop[1])
            self.skim("ArrowRight")
        return told


@contextmanager
def viewing(page, url, width=1280, color_scheme="light", refusals=(), height=None, fragment=""):
    """Fails on a console error, but for the statuses or errors in `refusals`, and on a request elsewhere."""
    faults, own = [], (url, "data:", "blob:")
    listeners = {
        "console": lambda message: faults.append(message.text),
        "pageerror": lambda error: faults.append(error.stack),
        "request": lambda request: request.url.startswith(own) or faults.append(request.url),
    }
    page.context.set_offline(url.startswith("file:"))
    page.set_viewport_size({"width": width, "height": height or (800 if width < 1900 else 1080)})
    page.emulate_media(color_scheme=color_scheme)
    page.mouse.move(0, 0)
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        page.goto(url + fragment)
        yield Viewer(page)
    finally:
        page.evaluate("try { localStorage.clear() } catch {}")
        page.goto("about:blank")
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
    faults = [fault for fault in faults if not any(str(code) in fault for code in refusals)]
    assert not faults, faults
