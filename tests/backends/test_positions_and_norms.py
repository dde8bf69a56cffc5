"""positions=alibi, positions=none and norm=none work wherever the other settings do."""

import numpy as np
import pytest
import torch
from corpora import PROSE, train
from recipes import lively_weights
from transformers import BloomConfig, BloomForCausalLM
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

import cutaway
from cutaway import nodes as n

SMALL = "tiny-gpt:layers=2,width=24,heads=6,context=32"
CHANGES = ["positions=alibi", "positions=none", "norm=none"]
IDS = [3, 14, 15, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4, 6]


@pytest.mark.parametrize("heads", [1, 2, 3, 6, 8, 12, 25, 112])
def test_alibis_slopes_are_blooms(heads):
    theirs = build_alibi_tensor(torch.ones(1, 2), heads, torch.float64)[:, 0, 1]
    np.testing.assert_allclose(n.Alibi("alibi").slopes(heads), theirs, rtol=1e-5)


@pytest.fixture(scope="module")
def bloom():
    """BLOOM is GPT-2 with ALiBi and a norm after the embeddings. Its qkv is ordered head by head."""
    architecture = cutaway.describe(f"{SMALL},vocab=20,positions=alibi,embedding.norm=true")
    weights = lively_weights(architecture)
    theirs = BloomForCausalLM(BloomConfig(vocab_size=20, hidden_size=24, n_layer=2, n_head=6)).eval()
    names = {
        "embed.tokens": "word_embeddings",
        "embed.norm": "word_embeddings_layernorm",
        "final_norm": "ln_f",
        "blocks": "h",
        "attn_norm": "input_layernorm",
        "ffn_norm": "post_attention_layernorm",
        "attn.qkv": "self_attention.query_key_value",
        "attn.out": "self_attention.dense",
        "ffn.up": "mlp.dense_h_to_4h",
        "ffn.down": "mlp.dense_4h_to_h",
    }
    state = {}
    for name, array in weights.items():
        if ".qkv." in name:
            array = array.reshape(3, 6, 4, -1).swapaxes(0, 1).reshape(array.shape)
        for ours, own in names.items():
            name = name.replace(ours, own)
        state[name] = torch.tensor(array)
    theirs.transformer.load_state_dict(state)
    return architecture, weights, theirs


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_alibis_logits_equal_blooms_fused_and_not(bloom, backend):
    architecture, weights, theirs = bloom
    model, expected = (
        cutaway.create(architecture, weights, backend=backend),
        theirs(torch.tensor([IDS])).logits,
    )
    for logits in (model.logits(IDS), model.trace(IDS).logits):
        np.testing.assert_allclose(logits, expected[0].detach(), atol=2e-5)


def test_alibis_gradients_equal_blooms(bloom):
    architecture, weights, theirs = bloom
    module = cutaway.create(architecture, weights, backend="torch").module
    module(torch.tensor([IDS])).square().sum().backward()
    theirs(torch.tensor([IDS])).logits.square().sum().backward()
    expected = theirs.transformer.word_embeddings.weight.grad
    torch.testing.assert_close(module.embed.tokens.weight.grad, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_without_a_mask_alibi_lowers_keys_on_both_sides(backend):
    trace = cutaway.create("tiny-bert:layers=1,heads=8,vocab=9,positions=alibi", backend=backend).trace(
        [1, 2, 3]
    )
    added = trace["blocks.0.attn.alibi[1]"] - trace["blocks.0.attn.scores[1]"]
    np.testing.assert_allclose(added, [[0, -0.25, -0.5], [-0.25, 0, -0.25], [-0.5, -0.25, 0]], atol=1e-6)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_without_positions_or_a_mask_the_order_of_tokens_does_not_matter(backend):
    architecture = cutaway.describe(f"{SMALL},vocab=20,positions=none,causal=false")
    model = cutaway.create(architecture, lively_weights(architecture), backend=backend)
    np.testing.assert_allclose(model.logits(IDS[::-1])[::-1], model.logits(IDS), atol=1e-5)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_without_norms_or_biases_a_relu_network_scales_with_its_input(backend):
    architecture = cutaway.describe(f"{SMALL},vocab=20,norm=none,bias=false,activation=relu")
    model = cutaway.create(architecture, lively_weights(architecture), backend=backend)
    doubled = model.trace([7], edits={"embed": lambda x: 2 * x}).logits  # one token attends only to itself
    np.testing.assert_allclose(doubled, 2 * model.logits([7]), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "fewer"),
    [("positions=alibi", 32 * 24), ("positions=none", 32 * 24), ("norm=none", 5 * 2 * 24)],
)
def test_each_costs_what_it_leaves_out(change, fewer):
    old, new = cutaway.cost(SMALL, f"{SMALL},{change}")
    assert (old.parameters - new.parameters, old.prefill_flops) == (fewer, new.prefill_flops)


def test_each_is_drawn():
    texts = [cutaway.draw(f"{SMALL},{change}", open="blocks.0.attn").text() for change in CHANGES]
    assert ["ALiBi" in text for text in texts] == [True, False, False]
    assert ["Position" in text for text in texts] == [False, False, True]
    assert ["LayerNorm" in text for text in texts] == [True, True, False]


@pytest.mark.parametrize("change", CHANGES)
def test_each_learns_and_then_generates(change, tmp_path):
    run = train(f"{SMALL},{change}", PROSE, tmp_path, tokenizer="char", steps=40, batch_size=8)
    assert run.metrics[-1]["loss"] < run.metrics[0]["loss"] - 0.5
    native, reference = (cutaway.load(tmp_path, backend=backend) for backend in ("native", "torch"))
    assert native.architecture.recipe.settings().items() >= {tuple(change.split("="))}
    assert native.generate("The", max_tokens=9, temperature=0) == reference.generate(
        "The", max_tokens=9, temperature=0
    )
