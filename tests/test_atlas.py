"""The atlas, in Chromium, and the gallery that is made from it."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from browser import chromium
from playwright.sync_api import expect

from cutaway.architecture.presets import PRESETS
from cutaway.checkpoints.families import FAMILIES

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    """A browser, and the page's address."""
    file = tmp_path_factory.mktemp("atlas") / "atlas.html"
    subprocess.run([sys.executable, ROOT / "scripts/atlas.py", file], check=True)
    with chromium() as browser:
        yield browser, file.as_uri()


@pytest.fixture
def page(atlas):
    browser, address = atlas
    page, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request))
    page.goto(address)
    yield page
    page.close()
    assert not faults


def test_every_preset_has_its_picture_and_its_key_numbers(page):
    assert page.locator("article h3").all_inner_texts() == list(PRESETS)
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    card = page.locator("#mistral-7b")
    figures = dict(zip(*(card.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    published = {"Parameters": "7.24B", "Blocks": "32", "Cache per token": "131 kB", "Full cache": "537 MB"}
    assert published.items() <= figures.items()
    page.locator("#costs").get_by_text("qwen3.5-27b").click()
    expect(page.locator("[id='qwen3.5-27b']")).to_be_in_viewport()


def test_a_heading_sorts_by_the_numbers_and_not_by_their_spelling(page):
    def sorted_by(heading):
        page.locator("#costs").get_by_role("button", name=heading).click()
        return page.locator("#costs tbody th").all_inner_texts()

    assert sorted_by("Parameters")[:2] == ["deepseek-v3", "llama-4-scout"]
    assert sorted_by("Parameters")[-1] == "deepseek-v3"
    assert set(sorted_by("Cache per token")[:2]) == {"olmo-2-7b", "llama-2-7b"}  # 524 kB each
    names = sorted_by("Model")
    assert names[0] == "all-mpnet-base-v2" and names.index("gemma-3-1b") < names.index("gemma-3-27b")
    expect(page.locator("[aria-sort]")).to_have_text(["Model"])


def assert_shows(page, left, right):
    for side, name in enumerate([left, right]):
        expect(page.locator("#compare select").nth(side)).to_have_value(name)
        picture = page.locator(f"[id='{name}']").get_attribute("data-upright")
        expect(page.locator(".pair img").nth(side)).to_have_attribute("src", picture)


def test_any_two_stand_side_by_side_and_the_address_holds_them(page):
    page.get_by_label("Right model").select_option("deepseek-v3")
    assert_shows(page, "gpt2", "deepseek-v3")
    expect(page.locator("#compare tbody tr").first.locator("td")).to_have_text(["124M", "671B"])
    page.locator("#t5-small").get_by_role("button", name="Compare").click()
    assert_shows(page, "deepseek-v3", "t5-small")
    page.reload()
    assert_shows(page, "deepseek-v3", "t5-small")
    expect(page.locator("#compare h2")).to_be_in_viewport()
    page.go_back()
    assert_shows(page, "gpt2", "deepseek-v3")


def test_an_address_with_no_such_model_shows_the_usual_pair(page, atlas):
    page.goto(f"{atlas[1]}#compare=costs,<b>")
    assert_shows(page, "gpt2", "llama-3-8b")


@pytest.mark.parametrize("width", [390, 1280])
def test_two_pictures_share_a_scale_and_the_page_is_no_wider_than_its_window(page, atlas, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{atlas[1]}#compare=gpt2,qwen3-next-80b-a3b")
    assert_shows(page, "gpt2", "qwen3-next-80b-a3b")
    scales = page.locator(".pair img").evaluate_all(
        "(both) => Promise.all(both.map(async (one) => (await one.decode(), one.height / one.naturalHeight)))"
    )
    assert scales[0] == pytest.approx(scales[1], rel=0.02) and scales[0] < 1
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_gallery_is_what_the_code_draws_and_has_every_family(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    files = runpy.run_path(str(ROOT / "scripts/gallery.py"))["files"]()
    assert ROOT / "docs/images/readme.svg" in files
    shown = re.findall(r"^### (\S+)$", files[ROOT / "docs/gallery.md"].decode(), re.MULTILINE)
    assert sorted(shown) == sorted(FAMILIES)
    stale = [path.name for path, data in files.items() if path.read_bytes().replace(b"\r\n", b"\n") != data]
    assert not stale, "Run: python scripts/gallery.py"
