"""Llama and the families built like it: Mistral, Qwen, and the mixtures of experts."""

from dataclasses import replace

from cutaway.architecture.fields import check_field
from cutaway.architecture.recipe import Head, Recipe
from cutaway.checkpoints.families.family import Config, Family, HeadLayout, Settings, Stored
from cutaway.checkpoints.families.rope import ROPE_KEYS, read_rope, write_rope
from cutaway.errors import CutawayError, check_count

_BASE: Settings = {
    "layers": 32,
    "width": 4096,
    "heads": 32,
    "ffn_width": 11008,
    "vocab": 32000,
    "context": 2048,
    "gated": True,
    "bias": False,
    "tied": False,
    "norm": "rms",
    "epsilon": 1e-6,
    "positions": "rope",
    "activation": "silu",
}
_KEYS = {
    "num_hidden_layers": "layers",
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "num_key_value_heads": "kv_heads",
    "head_dim": "head_size",
    "intermediate_size": "ffn_width",
    "max_position_embeddings": "context",
    "vocab_size": "vocab",
    "hidden_act": "activation",
    "rms_norm_eps": "epsilon",
    "tie_word_embeddings": "tied",
    "attention_dropout": "dropout",  # the only dropout that these families have in transformers
}
_EXPERT_KEYS = {"num_local_experts": "experts", "num_experts_per_tok": "active_experts"}
_TENSORS = {
    "embed.tokens": Stored("embed_tokens"),
    "blocks.{n}.attn_norm": Stored("layers.{n}.input_layernorm"),
    "blocks.{n}.attn.qkv": Stored(*(f"layers.{{n}}.self_attn.{part}_proj" for part in "qkv")),
    "blocks.{n}.attn.q_norm": Stored("layers.{n}.self_attn.q_norm"),
    "blocks.{n}.attn.k_norm": Stored("layers.{n}.self_attn.k_norm"),
    "blocks.{n}.attn.out": Stored("layers.{n}.self_attn.o_proj"),
    "blocks.{n}.ffn_norm": Stored("layers.{n}.post_attention_layernorm"),
    "blocks.{n}.ffn.gate": Stored("layers.{n}.mlp.gate_proj"),
    "blocks.{n}.ffn.up": Stored("layers.{n}.mlp.up_proj"),
    "blocks.{n}.ffn.down": Stored("layers.{n}.mlp.down_proj"),
    "final_norm": Stored("norm"),
}


def decoder_heads(stem: str) -> dict[Head, HeadLayout]:
    return {
        "next-token": HeadLayout(f"{stem}ForCausalLM", {"head.unembed": Stored("lm_head")}),
        "classify": HeadLayout(f"{stem}ForSequenceClassification", {"head.out": Stored("score")}),
        "tokens": HeadLayout(f"{stem}ForTokenClassification", {"head.out": Stored("score")}),
        "none": HeadLayout(f"{stem}Model"),
    }


def _experts(module: str, router: str, gate: Stored, up: Stored, down: Stored) -> dict[str, Stored]:
    parts = {"router": Stored(router), "experts.gate": gate, "experts.up": up, "experts.down": down}
    return _TENSORS | {
        f"blocks.{{n}}.ffn.{path}": Stored(f"layers.{{n}}.{module}.{stored.names[0]}", half=stored.half)
        for path, stored in parts.items()
    }


def _read_biased(config: Config) -> Settings:
    """RoPE, and one switch for the biases of all of attention's projections."""
    biased = config.get("attention_bias", False)
    return read_rope(config) | {"attention.qkv_bias": biased, "attention.out_bias": biased}


def _write_biased(recipe: Recipe) -> Config:
    own = recipe.attention.qkv_bias
    return write_rope(recipe.rope) | {"attention_bias": recipe.bias if own is None else own}


LLAMA = Family(
    model_type="llama",
    prefix="model.",
    base=_BASE,
    keys=_KEYS | {"mlp_bias": "bias"},
    fixed={"rope_interleaved": False, "partial_rotary_factor": 1},
    read=_read_biased,
    write=_write_biased,
    also_reads=ROPE_KEYS,
    tensors=_TENSORS,
    heads=decoder_heads("Llama"),
    unused=("*rotary_emb.inv_freq",),
)

_MISTRAL = _BASE | {"kv_heads": 8, "ffn_width": 14336, "context": 131072}

MISTRAL = replace(
    LLAMA,
    model_type="mistral",
    base=_MISTRAL | {"attention.window": 4096},
    keys=_KEYS | {"sliding_window": "attention.window"},
    fixed=LLAMA.fixed | {"layer_types": None},
    read=read_rope,
    write=lambda recipe: write_rope(recipe.rope),
    heads=decoder_heads("Mistral"),
)


def _read_mixtral(config: Config) -> Settings:
    """transformers takes num_experts in place of num_local_experts."""
    experts = config.get("num_experts")
    return read_rope(config) | ({} if experts is None else {"experts": experts})


