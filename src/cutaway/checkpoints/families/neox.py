"""GPT-NeoX and BLOOM, both from Megatron: their joined projection holds Q, K and V head by head."""

from collections.abc import Sequence

from cutaway.architecture.recipe import Head, Recipe
from cutaway.checkpoints.families.family import SIZE_KEYS, Config, Cut, Family, HeadLayout, Settings, Stored
from cutaway.checkpoints.families.llama import decoder_heads, read_biases, write_biases
from cutaway.checkpoints.families.patterns import switch
from cutaway.checkpoints.families.rope import ROPE_KEYS, check_head_dim, read_rope, write_rope


def _by_head(recipe: Recipe, outputs: int) -> tuple[int, Sequence[int]]:
    return recipe.heads, [recipe.head_size] * 3


def _block_tensors(block: str, attention: str) -> dict[str, Stored]:
    joined = f"{block}.{attention}.query_key_value"
    return {
        "blocks.{n}.attn_norm": Stored(f"{block}.input_layernorm"),
        "blocks.{n}.attn.qkv": Stored(*(Cut(joined, _by_head, part) for part in range(3))),
        "blocks.{n}.attn.out": Stored(f"{block}.{attention}.dense"),
        "blocks.{n}.ffn_norm": Stored(f"{block}.post_attention_layernorm"),
        "blocks.{n}.ffn.up": Stored(f"{block}.mlp.dense_h_to_4h"),
        "blocks.{n}.ffn.down": Stored(f"{block}.mlp.dense_4h_to_h"),
    }


def _heads(stem: str, unembedding: Stored) -> dict[Head, HeadLayout]:
    return decoder_heads(stem) | {
        "next-token": HeadLayout(f"{stem}ForCausalLM", {"head.unembed": unembedding}),
        "tokens": HeadLayout(f"{stem}ForTokenClassification", {"head.out": Stored("classifier")}),
    }


def _read_neox(config: Config) -> Settings:
    own = {"rope_theta": config.get("rotary_emb_base"), "partial_rotary_factor": config.get("rotary_pct")}
    return read_rope(config | own, partial=True) | read_biases(config, default=True)


def _write_neox(recipe: Recipe) -> Config:
    own = {"rotary_emb_base": float(recipe.rope.base), "rotary_pct": recipe.rope.fraction}
    return write_rope(recipe.rope, partial=True) | own | write_biases(recipe)


GPT_NEOX = Family(
    model_type="gpt_neox",
    prefix="gpt_neox.",
    base={"layers": 44, "width": 6144, "heads": 64, "ffn_width": 24576, "vocab": 50432, "context": 2048}
    | {"activation": "gelu", "tied": False, "positions": "rope", "rope.fraction": 0.25, "parallel": True},
    keys={
        **SIZE_KEYS,
        "hidden_act": "activation",
        "layer_norm_eps": "epsilon",
        "tie_word_embeddings": "tied",
        "hidden_dropout": "dropout",
        "use_parallel_residual": "parallel",
    },
    read=_read_neox,
    derive=check_head_dim,
    write=_write_neox,
    also_reads=(*ROPE_KEYS, "is_decoder", "head_dim"),
    tensors=_block_tensors("layers.{n}", "attention")
    | {"embed.tokens": Stored("embed_in"), "final_norm": Stored("final_layer_norm")},
    heads=_heads("GPTNeoX", Stored("embed_out", otherwise=Stored("lm_head"))),
    unused=("layers.*.attention.bias", "layers.*.attention.masked_bias", "*rotary_emb.inv_freq"),
)

_AFTER_NORM = "apply_residual_connection_post_layernorm"

BLOOM = Family(
    model_type="bloom",
    prefix="transformer.",
    # ALiBi sets no limit, so the context is the length that BLOOM was trained on.
    base={"layers": 2, "width": 64, "heads": 8, "vocab": 250880, "context": 2048}
    | {"positions": "alibi", "embedding.norm": True},
    keys={
        "n_layer": "layers",
        "hidden_size": "width",
        "n_head": "heads",
        "seq_length": "context",
        "vocab_size": "vocab",
        "layer_norm_epsilon": "epsilon",
        "tie_word_embeddings": "tied",
        "hidden_dropout": "dropout",
    },
    synonyms={"n_embed": "width"},
    fixed={"n_inner": None, "slow_but_exact": False},  # the second leaves out some biases
    read=lambda config: {
        "norm_placement": "residual-after-norm" if switch(config, _AFTER_NORM, False) else "pre"
    },
    write=lambda recipe: {_AFTER_NORM: recipe.norm_placement == "residual-after-norm"},
    also_reads=(  # Megatron's own switches, none of which changes a result
        *("attention_softmax_in_fp32", "masked_softmax_fusion", "offset_alibi"),
        *("skip_bias_add", "skip_bias_add_qkv"),
    ),
    tensors=_block_tensors("h.{n}", "self_attention")
    | {
        "embed.tokens": Stored("word_embeddings"),
        "embed.norm": Stored("word_embeddings_layernorm"),
        "final_norm": Stored("ln_f"),
    },
    heads=_heads("Bloom", Stored("lm_head")),
)
