"""A student's switches: each part of a recent model trains, and packed documents stay apart in it."""

import numpy as np
import pytest
import torch
from corpora import PROSE, SMALL, train
from oracle import some_ids
from recipes import lively_weights

import cutaway
from cutaway.training.model.losses import projected_cross_entropy

LLAMA = f"tiny-llama:{SMALL},ffn_width=24"
SWITCHES = [
    "pattern=local+global,attention.window=5,attention.local_rope_base=100",
    "pattern=local+nope,attention.window=5,attention.chunked=true,attention.position_scale=0.1",
    "pattern=linear+global,attention.gated=true,norms.one_plus=true",
    "parallel=true,norms.shared=true,activation=squared-relu,rope.fraction=0.5,rope.interleaved=true",
    "norm_placement=around,attention.cap=2,logit_cap=5,rope.scaling=yarn,rope.factor=2,rope.original_context=12",
    "norm_placement=after,attention.sinks=true,rope.scaling=longrope,rope.factor=2,rope.original_context=12",
    "latent.rank=8,latent.query_rank=12",
    "experts=6,routing.first=1,routing.shared=1,routing.shared_gate=true,routing.scoring=sigmoid,"
    "routing.groups=3,routing.active_groups=2,routing.selection_bias=true",
]


@pytest.mark.parametrize("switches", SWITCHES)
def test_it_trains_and_the_saved_model_has_the_loss_that_training_reported(tmp_path, switches):
    (tmp_path / "held.txt").write_text(held := "the model is a tree")
    options = {"tokenizer": "char", "steps": 40, "batch_size": 8, "validation": tmp_path / "held.txt"}
    run = train(f"{LLAMA},{switches}", PROSE, tmp_path / "run", **options)
    model = cutaway.load(tmp_path / "run")
    ids = [end := model._runner.tokenizer.special_id("eos_token"), *model.tokenize(held), end]
    log_probs = torch.tensor(model.logits(ids[:-1])).log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    assert run.val_loss == pytest.approx(-log_probs.mean().item(), abs=1e-3)
    assert run.val_loss < 0.8 * np.log(model.architecture.vocab)


@pytest.mark.parametrize("switches", [*SWITCHES, "causal=false,attention.window=3,head=tokens"])
def test_documents_that_share_a_row_do_not_meet(switches):
    architecture = cutaway.describe(f"{LLAMA},{switches}:vocab=67,context=150")
    module = cutaway.create(architecture, lively_weights(architecture), backend="torch").module
    texts = [
        some_ids(length, length) for length in (7, 1, 56, 2, 70, 14)
    ]  # one begins a chunk of the recurrence
    ids, positions, documents = (
        torch.tensor([[item for one in parts for item in one]])
        for parts in (
            texts,
            [range(len(text)) for text in texts],
            [[len(text)] * len(text) for text in texts],
        )
    )
    alone = torch.cat([module(torch.tensor([text])) for text in texts], dim=1)
    torch.testing.assert_close(
        module(ids, positions=positions, documents=documents), alone, atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("switches", [SWITCHES[2], SWITCHES[4], SWITCHES[5], SWITCHES[7]])
def test_bfloat16_follows_float32(tmp_path, switches):
    options = {"tokenizer": "char", "steps": 8, "batch_size": 8}
    wide, narrow = (
        train(f"{LLAMA},{switches}", PROSE, tmp_path / name, precision=name, **options)
        for name in ("exact", "bfloat16")
    )
    assert narrow.val_loss == pytest.approx(wide.val_loss, abs=0.02)


def test_the_fused_loss_has_pytorchs_gradients_through_a_soft_cap():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(9, 5), (13, 5), (13,)]]
    targets, capped = torch.randint(13, (9,)), 2 * (torch.nn.functional.linear(*inputs) / 2).tanh()
    ours = projected_cross_entropy(*inputs, targets, cap=2.0)
    expected = torch.nn.functional.cross_entropy(capped, targets, reduction="sum")
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(expected, inputs))
