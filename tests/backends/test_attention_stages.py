"""An Attention takes its stages. What is drawn there is what runs, whether or not a backend can fuse it."""

from unittest import mock

import numpy as np
import pytest
import torch
from recipes import lively_weights

import cutaway
from cutaway import CutawayError
from cutaway import nodes as n
from cutaway.backends.protocol import Span
from cutaway.backends.torch.network import Network

IDS = [3, 14, 15, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4, 6, 2, 6]
BEHIND = np.subtract.outer(np.arange(len(IDS)), np.arange(len(IDS)))


def softmax(scores, window=99):
    weights = np.exp(scores) * ((BEHIND >= 0) & (window > BEHIND))
    return weights / weights.sum(-1, keepdims=True)


CAP = n.Chain(n.Scale("shrink", 0.5), n.Activation("cap", "tanh"), n.Scale("grow", 2.0))
MASK, SOFTMAX = n.Mask("masked"), n.Softmax("weights")
STAGES = {
    "soft cap": (n.Chain(CAP, MASK, SOFTMAX), lambda s: softmax(2 * np.tanh(s / 2))),
    "in a group, under a window": (
        n.Chain(n.Named("capped", CAP), n.Mask("masked", 5), SOFTMAX),
        lambda s: softmax(2 * np.tanh(s / 2), 5),
    ),
    "a branch": (
        n.Chain(n.Residual(n.Activation("act", "relu")), MASK, SOFTMAX),
        lambda s: softmax(s + np.maximum(s, 0)),
    ),
    "after the softmax": (
        n.Chain(MASK, SOFTMAX, n.Product(n.Chain(), n.Scale("thrice", 3.0)), n.Dropout("dropout", 0.5)),
        lambda s: 3 * softmax(s) ** 2,
    ),
}


def with_stages(stages):
    """Four query heads share two KV heads."""
    q, k, v = n.SplitHeads("q", 4, 3), n.SplitHeads("k", 2, 3, 12), n.SplitHeads("v", 2, 3, 18)
    attention = n.Chain(
        n.Linear("qkv", 8, 24), n.Attention(q, k, v, 1.7, stages=stages), n.MergeHeads("merge")
    )
    return cutaway.Architecture(
        n.Chain(n.Lookup("tokens", "tokens", 16, 8), n.Named("attn", attention)), 32, "none"
    )


def by_hand(weights, weigh):
    qkv = weights["tokens.weight"][IDS] @ weights["attn.qkv.weight"].T + weights["attn.qkv.bias"]
    heads = qkv.astype(np.float64).reshape(len(IDS), 8, 3).swapaxes(0, 1)
    q, k, v = heads[:4], heads[4:6].repeat(2, 0), heads[6:].repeat(2, 0)
    return (weigh(1.7 * q @ k.swapaxes(1, 2)) @ v).swapaxes(0, 1).reshape(len(IDS), 12)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("name", STAGES)
def test_stages_that_no_backend_fuses_equal_numpy(name, backend, tmp_path):
    stages, weigh = STAGES[name]
    weights = lively_weights(with_stages(stages))
    cutaway.create(with_stages(stages), weights).save(tmp_path)
    model, expected = cutaway.load(tmp_path, backend=backend), by_hand(weights, weigh)
    assert np.abs(expected - by_hand(weights, softmax)).max() > 1e-3  # the stage matters
    np.testing.assert_allclose(model.hidden(IDS), expected, atol=2e-6)
    np.testing.assert_allclose(model.trace(IDS)["attn"], expected, atol=2e-6)
    cache = model._backend.new_cache(4)
    steps = [[Span(IDS[:2]), Span(part, cache=cache)] for part in (IDS[:17], IDS[17:20], IDS[20:])]
    cached = np.concatenate([model._backend.run(spans, ["attn"])[1]["attn"] for spans in steps])
    np.testing.assert_allclose(cached, expected, atol=2e-6)


def test_a_new_stage_is_drawn_and_can_be_edited():
    architecture = with_stages(STAGES["soft cap"][0])
    assert "tanh" in cutaway.draw(architecture, open="attn").text()
    weights = lively_weights(architecture)
    for backend in ("native", "torch"):
        edited = cutaway.create(architecture, weights, backend=backend).trace(IDS, edits={"attn.cap": 0})
        np.testing.assert_allclose(edited["attn"], by_hand(weights, lambda s: softmax(0 * s)), atol=2e-6)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (MASK, "need one Softmax, but have 0"),
        (n.Chain(SOFTMAX, n.Softmax("again")), "need one Softmax, but have 2"),
        (n.Chain(MASK, CAP, SOFTMAX), "attn.masked must come right before the Softmax"),
        (n.Chain(SOFTMAX, MASK), "attn.masked must come right before the Softmax"),
        (n.Chain(MASK, SOFTMAX, n.Alibi("alibi")), "attn.alibi could give weight to hidden keys"),
        (n.Residual(n.Chain(MASK, SOFTMAX)), "attn.add could give weight to hidden keys"),
        (n.Chain(n.MergeHeads("merged"), SOFTMAX), "attn.merged takes heads × tokens × head_size"),
        (n.Chain(n.LayerNorm("norm", 8), SOFTMAX), "attn.norm takes vectors of 8"),
    ],
)
def test_stages_that_would_let_hidden_keys_through_are_refused(stages, message):
    with pytest.raises(CutawayError, match=message):
        with_stages(stages)


