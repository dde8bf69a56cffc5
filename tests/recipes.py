"""Small random Recipes, and weights for them in which every parameter matters."""

import re

import numpy as np
from hypothesis import strategies as st

from cutaway.architecture.recipe import Recipe

PLACEMENTS = ["pre", "post", "residual-after-norm", "after", "around"]


@st.composite
def recipes(draw, **fixed):
    """Sizes are mostly not multiples of a vector's width, so that ragged ends get exercised."""

    def one_of(*values):
        return draw(st.sampled_from(values))

    causal = fixed.get("causal", one_of(True, False))
    kv_heads, experts = one_of(1, 2, 3), one_of(0, 0, 3, 5)
    settings = {
        "layers": one_of(1, 2, 3),
        "width": one_of(10, 24, 37, 64, 80),
        "heads": kv_heads * one_of(1, 2, 3),
        "kv_heads": kv_heads,
        "head_size": one_of(2, 6, 16, 20),
        "ffn_width": one_of(7, 48, 70, 131),
        "vocab": one_of(19, 64, 83),
        "context": 70,
        "segments": one_of(0, 2),
        "causal": causal,
        "norm_placement": one_of(*PLACEMENTS),
        "norm": one_of("layer", "rms", "layer", "rms", "none"),
        "epsilon": one_of(1e-5, 1e-2),
        "positions": one_of("learned", "sinusoidal", "rope", "rope", "relative", "alibi", "none"),
        "activation": one_of("gelu", "gelu-tanh", "relu", "silu"),
        "experts": experts,
        "active_experts": one_of(1, 2, 3),
        "lora_rank": one_of(0, 0, 0, 3),
        "dropout": one_of(0.0, 0.1),
        "head": one_of("next-token", "masked", "classify", "tokens", "answer", "none"),
        "embedding.position_offset": one_of(0, 2),
        "attention.window": one_of(None, 3, 21) if causal else None,
        "attention.window_from": one_of(0, 1),
        "rope.scaling": one_of("none", "linear", "llama3"),
        "rope.factor": 4.0,
        "rope.original_context": 32,
        "relative.buckets": one_of(6, 32),
        "relative.max_distance": one_of(20, 128),
        "classifier.pooler": one_of("none", "tanh", "relu"),
    }
    for switch in (
        "gated",
        "bias",
        "tied",
        "final_norm",
        "logit_bias",
        "embedding.norm",
        "embedding.interleaved",
        "attention.qk_norm",
        "routing.normalize",
    ):
        settings[switch] = draw(st.booleans())
    if draw(st.booleans()):
        settings |= {f"multipliers.{name}": 0.6 for name in ("embedding", "attention", "residual", "logits")}
    if draw(st.booleans()):
        settings |= draw(recent_settings(settings | fixed))
    return Recipe().changed(settings | fixed)


@st.composite
def recent_settings(draw, given):
    """Changes that bring in the parts of recent models, and fit the `given` settings."""

    def one_of(*values):
        return draw(st.sampled_from(values))

    causal, groups = given["causal"], one_of(1, 1, 2, 3)
    patterns = [None, "local+global", "2local+nope", "local-nope+local", *["linear+local", "linear"] * causal]
    settings = {
        "layers": one_of(1, 2, 4),
        "pattern": one_of(*patterns),
        "attention.window": one_of(3, 16, 21),
        "attention.chunked": causal and one_of(True, False),
        "attention.local_rope_base": one_of(None, 50.0),
        "attention.qk_norm_kind": one_of("head", "whole", "after-rope"),
        "attention.cap": one_of(None, 1.5),
        "attention.position_scale": one_of(0.0, 0.5),
        "attention.position_period": 7,
        "activation": one_of("quick-gelu", "squared-relu", "silu"),
        "logit_cap": one_of(None, 2.0),
        "classifier.activation": one_of(None, "relu"),
        "head_bias": one_of(None, True, False),
        "rope.scaling": one_of("none", "yarn", "longrope"),
        "gate.limit": one_of(None, 0.5),
        "gate.shift": one_of(0.0, 1.0),
        "linear.heads": 4,
        "linear.key_heads": one_of(1, 2, 4),
        "linear.key_size": one_of(5, 16),
        "linear.value_size": one_of(3, 16, 20),
        "linear.convolution": one_of(1, 2, 4),
        "routing.scoring": one_of("softmax", "sigmoid"),
        "routing.scale": one_of(1.0, 1.7),
        "routing.shared": one_of(0, 2),
        "routing.first": one_of(0, 0, 1) if given["layers"] > 1 else 0,
        "routing.every": one_of(1, 2),
        "routing.dense_width": 33,
    }
    for switch in (
        *("attention.sinks", "attention.gated", "rope.interleaved"),
        *("norms.one_plus", "norms.shared", "norms.skip_first", "classifier.mean", "classifier.transform"),
        *("routing.selection_bias", "routing.router_bias", "routing.weigh_inputs", "routing.shared_gate"),
    ):
        settings[switch] = draw(st.booleans())
    if "linear" in (settings["pattern"] or ""):
        # The delta rule's output may be near zero, and its norm then enlarges rounding errors by 1 / √ε.
        settings["epsilon"] = 1e-2
    if given["experts"] and groups > 1 and given["experts"] != 5:
        settings |= {"experts": 3 * groups, "routing.groups": groups, "routing.active_groups": groups - 1}
    if given["norm_placement"] in ("pre", "after", "around") and not given.get("encoder.layers"):
        settings["parallel"] = draw(st.booleans())
    if one_of(True, False, False):
        settings |= {
            "latent.rank": one_of(5, 16),
            "latent.query_rank": one_of(0, 9),
            "attention.qk_norm": False,
        }
        settings |= {"latent.rope_size": one_of(2, 8), "latent.value_size": one_of(None, 7)}
    elif given["head_size"] in (16, 20):
        settings["rope.fraction"] = one_of(1.0, 0.5)
    return settings


@st.composite
def encoder_decoders(draw, **fixed):
    """Recipes with an encoder, which may differ from the decoder."""

    def one_of(*values):
        return draw(st.sampled_from(values))

    settings = {
        "causal": True,
        "segments": 0,
        "head": one_of("next-token", "next-token", "classify", "none"),
        "encoder.layers": one_of(1, 2),
        "encoder.ffn_width": one_of(None, 22),
        "encoder.positions": one_of(None, None, "relative", "learned"),
        "encoder.norm_placement": one_of(None, None, "post"),
        "encoder.tied": one_of(True, False),
    }
    return draw(recipes(**settings | fixed))


def lively_weights(architecture, seed=0):
    """Norms and biases are random too, and matrices are large enough to keep activations near 1."""
    random = np.random.default_rng(seed)
    # With no norms, nothing holds the activations back, and gates would square them in every block.
    gain = 0.4 if architecture.recipe and architecture.recipe.norm == "none" else 1
    weights = {}
    for name, parameter in architecture.parameters.items():
        is_matrix = (
            len(parameter.shape) > 1
            and name.endswith(".weight")
            and not re.search(r"^(encoder\.)?embed\.", name)
        )
        spread = gain * parameter.shape[-1] ** -0.5 if is_matrix else 0.3
        weights[name] = random.normal(parameter.mean, spread, parameter.shape).astype(np.float32)
    return weights
