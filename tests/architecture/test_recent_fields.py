"""Each Recipe field of the recent models changes the model, is saved, and says when it cannot apply."""

import json

import numpy as np
import pytest
from recipes import lively_weights

import cutaway
from cutaway import CutawayError, CutawayWarning, describe
from cutaway.architecture import serialization

SMALL = "tiny-llama:layers=2,width=16,heads=2,kv_heads=2,ffn_width=12,vocab=19,context=24"
LOCAL, LINEAR, LATENT = "pattern=local+global,attention.window=3", "pattern=linear+global", "latent.rank=6"
EXPERTS, SHARED, YARN = "experts=4", "experts=4,routing.shared=1", "rope.scaling=yarn,rope.factor=4"
LONG = "rope.scaling=longrope,rope.original_context=8"
# For each change: what it needs in order to have an effect, and a model in which it has none.
CHANGES = {
    "pattern=nope+global": ("", None),
    "pattern=global+local-nope": ("attention.window=3", None),
    "pattern=linear": ("", None),
    "parallel=true": ("", None),
    "norm_placement=after": ("", None),
    "norm_placement=around": ("", None),
    "activation=squared-relu": ("", None),
    "activation=quick-gelu": ("", None),
    "logit_cap=0.5": ("", "head=masked"),
    "head_bias=true": ("", "head=tokens"),
    "norms.shared=true": ("parallel=true", ""),
    "norms.skip_first=true": ("", "norm_placement=after"),
    "gate.limit=0.1": ("", "gated=false"),
    "gate.shift=1": ("", "gated=false"),
    "attention.chunked=true": (LOCAL, ""),
    "attention.local_rope_base=3": (LOCAL, ""),
    "attention.qk_norm_kind=whole": ("attention.qk_norm=true", ""),
    "attention.qk_norm_kind=after-rope": ("attention.qk_norm=true", ""),
    "attention.cap=0.5": ("", "pattern=linear"),
    "attention.sinks=true": ("", "pattern=linear"),
    "attention.gated=true": ("", "pattern=linear"),
    "attention.position_scale=1": ("pattern=nope,attention.position_period=2,attention.position_scale=2", ""),
    "attention.position_period=2": ("pattern=nope,attention.position_scale=1", "pattern=nope"),
    "rope.fraction=0.5": ("", "positions=none"),
    "rope.interleaved=true": ("", "positions=none"),
    "rope.scaling=yarn": ("rope.scaling=linear,rope.factor=4", "positions=none"),
    "rope.beta_fast=1000": (YARN, ""),
    "rope.beta_slow=20": (YARN, "rope.scaling=llama3"),
    "rope.truncate=false": (f"{YARN},rope.original_context=400", ""),
    "rope.magnitude=2": (YARN, "rope.scaling=linear"),
    "rope.short_factors=2|2|2|2": ("rope.scaling=longrope", YARN),
    "rope.long_factors=2|2|2|2": (LONG, YARN),
    "latent.rank=6": ("", "pattern=linear"),
    "latent.query_rank=5": (LATENT, ""),
    "latent.rope_size=2": (LATENT, ""),
    "latent.value_size=3": (LATENT, ""),
    "latent.epsilon=1": (LATENT, ""),
    "linear.heads=4": (LINEAR, ""),
    "linear.key_heads=1": (LINEAR, ""),
    "linear.key_size=3": (LINEAR, ""),
    "linear.value_size=3": (LINEAR, ""),
    "linear.convolution=2": (LINEAR, ""),
    "routing.scoring=sigmoid": (EXPERTS, ""),
    "routing.scale=2": (EXPERTS, ""),
    "routing.groups=2": (EXPERTS, ""),
    "routing.active_groups=2": (f"{EXPERTS},routing.groups=2", ""),
    "routing.selection_bias=true": (EXPERTS, ""),
    "routing.router_bias=true": (EXPERTS, ""),
    "routing.weigh_inputs=true": (EXPERTS, ""),
    "routing.shared=1": (EXPERTS, ""),
    "routing.shared_width=5": (SHARED, EXPERTS),
    "routing.shared_gate=true": (SHARED, EXPERTS),
    "routing.first=1": (EXPERTS, ""),
    "routing.every=2": (EXPERTS, ""),
    "routing.dense_width=5": (f"{EXPERTS},routing.first=1", EXPERTS),
    "classifier.mean=true": ("head=classify", "head=tokens"),
    "classifier.transform=true": ("head=tokens", ""),
    "classifier.activation=relu": ("head=masked", "head=classify"),
}
IDS = list(range(1, 19))


