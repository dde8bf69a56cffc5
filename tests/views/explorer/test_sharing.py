"""The saved page as it is passed on: its address, its saved figures, and other people's screens."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hooks import lively
from oracle import real
from torch.utils.flop_counter import FlopCounterMode
from viewer import SPOILT_LABELS

TEXT = "When Mary and John went to the grocery store, John gave a drink to"
SMALL = "tiny-gpt:layers=3,width=24,heads=4,ffn_width=40"


@pytest.fixture(scope="module")
def gpt2():
    return real("gpt2").inspect(TEXT)


def words_of(svg):
    return re.sub("[\u2068\u2069]", "", " ".join(ElementTree.fromstring(svg).itertext()))


def test_the_address_holds_the_selection(show):
    viewer = show(lively(f"{SMALL},vocab=50").inspect([5, 9, 2], max_tokens=3))
    opening = viewer.text("main")
    viewer.press("n", "]", ".", ".", "3", "ArrowUp", "ArrowRight", "ArrowRight", "f", "-")
    address, chosen = viewer.address_with("temperature=0.9"), viewer.text("main")
    assert viewer.path == "blocks.1.attn.weights[2]" and chosen != opening
    viewer.page.goto("about:blank")
    viewer.page.goto(address)
    assert viewer.text("main") == chosen
    viewer.page.goto(address.partition("#")[0] + "#")  # as when another link is pasted into the same tab
    viewer.page.wait_for_selector("text=Step 1 of 3")
    assert viewer.text("main") == opening


def test_what_an_address_gets_wrong_is_ignored(show):
    page = lively(f"{SMALL},vocab=50").inspect([5, 9, 2])
    viewer = show(page)
    opening, address = viewer.text("main"), viewer.page.url.partition("#")[0]
    viewer.page.goto("about:blank")
    wrong = "view=experts&layer=3&path=constructor&head=-1&token=1.5&to=x&step=9&temperature=hot&tour=99&%zz"
    viewer.page.goto(f"{address}#{wrong}")
    assert viewer.text("main") == opening


def test_the_theme_is_remembered(show):
    viewer = show(lively(f"{SMALL},vocab=50").inspect([5, 9]))
    viewer.click("text=Dark")
    viewer.page.reload()
    assert viewer.page.get_attribute("html", "data-theme") == "dark"


def test_heads_are_ranked_for_the_chosen_tokens(show, gpt2):
    trace, viewer = real("gpt2").trace(TEXT, "blocks.*.attn.weights"), show(gpt2)
    weights = np.stack(list(trace.values()))

    def check(each):
        order = sorted(np.ndindex(12, 12), key=lambda head: -each[head])[:5]
        assert viewer.texts("[data-ranked] b") == [f"{layer}.{head}" for layer, head in order]
        assert viewer.shares("[data-ranked] .muted") == pytest.approx([each[one] for one in order], abs=1e-3)
        return order[0]

    check(weights[:, :, -1, 1:-1].max(-1))
    viewer.page.select_option("[aria-label='To token']", label="1 ·Mary")
    check(weights[:, :, -1, 1])
    viewer.page.select_option("[aria-label='From token']", "0")
    assert "The mask hides that token from every head." in viewer.text(".ranking")
    viewer.click('#tokens [data-token="10"]')
    viewer.page.select_option("[aria-label='To token']", "3")
    layer, head = check(weights[:, :, 10, 3])
    viewer.click("[data-ranked] >> nth=0")
    assert viewer.path == f"blocks.{layer}.attn.weights[{head}]"
    assert viewer.shares(".readout b") == pytest.approx([weights[layer, head, 10, 3]], abs=1e-3)


@pytest.mark.parametrize(("width", "height"), [(390, 844), (820, 1180), (1280, 720)])
def test_each_stop_of_the_tour_shows_what_it_tells(show, gpt2, width, height):
    viewer = show(gpt2, width=width, height=height)
    viewer.click("text=Take the tour")
    for stop in range(8):
        told, panel = viewer.text("#tour p"), viewer.page.get_attribute("main", "data-spotlight")
        card, shown = (viewer.page.locator(one).bounding_box() for one in ("#tour", f"#{panel}"))
        assert shown["y"] >= 0 and shown["y"] + shown["height"] <= card["y"]
        assert card["y"] + card["height"] <= height and card["height"] < height / 3
        assert stop not in (2, 3) or viewer.in_sight("#diagram [aria-pressed=true]")
        quoted = re.findall(r"−?\d+\.\d+%?", told.partition(" At temperature")[0])
        assert quoted or stop in (0, 6)
        for number in quoted:
            assert viewer.in_sight(f'main svg text:text-matches("(^| ){number}$")'), (told, number)
        viewer.click("#tour .strong")
    assert viewer.page.is_visible("text=Take the tour")


@pytest.mark.parametrize("width", [360, 720, 1000, 1280])
def test_every_label_is_whole_and_clear_of_the_others(show, gpt2, width):
    viewer = show(gpt2, width=width)
    for view in viewer.visit_every_view():
        assert viewer.page.evaluate(SPOILT_LABELS) == [], view
    viewer.skim("4")
    for _ in range(14):  # every page of the lens
        viewer.skim("ArrowUp")
        assert viewer.page.evaluate(SPOILT_LABELS) == []
    viewer.skim("5")
    for measure in ("By head", "Length"):
        viewer.click(f"role=button[name='{measure}']")
        assert viewer.page.evaluate(SPOILT_LABELS) == [], measure


def test_a_saved_figure_says_what_was_ablated_and_gives_the_text_as_typed(show):
    text = "Skateboarding  isn't <b>É</b> [MASK]."
    model = lively("tiny-bert:layers=1,width=16,heads=2", tokenizer="bert-base-uncased")
    viewer = show(model.inspect(text, "Two\x00", edits={"blocks.0.attn.mix[1]": 0}))
    for name in ("stage", "diagram", "predictions"):
        told = "".join(words_of(viewer.saved(name)).split())
        expected = f"on “{text}” and “Two\\u{{0}}”, with blocks.0.attn.mix[1] ablated (set to zero)."
        assert "".join(expected.split()) in told
    assert "Skateboarding  isn't" in words_of(viewer.saved())


def test_a_saved_figure_has_the_text_that_was_generated_so_far(show):
    model, edits = lively(SMALL, tokenizer="gpt2"), {"blocks.1": lambda x: x / 2}
    viewer = show(model.inspect("猫 sat", max_tokens=3, edits=edits))
    viewer.press("n", "n")
    following = model.generate("猫 sat", max_tokens=2, temperature=0, edits=edits).text
    assert "".join(f"“猫 sat{following}”, with blocks.1 edited.".split()) in "".join(
        words_of(viewer.saved()).split()
    )


def test_the_winning_word_is_in_sight_whichever_mask_is_chosen(show):
    model, text = real("bert-base-uncased"), "The [MASK] of [MASK] is [MASK], on the river [MASK]."
    viewer, logits = show(model.inspect(text, layers="0"), height=720), model.logits(text)
    for mask in (11, 6, 2):
        viewer.click(f'[data-position="{mask}"] text >> nth=0')
        assert viewer.in_sight(f'svg > [data-position="{mask}"] [data-id="{logits[mask].argmax()}"] .name')


def test_the_first_step_of_the_cache_view_costs_the_whole_prompt(show):
    model, ids = lively(f"{SMALL},vocab=50", "torch"), [5, 9, 2, 44, 17]
    viewer = show(model.inspect(ids, max_tokens=2))
    viewer.tab("KV cache")
    with FlopCounterMode(display=False) as counter:
        model.trace(ids)
    assert (
        viewer.text("[data-statistic='the prompt costs']") == f"{counter.get_total_flops() / 1e3:.3g} kFLOP"
    )
    viewer.press("n")
    # For one token: each layer's four matrices and its attention to six keys, and then the head.
    step = 2 * (3 * (24 * 72 + 24 * 24 + 2 * 24 * 40 + 2 * 6 * 24) + 24 * 50)
    assert viewer.text("[data-statistic='this step costs']") == f"{step / 1e3:.3g} kFLOP"