MIXTRAL = replace(
    MISTRAL,
    model_type="mixtral",
    base=_MISTRAL | {"epsilon": 1e-5, "rope.base": 1e6, "experts": 8, "active_experts": 2},
    keys={**MISTRAL.keys, **_EXPERT_KEYS},
    read=_read_mixtral,
    also_reads=(*ROPE_KEYS, "num_experts"),
    tensors=_experts("block_sparse_moe", "gate", *(Stored(f"experts.{{e}}.w{index}") for index in (1, 3, 2))),
    heads=decoder_heads("Mixtral"),
)


def _read_window(config: Config) -> Settings:
    """Qwen's window counts only when it is switched on."""
    return {
        "attention.window": config.get("sliding_window", 4096) if config.get("use_sliding_window") else None
    }


def _write_window(recipe: Recipe) -> Config:
    window = recipe.attention.window
    return {"use_sliding_window": bool(window), "sliding_window": window}


def _read_late_window(config: Config) -> Settings:
    """The dense Qwens give the window to the later blocks alone."""
    settings, first = _read_window(config), config.get("max_window_layers", 28)
    if not settings["attention.window"]:
        return settings
    if kinds := config.get("layer_types"):
        first = kinds.count("full_attention") if isinstance(kinds, list) else 0
        if kinds != ["full_attention"] * first + ["sliding_attention"] * str(kinds).count("sliding"):
            raise CutawayError("layer_types is supported only as full blocks followed by sliding ones.")
    check_count("max_window_layers", first, 0)
    return settings | {"attention.window_from": first}


def _write_late_window(recipe: Recipe) -> Config:
    return _write_window(recipe) | {"max_window_layers": recipe.attention.window_from}


_QWEN = _BASE | {"kv_heads": 32, "ffn_width": 22016, "vocab": 151936, "context": 32768}

QWEN2 = replace(
    LLAMA,
    model_type="qwen2",
    base=_QWEN | {"attention.qkv_bias": True},
    keys=_KEYS,
    read=lambda config: read_rope(config) | _read_late_window(config),
    write=lambda recipe: write_rope(recipe.rope) | _write_late_window(recipe),
    also_reads=(*ROPE_KEYS, "layer_types", "use_mrope"),
    heads=decoder_heads("Qwen2"),
)

QWEN3 = replace(
    QWEN2,
    model_type="qwen3",
    base=_QWEN | {"head_size": 128, "attention.qk_norm": True},
    read=lambda config: _read_biased(config) | _read_late_window(config),
    write=lambda recipe: _write_biased(recipe) | _write_late_window(recipe),
    heads=decoder_heads("Qwen3"),
)

QWEN3_MOE = replace(
    LLAMA,
    model_type="qwen3_moe",
    base=_QWEN
    | {"layers": 24, "width": 2048, "kv_heads": 4, "ffn_width": 768, "attention.qk_norm": True}
    | {"experts": 128, "active_experts": 8, "routing.normalize": False},
    keys={key: setting for key, setting in _KEYS.items() if setting != "ffn_width"}
    | {"moe_intermediate_size": "ffn_width", "num_experts": "experts", "norm_topk_prob": "routing.normalize"}
    | _EXPERT_KEYS,
    fixed=LLAMA.fixed | {"decoder_sparse_step": 1, "mlp_only_layers": []},
    read=lambda config: _read_biased(config) | _read_window(config),
    write=lambda recipe: _write_biased(recipe) | _write_window(recipe),
    also_reads=(*ROPE_KEYS, "intermediate_size", "max_window_layers"),
    tensors=_experts(
        "mlp", "gate", *(Stored(f"experts.{{e}}.{part}_proj") for part in ("gate", "up", "down"))
    ),
    heads=decoder_heads("Qwen3Moe"),
)


def _read_granite(config: Config) -> Settings:
    divisor = config.get("logits_scaling", 1.0)
    check_field("logits_scaling", divisor, float)
    return _read_biased(config) | {"multipliers.logits": 1 / divisor}


def _write_granite(recipe: Recipe) -> Config:
    return _write_biased(recipe) | {
        "logits_scaling": 1 / recipe.multipliers.logits,
        "attention_multiplier": recipe.multipliers.attention or recipe.head_size**-0.5,
    }


GRANITE_MOE = replace(
    LLAMA,
    model_type="granitemoe",
    base=_BASE | {"experts": 8, "active_experts": 2, "multipliers.attention": 1.0},
    keys=_KEYS
    | _EXPERT_KEYS
    | {f"{name}_multiplier": f"multipliers.{name}" for name in ("embedding", "attention", "residual")},
    read=_read_granite,
    write=_write_granite,
    tensors=_experts(
        "block_sparse_moe",
        "router.layer",
        Stored("input_linear", half=0),
        Stored("input_linear", half=1),
        Stored("output_linear"),
    ),
    heads={
        head: layout for head, layout in decoder_heads("GraniteMoe").items() if head in ("next-token", "none")
    },
)
