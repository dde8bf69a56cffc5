"""The norm placements against NumPy, since transformers cannot express them all."""

import numpy as np
import pytest
import torch
from recipes import PLACEMENTS, lively_weights

import cutaway
from cutaway.backends.protocol import Span
from cutaway.backends.torch.context import Context

IDS = [3, 14, 15, 9, 2, 6, 5]


def by_hand(w, placement, causal, positions="learned"):
    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w[
            f"{name}.weight"
        ] + w[f"{name}.bias"]

    def attn(x, name):
        q, k, v = linear(x, f"{name}.qkv").reshape(7, 3, 2, 4).transpose(1, 2, 0, 3)
        weights = np.exp(q @ k.transpose(0, 2, 1) / 2) * (np.tri(7) if causal else 1)
        return linear(
            (weights / weights.sum(2, keepdims=True) @ v).transpose(1, 0, 2).reshape(7, 8), f"{name}.out"
        )

    def ffn(x, name):
        return linear(np.maximum(linear(x, f"{name}.up"), 0), f"{name}.down")

    angles = np.arange(7)[:, None] / 10000 ** (np.arange(8) // 2 * 2 / 8)
    waves = np.where(np.arange(8) % 2, np.cos(angles), np.sin(angles))
    x = w["embed.tokens.weight"][IDS] + (w["embed.positions.weight"][:7] if positions == "learned" else waves)
    for name, f in [(f"blocks.{index}.{f.__name__}", f) for index in range(2) for f in (attn, ffn)]:
        if placement == "pre":
            x = x + f(norm(x, f"{name}_norm"), name)
        elif placement == "post":
            x = norm(x + f(x, name), f"{name}_norm")
        elif placement in ("after", "around"):
            x = x + norm(f(x if placement == "after" else norm(x, f"{name}_norm"), name), f"{name}_post_norm")
        else:
            x = norm(x, f"{name}_norm")
            x = x + f(x, name)
    return (x if placement == "post" else norm(x, "final_norm")) @ w["embed.tokens.weight"].T


def described(placement, causal=True, positions="learned"):
    size = "layers=2,width=8,heads=2,vocab=20,context=7,activation=relu"
    architecture = cutaway.describe(
        f"tiny-gpt:{size},norm_placement={placement},causal={causal},positions={positions}"
    )
    return architecture, {
        name: array.astype(np.float64) for name, array in lively_weights(architecture).items()
    }


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(("causal", "positions"), [(True, "learned"), (False, "sinusoidal")])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_logits_equal_numpy(placement, causal, positions, backend):
    architecture, weights = described(placement, causal, positions)
    ours = cutaway.create(architecture, weights, backend=backend).logits(IDS)
    np.testing.assert_allclose(ours, by_hand(weights, placement, causal, positions), atol=2e-5)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_gradients_equal_numpys_slopes_and_counts_equal_the_formula(placement):
    architecture, weights = described(placement)
    module = cutaway.create(architecture, weights, backend="torch").module
    module(torch.tensor([IDS])).square().sum().backward()
    for name, parameter in module.named_parameters():
        nudge = np.random.default_rng(0).normal(0, 1e-7, parameter.shape)
        up, down = (
            np.square(by_hand(weights | {name: weights[name] + sign * nudge}, placement, True)).sum()
            for sign in (1, -1)
        )
        assert (parameter.grad.numpy() * nudge).sum() == pytest.approx((up - down) / 2, rel=1e-3), name
    further_norms = {"post": 0, "around": 5}.get(placement, 1)
    assert architecture.parameter_count == 27 * 8 + 2 * (12 * 8 * 8 + 13 * 8) + 16 * further_norms


def test_packed_documents_and_padding_do_not_reach_each_other():
    architecture, weights = described("pre", causal=False)
    module = cutaway.create(architecture, weights, backend="torch").module
    documents, positions = torch.tensor([[0, 0, 0, 1, 1, 1, 1]]), torch.tensor([[0, 1, 2, 0, 1, 2, 3]])
    together = module(torch.tensor([IDS]), positions=positions, documents=documents)
    torch.testing.assert_close(
        together, torch.cat([module(torch.tensor([ids])) for ids in (IDS[:3], IDS[3:])], dim=1)
    )


@pytest.mark.parametrize("watched", [False, True], ids=["fused", "unfused"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_left_padding_under_a_causal_mask_stays_finite_and_changes_nothing(dtype, watched):
    architecture, weights = described("pre", causal=True)
    module = cutaway.create(architecture, weights, backend="torch").module.to(dtype)
    ids, positions, real = (
        torch.tensor([[0, 0, *IDS[:3]]]),
        torch.tensor([[0, 0, 0, 1, 2]]),
        [[0, 0, 1, 1, 1]],
    )
    context = Context(ids, positions, 0 * ids, torch.tensor(real), watched=set(architecture.paths * watched))
    padded = module.flow(context)
    assert padded.isfinite().all()
    torch.testing.assert_close(padded[:, 2:], module(ids[:, 2:]), rtol=0, atol=32 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_cache_holds_each_kv_head_once(backend):
    model = cutaway.create("tiny-gpt:layers=3,vocab=9,heads=4,kv_heads=2,head_size=16", backend=backend)
    cache = model._backend.new_cache(64)
    model._backend.run([Span([1] * 64, cache=cache)], ["head"])
    assert cache.nbytes == 3 * 2 * 2 * 64 * 16 * 4  # layers, keys and values, heads, tokens, size, bytes


def test_casting_the_module_does_not_coarsen_ropes_angles():
    """In bfloat16, 256 and 257 are one number."""
    module = cutaway.create(
        "tiny-gpt:layers=1,vocab=9,positions=rope,context=300", backend="torch"
    ).module.bfloat16()
    turned = []
    module.get_submodule("blocks.0.attn.k_rope").register_forward_hook(
        lambda module, inputs, output: turned.append(output)
    )
    module(torch.tensor([[5, 5]]), positions=torch.tensor([[256, 257]]))
    assert (turned[0][0, :, 0] - turned[0][0, :, 1]).abs().max() > 0.05


def test_tasks_use_no_dropout_while_the_module_is_training():
    model = cutaway.create("tiny-gpt:vocab=20,dropout=0.5", backend="torch")
    expected = model.logits(IDS)
    model.module.train()
    assert np.array_equal(model.logits(IDS), expected)
    assert not torch.equal(model.module(torch.tensor([IDS])), model.module(torch.tensor([IDS])))
