"""Pages of the recent families, whose blocks differ from layer to layer, checked against transformers."""

import numpy as np
import pytest
import torch
from hooks import lively, outputs_of
from oracle import RECENT, some_ids, tiny
from viewer import SPOILT_LABELS, figures

import cutaway

IDS = some_ids(13)


def opened(show, folder, family, **options):
    """The page, transformers' model, and its run."""
    folder /= "model"
    theirs = type(tiny(folder, family)).from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        seen = theirs(torch.tensor([IDS]), output_attentions=True)
    return show(cutaway.load(folder, threads=1).inspect(IDS), **options), theirs, seen


def drawn(viewer):
    return viewer.page.eval_on_selector_all("[data-box]", "all => all.map(box => box.dataset.box)")


@pytest.mark.parametrize("family", RECENT)
def test_every_view_of_a_family_opens_in_each_kind_of_layer(show, tmp_path, family):
    viewer, *_ = opened(show, tmp_path, family, width=1180)
    for layer in range(2):
        assert {path.split(".")[1] for path in drawn(viewer) if path.startswith("blocks")} == {str(layer)}
        for view in viewer.visit_every_view():
            told = viewer.text("main")
            assert not any(word in told for word in ("NaN", "undefined", "null", "not held", "not hold")), (
                view
            )
            assert viewer.page.evaluate(SPOILT_LABELS) == [], view
        viewer.skim("]")
    told = " ".join(viewer.take_tour().values())
    assert "undefined" not in told and "NaN" not in told


@pytest.mark.parametrize(
    ("family", "layer", "query", "hidden"),
    [
        ("modernbert", 1, 6, [0, 1, 11, 12]),
        ("llama4_text", 0, 11, [*range(10), 12]),
        ("gpt_oss", 0, 8, [0, 1, 9, 10, 11, 12]),
    ],
)
def test_a_head_hides_the_keys_that_its_mask_does(show, tmp_path, family, layer, query, hidden):
    fragment = f"#view=head&layer={layer}&head=2&token={query}"
    viewer, _, seen = opened(show, tmp_path, family, fragment=fragment, width=1920)
    weights = seen.attentions[layer][0, 2, query].numpy()
    keys = viewer.page.eval_on_selector_all("[data-key]", "all => all.map(row => Number(row.dataset.key))")
    assert viewer.shares("[data-key] .weights") == pytest.approx(weights[keys], abs=1e-3)
    masked = viewer.numbers("[data-key] .masked")
    assert sorted(key for key, score in zip(keys, masked, strict=True) if score == -np.inf) == hidden
    assert viewer.shares("[data-sink]") == pytest.approx(
        [1 - weights.sum()] * (family == "gpt_oss"), abs=2e-3
    )
    assert ("add up to 100%" in viewer.text("#stage .caption")) == (family != "gpt_oss")


def test_a_linear_layer_has_heads_and_gates_but_no_weights(show, tmp_path):
    viewer, theirs, _ = opened(show, tmp_path, "qwen3_5_text", width=1920)
    assert viewer.page.locator("[data-site]").count() == 4 and "4 or 6 heads" in viewer.text("header")
    viewer.click('[data-linear="blocks.0.attn"]')
    viewer.press(*"......")
    assert viewer.path == "blocks.0.attn.mix[5]"
    own = theirs.model.layers[0].linear_attn
    a, b = (outputs_of(theirs, IDS, [part])[0][0, -1] for part in (own.in_proj_a, own.in_proj_b))
    keeps = (-own.A_log.exp() * torch.nn.functional.softplus(a + own.dt_bias)).exp().detach()
    assert viewer.shares(".readout b") == pytest.approx([keeps[5].item(), b.sigmoid()[5].item()], abs=1e-3)
    viewer.box("blocks.0.attn.k_conv")
    viewer.press("]")  # the next layer has no such box
    assert viewer.path == "blocks.1.attn" and "blocks.1.attn.weights" in drawn(viewer)
    viewer.tab("Sublayers")
    viewer.click("text=By head")
    assert viewer.page.locator("[data-push]").count() == 6 + 4


def test_a_dense_layer_among_experts_says_so_and_scaled_weights_are_not_shares(show, tmp_path):
    viewer, theirs, _ = opened(show, tmp_path, "deepseek_v3", fragment="#view=experts")
    told = viewer.text("#stage .caption")
    assert viewer.text("#stage h2") == "Experts, layer 1"
    assert "Layer 0 has no experts" in told and "3 of 12 experts" in told and "shared network" in told
    seen = []
    with theirs.model.layers[1].mlp.experts.register_forward_pre_hook(lambda _, x: seen.extend(x[1:])):
        outputs_of(theirs, IDS, [])
    experts, weights = (one[-1] for one in seen)
    assert f"{experts[weights.argmax()]}\xa0({weights.max():#.3g})" in viewer.text(".readout")


def test_a_sublayers_length_is_that_of_the_norm_after_it(show, tmp_path):
    viewer, theirs, _ = opened(show, tmp_path, "gemma2", fragment="#view=sublayers&measure=length")
    (added,) = outputs_of(theirs, IDS, [theirs.model.layers[0].post_attention_layernorm])
    assert viewer.reading == figures(added[0, -1].norm())


@pytest.mark.parametrize(
    ("changes", "numbers", "dropped"),
    [
        ("pattern=local+global,attention.window=4", lambda n: 2 * 2 * 4 * (min(n, 4) + n), [0, 0, 1, 2]),
        (
            "pattern=local+global,attention.window=4,attention.chunked=true",
            lambda n: 16 * (min(n, 4) + n),
            [0, 0, 4, 4],
        ),
        ("latent.rank=6", lambda n: 2 * (6 + 2) * n, [0] * 4),
        ("pattern=linear+global", lambda n: 4 * 4 * 4 + 3 * 3 * 16 + 2 * 2 * 4 * n, [0] * 4),
    ],
    ids=["window", "chunks", "latent", "state"],
)
def test_the_cache_view_counts_what_each_kind_of_layer_keeps(show, changes, numbers, dropped):
    model = lively(f"tiny-llama:vocab=67,layers=2,width=16,{changes}")
    viewer = show(model.inspect(IDS[:3], max_tokens=4, min_tokens=4), fragment="#view=cache")
    for step in range(4):
        size = 4 * numbers(3 + step)
        assert size == cutaway.cost(model, tokens=3 + step).kv_cache_bytes
        spelled = f"{size} B" if size < 1000 else f"{size / 1000:.3g} kB"
        assert viewer.text("[data-statistic='size in float32']") == spelled
        assert viewer.page.locator("[data-dropped]").count() == dropped[step]
        viewer.press("n")
    assert viewer.texts("[data-state]") == ["4 heads × 4 × 4"] * ("linear" in changes)
    if "latent" in changes:
        viewer.hover_cell("latent", 1, 5, 6, 6)
        assert viewer.reading == figures(model.trace(IDS[:3])["blocks.0.attn.kv_norm"][1, 5])


def test_the_cache_is_counted_in_the_checkpoints_own_type(show, tmp_path):
    tiny(tmp_path / "model", "gpt_neox").half().save_pretrained(tmp_path / "model")
    viewer = show(cutaway.load(tmp_path / "model").inspect(IDS), fragment="#view=cache")
    assert viewer.text("[data-statistic='size in float16']") == "3.33 kB"  # 2 × 2 layers × 32 × 13 × 2 bytes
    assert cutaway.cost(tmp_path / "model", tokens=13).kv_cache_bytes == 3328
