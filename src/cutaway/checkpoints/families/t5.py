"""T5, with T5 v1.1 and FLAN-T5."""

from dataclasses import replace
from typing import Any

from cutaway.architecture.recipe import Recipe
from cutaway.checkpoints.families.activations import read_activation, write_activation
from cutaway.checkpoints.families.family import Config, Family, HeadLayout, Settings, Stored
from cutaway.errors import CutawayError, check_count, quoted
from cutaway.io.limits import MAX_SIZE


def _read(config: Config) -> Settings:
    width: Any = config.get("hidden_size", config.get("d_model", 512))
    check_count("d_model", width, 1, MAX_SIZE)
    layers = config.get("num_decoder_layers")
    # transformers 4 scales the output if the head is tied. Version 5 has a key of its own for that.
    scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
    return _feed_forward(config) | {
        "layers": config.get("num_layers", 6) if layers is None else layers,
        "multipliers.logits": width**-0.5 if scaled else 1.0,
    }


def _feed_forward(config: Config) -> Settings:
    """transformers derives two keys from feed_forward_proj, and follows them instead once they are stored."""
    kind = config.get("feed_forward_proj", "relu")
    if not isinstance(kind, str):
        raise CutawayError(f"feed_forward_proj must be like relu or gated-gelu, not {quoted(kind)}.")
    name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    key = "dense_act_fn" if "dense_act_fn" in config else "feed_forward_proj"
    return {
        "activation": read_activation(key, config.get("dense_act_fn", name)),
        "gated": config.get("is_gated_act", kind.startswith("gated-")),
    }


def _write(recipe: Recipe) -> Config:
    name = write_activation(recipe.activation)
    gated = {"gelu_new": "gelu", "gelu": "gelu_python"}.get(name, name)  # gated-gelu means gelu_new
    return {
        "feed_forward_proj": f"gated-{gated}" if recipe.gated else name,
        "num_decoder_layers": recipe.layers,
        "scale_decoder_outputs": recipe.multipliers.logits != 1,
    }


def _stack(ours: str, theirs: str, last: int) -> dict[str, Stored]:
    """A block numbers its sublayers, and the feed-forward network is the `last`."""
    block, layer = f"{ours}blocks.{{n}}", f"{theirs}.block.{{n}}.layer"
    attention, network = f"{layer}.0.SelfAttention", f"{layer}.{last}.DenseReluDense"
    return {
        f"{ours}embed.tokens": Stored(f"{theirs}.embed_tokens"),
        f"{block}.attn_norm": Stored(f"{layer}.0.layer_norm"),
        f"{block}.attn.qkv": Stored(*(f"{attention}.{part}" for part in "qkv")),
        f"{block}.attn.relative": Stored(f"{attention}.relative_attention_bias"),
        f"{block}.attn.out": Stored(f"{attention}.o"),
        f"{block}.ffn_norm": Stored(f"{layer}.{last}.layer_norm"),
        f"{block}.ffn.gate": Stored(f"{network}.wi_0"),
        f"{block}.ffn.up": Stored(f"{network}.wi", beside=("gate", Stored(f"{network}.wi_1"))),
        f"{block}.ffn.down": Stored(f"{network}.wo"),
        f"{ours}final_norm": Stored(f"{theirs}.final_layer_norm"),
    }


_CROSS = "decoder.block.{n}.layer.1"

_BOTH_STACKS = Family(
    model_type="t5",
    prefix="",
    base={
        "encoder.layers": 6,
        "width": 512,
        "heads": 8,
        "head_size": 64,
        "ffn_width": 2048,
        "vocab": 32128,
        "context": 512,
        "bias": False,
        "norm": "rms",
        "epsilon": 1e-6,
        "positions": "relative",
        "dropout": 0.1,
        "multipliers.attention": 1.0,
    },
    keys={
        "num_layers": "encoder.layers",
        "d_model": "width",
        "num_heads": "heads",
        "d_kv": "head_size",
        "d_ff": "ffn_width",
        "vocab_size": "vocab",
        "n_positions": "context",
        "relative_attention_num_buckets": "relative.buckets",
        "relative_attention_max_distance": "relative.max_distance",
        "layer_norm_epsilon": "epsilon",
        "dropout_rate": "dropout",
        "tie_word_embeddings": "tied",
    },
    synonyms={"num_hidden_layers": "encoder.layers", "head_dim": "head_size"},
    fixed={"is_encoder_decoder": True, "is_decoder": False, "is_causal": None},
    read=_read,
    write=_write,
    also_reads=("dense_act_fn", "is_gated_act"),
    generation={"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0},
    tensors=_stack("encoder.", "encoder", 1)
    | _stack("", "decoder", 2)
    | {"blocks.{n}.cross_norm": Stored(f"{_CROSS}.layer_norm")}
    | {
        f"blocks.{{n}}.cross.{part}": Stored(f"{_CROSS}.EncDecAttention.{part[0]}")
        for part in ("query", "key", "value", "out")
    },
    shared="shared",
    always_says_tied=True,
    heads={
        "next-token": HeadLayout("T5ForConditionalGeneration", {"head.unembed": Stored("lm_head")}),
        "none": HeadLayout("T5Model"),
    },
    old_classes={"T5WithLMHeadModel": "next-token"},
    unused=("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",),
)

# An encoder alone is a model like BERT, whose one stack has the usual paths.
_ENCODER_ONLY = Family(
    model_type="t5",
    prefix="",
    base={key: value for key, value in _BOTH_STACKS.base.items() if key != "encoder.layers"}
    | {"layers": 6, "causal": False},
    keys={**_BOTH_STACKS.keys, "num_layers": "layers"},
    synonyms={"head_dim": "head_size"},
    fixed={"is_decoder": False},
    read=_feed_forward,
    write=_write,
    also_reads=(*_BOTH_STACKS.also_reads, "is_encoder_decoder"),
    tensors=_stack("", "encoder", 1),
    shared="shared",
    heads={"none": HeadLayout("T5EncoderModel")},
    unused=("decoder.*", "lm_head.weight"),
)

T5 = replace(_BOTH_STACKS, variants=(_ENCODER_ONLY,))