def test_stages_stand_only_in_an_attention_and_replace_its_shorthand():
    with pytest.raises(CutawayError, match="weights takes attention scores"):
        cutaway.Architecture(n.Chain(n.Lookup("tokens", "tokens", 16, 8), SOFTMAX), 8, "none")
    with pytest.raises(CutawayError, match="takes no causal, window or dropout"):
        n.Attention(n.Chain(), n.Chain(), n.Chain(), 1.0, window=3, stages=SOFTMAX)


@pytest.mark.parametrize("through", ["the module", "a task"])
def test_a_hook_fires_on_each_submodule_though_it_is_the_only_hook(through):
    model = cutaway.create("tiny-gpt:layers=2,vocab=9,width=16,experts=2,dropout=0.1", backend="torch")
    expected = model.logits([1, 2, 3])
    for path, module in list(model.module.named_modules())[1:]:
        fired = []
        with module.register_forward_hook(lambda *_, fired=fired: fired.append(True)), torch.no_grad():
            logits = (
                model.logits([1, 2, 3]) if through == "a task" else model.module(torch.tensor([[1, 2, 3]]))[0]
            )
        assert fired == [True], path
        np.testing.assert_allclose(logits, expected, atol=1e-6)


def test_every_kind_of_hook_inside_attention_takes_effect():
    module = cutaway.create("tiny-gpt:layers=1,vocab=9", backend="torch").module
    ids, weights = torch.tensor([[1, 2, 3]]), module.get_submodule("blocks.0.attn.weights")
    seen = []
    registrations = (
        weights.register_forward_pre_hook,
        weights.register_full_backward_hook,
        torch.nn.modules.module.register_module_forward_hook,
    )
    for count, register in enumerate(registrations, 1):
        with register(lambda hooked, *_: seen.append(hooked)):
            module(ids).sum().backward()
        assert seen.count(weights) == count
    plain = module(ids)
    with weights.register_forward_hook(lambda module, inputs, output: 0 * output):
        assert not torch.allclose(module(ids), plain)


@pytest.mark.parametrize(
    ("window", "dtype", "kv_heads"),
    [(3, torch.bfloat16, 4), ("none", torch.float32, 4), ("none", torch.bfloat16, 2)],
)
def test_off_the_cpu_kv_heads_are_shared_only_where_the_flash_kernel_can_run(window, dtype, kv_heads):
    """PyTorch's other fast GPU kernel does not share them, so it would fall back on its slow one."""
    with torch.device("meta"):
        network = Network(cutaway.describe(f"tiny-llama:layers=1,attention.window={window}")).to(dtype)
        kernel = torch.nn.functional.scaled_dot_product_attention
        with mock.patch("torch.nn.functional.scaled_dot_product_attention", wraps=kernel) as spy:
            network(torch.zeros(1, 8, dtype=torch.long))
    assert (spy.call_args.args[1].shape[1], spy.call_args.kwargs["enable_gqa"]) == (kv_heads, kv_heads == 2)


@pytest.mark.parametrize(
    "stages", [n.Chain(MASK, SOFTMAX), n.Chain(CAP, MASK, SOFTMAX)], ids=["fused", "not"]
)
def test_one_box_can_be_the_queries_the_keys_and_the_values(stages):
    attention = n.Attention(n.Chain(), n.Chain(), n.Chain(), 3.0, stages=stages)
    root = n.Chain(
        n.Lookup("tokens", "tokens", 16, 8), n.SplitHeads("h", 2, 4), attention, n.MergeHeads("out")
    )
    architecture = cutaway.Architecture(root, 32, "none")
    native, ours = (
        cutaway.create(architecture, lively_weights(architecture), backend=name)
        for name in ("native", "torch")
    )
    cache = ours._backend.new_cache(4)
    parts = [ours._backend.run([Span(ids, cache=cache)], ["out"])[0]["out"] for ids in (IDS[:19], IDS[19:])]
    np.testing.assert_allclose(np.concatenate(parts), native.hidden(IDS), atol=1e-6)