def lively(name):
    architecture = describe(name)
    return cutaway.create(architecture, lively_weights(architecture))


@pytest.mark.parametrize("change", CHANGES)
def test_it_changes_the_logits_and_survives_saving(tmp_path, change):
    base = f"{SMALL}:{CHANGES[change][0]}".rstrip(":")
    model = lively(f"{base}:{change}")
    logits = model.logits(IDS)
    assert np.abs(logits - lively(base).logits(IDS)).max() > 1e-3
    model.save(tmp_path / "whole")
    assert np.array_equal(cutaway.load(tmp_path / "whole").logits(IDS), logits)
    model.architecture.save(tmp_path / "recipe.json")
    assert describe(tmp_path / "recipe.json").recipe == model.architecture.recipe
    by_hand = cutaway.Architecture(model.architecture.root, 24, model.architecture.head)
    assert serialization.from_json(json.loads(json.dumps(serialization.to_json(by_hand))), "") == by_hand


@pytest.mark.parametrize("change", [change for change, (_, idle) in CHANGES.items() if idle is not None])
def test_where_it_changes_nothing_it_is_pointed_out(change):
    base = f"{SMALL}:{CHANGES[change][1]}".rstrip(":")
    with pytest.warns(CutawayWarning, match=f"{change.partition('=')[0]} does nothing"):
        changed = lively(f"{base}:{change}")
    assert np.array_equal(changed.logits(IDS), lively(base).logits(IDS))


def test_one_plus_adds_1_to_each_norms_weight():
    weights = lively_weights(describe(SMALL))
    less = {name: one - name.endswith("norm.weight") for name, one in weights.items()}
    logits = cutaway.create(f"{SMALL},norms.one_plus=true", less).logits(IDS)
    np.testing.assert_allclose(logits, cutaway.create(SMALL, weights).logits(IDS), atol=1e-5)
    with pytest.warns(CutawayWarning, match="one_plus does nothing"):
        describe("tiny-gpt:norms.one_plus=true")


def test_a_tree_with_a_cycle_of_linear_and_latent_blocks_is_saved_and_runs_again(tmp_path):
    root = describe(f"{SMALL}:layers=4,{LINEAR},{LATENT},{SHARED}").root
    assert {"Cycle", "DeltaNet", "Attention"} <= {type(node).__name__ for node in root.walk()}
    model = lively(cutaway.Architecture(root, 24))
    model.save(tmp_path)
    assert "tree" in json.loads((tmp_path / "config.json").read_text())
    assert np.array_equal(cutaway.load(tmp_path).logits(IDS), model.logits(IDS))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("pattern=5lokal+global", "'5lokal', which is no kind of block"),
        ("pattern=0local", "no kind of block"),
        ("pattern=local+global", "needs attention.window"),
        ("pattern=linear,causal=false", "need causal=true"),
        ("pattern=linear,linear.key_heads=3", "2 linear.heads cannot share 3"),
        ("parallel=true,norm_placement=post", "parallel=true needs"),
        ("latent.rank=4,attention.qk_norm=true", "norms of its own"),
        ("latent.rank=4,latent.rope_size=3", "even number"),
        ("rope.fraction=0.1", "even number"),
        ("rope.fraction=2", "from 0 to 1"),
        ("rope.scaling=longrope,rope.long_factors=1|2", "each of 4 pairs, not 2"),
        ("rope.scaling=llama3,rope.high=0.5", "at least rope.low"),
        ("attention.cap=0", "above 0"),
        ("experts=4,routing.groups=3", "4 experts do not divide into 3 routing.groups"),
        ("experts=4,routing.groups=2,routing.active_groups=3", "only 2 routing.groups"),
        ("experts=4,routing.groups=4", "1 routing.active_groups hold only 1"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(CutawayError, match=message):
        describe(f"{SMALL}:{changes}")
