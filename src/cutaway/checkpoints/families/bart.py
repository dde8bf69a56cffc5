"""BART, and Marian, which differs in its embeddings."""

from dataclasses import replace
from typing import Any

from cutaway.architecture.recipe import Recipe
from cutaway.checkpoints.families.family import Config, Family, HeadLayout, Settings, Stored
from cutaway.errors import CutawayError, check_count, quoted
from cutaway.io.limits import MAX_SIZE

# Early configs have these keys, which transformers no longer reads.
_LEGACY_KEYS = (
    "add_bias_logits",
    "add_final_layer_norm",
    "do_blenderbot_90_layernorm",
    "extra_pos_embeddings",
    "normalize_before",
    "normalize_embedding",
    "static_position_embeddings",
)


def _read_bart(config: Config) -> Settings:
    width: Any = config.get("hidden_size", config.get("d_model", 1024))
    check_count("d_model", width, 1, MAX_SIZE)
    return {
        "multipliers.embedding": width**0.5 if config.get("scale_embedding") else 1.0,
        "encoder.tied": config.get("tie_word_embeddings") is not False,  # it unties all three tables
    }


def _write_bart(recipe: Recipe) -> Config:
    return {"scale_embedding": recipe.multipliers.embedding != 1, "attention_dropout": recipe.dropout}


def _stack(ours: str, theirs: str) -> dict[str, Stored]:
    block, layer = f"{ours}blocks.{{n}}", f"{theirs}.layers.{{n}}"
    return {
        f"{ours}embed.tokens": Stored(f"{theirs}.embed_tokens"),
        f"{ours}embed.positions": Stored(f"{theirs}.embed_positions"),
        f"{ours}embed.norm": Stored(f"{theirs}.layernorm_embedding"),
        f"{block}.attn.qkv": Stored(*(f"{layer}.self_attn.{part}_proj" for part in "qkv")),
        f"{block}.attn.out": Stored(f"{layer}.self_attn.out_proj"),
        f"{block}.attn_norm": Stored(f"{layer}.self_attn_layer_norm"),
        f"{block}.ffn.up": Stored(f"{layer}.fc1"),
        f"{block}.ffn.down": Stored(f"{layer}.fc2"),
        f"{block}.ffn_norm": Stored(f"{layer}.final_layer_norm"),
    }


_CROSS = "decoder.layers.{n}.encoder_attn"
_BASE: Settings = {
    "width": 1024,
    "heads": 16,
    "ffn_width": 4096,
    "encoder.layers": 12,
    "encoder.heads": 16,
    "encoder.ffn_width": 4096,
    "norm_placement": "post",
    "activation": "gelu",
    "dropout": 0.1,
    "logit_bias": True,
}
_GENERATOR = {"head.unembed": Stored("lm_head", fixed_bias="final_logits_bias")}
_CLASSIFIER = {
    "head.dense": Stored("classification_head.dense"),
    "head.out": Stored("classification_head.out_proj"),
}

BART = Family(
    model_type="bart",
    prefix="model.",
    base=_BASE | {"vocab": 50265, "embedding.norm": True, "embedding.position_offset": 2},
    keys={
        "d_model": "width",
        "encoder_layers": "encoder.layers",
        "encoder_attention_heads": "encoder.heads",
        "encoder_ffn_dim": "encoder.ffn_width",
        "decoder_layers": "layers",
        "decoder_attention_heads": "heads",
        "decoder_ffn_dim": "ffn_width",
        "max_position_embeddings": "context",
        "vocab_size": "vocab",
        "activation_function": "activation",
        "dropout": "dropout",
        "tie_word_embeddings": "tied",
    },
    synonyms={"num_hidden_layers": "encoder.layers", "num_attention_heads": "encoder.heads"},
    fixed={"is_encoder_decoder": True, "is_decoder": False, "is_causal": None},
    read=_read_bart,
    write=_write_bart,
    also_reads=_LEGACY_KEYS,
    generation={"bos_token_id": 0, "pad_token_id": 1}
    | dict.fromkeys(("eos_token_id", "decoder_start_token_id", "forced_eos_token_id"), 2),
    default_labels=3,
    tensors=_stack("encoder.", "encoder")
    | _stack("", "decoder")
    | {f"blocks.{{n}}.cross.{part}": Stored(f"{_CROSS}.{part[0]}_proj") for part in ("query", "key", "value")}
    | {
        "blocks.{n}.cross.out": Stored(f"{_CROSS}.out_proj"),
        "blocks.{n}.cross_norm": Stored(f"{_CROSS}_layer_norm"),
    },
    shared="shared",
    always_stores_shared=True,
    heads={
        "next-token": HeadLayout("BartForConditionalGeneration", _GENERATOR),
        "classify": HeadLayout("BartForSequenceClassification", _CLASSIFIER, {"classifier.pooler": "tanh"}),
        "none": HeadLayout("BartModel"),
    },
    unused=("encoder.version", "decoder.version"),
)


def _read_marian(config: Config) -> Settings:
    if config.get("share_encoder_decoder_embeddings", True):
        return _read_bart(config)
    source, target = config.get("vocab_size", 58101), config.get("decoder_vocab_size")
    if target and target != source:
        raise CutawayError(
            f"Separate vocabularies are not supported: vocab_size is {quoted(source)}, and "
            f"decoder_vocab_size is {quoted(target)}. Use a model that has one for both languages."
        )
    return _read_bart(config) | {"encoder.tied": False}


MARIAN = replace(
    BART,
    model_type="marian",
    base=_BASE | {"vocab": 58101, "positions": "sinusoidal", "embedding.interleaved": False},
    read=_read_marian,
    write=lambda recipe: (
        _write_bart(recipe)
        | {"share_encoder_decoder_embeddings": recipe.encoder.tied, "decoder_vocab_size": recipe.vocab}
    ),
    generation=dict.fromkeys(("pad_token_id", "decoder_start_token_id"), 58100)
    | dict.fromkeys(("eos_token_id", "forced_eos_token_id"), 0),
    always_stores_shared=False,
    heads={"next-token": HeadLayout("MarianMTModel", _GENERATOR), "none": HeadLayout("MarianModel")},
    unused=(),
)
