"""The GPT-2 family."""

from cutaway.architecture.recipe import Recipe
from cutaway.checkpoints.families.family import Config, Family, HeadLayout, Settings, Stored


def _read(config: Config) -> Settings:
    return {} if config.get("scale_attn_weights", True) else {"multipliers.attention": 1.0}


def _write(recipe: Recipe) -> Config:
    return {
        "scale_attn_weights": recipe.multipliers.attention is None,
        "attn_pdrop": recipe.dropout,
        "embd_pdrop": recipe.dropout,
    }


GPT2 = Family(
    model_type="gpt2",
    prefix="transformer.",
    base={"dropout": 0.1},
    keys={
        "n_layer": "layers",
        "n_embd": "width",
        "n_head": "heads",
        "n_inner": "ffn_width",
        "n_positions": "context",
        "vocab_size": "vocab",
        "activation_function": "activation",
        "layer_norm_epsilon": "epsilon",
        "resid_pdrop": "dropout",
        "tie_word_embeddings": "tied",
    },
    fixed={"scale_attn_by_inverse_layer_idx": False},
    read=_read,
    write=_write,
    tensors={
        "embed.tokens": Stored("wte"),
        "embed.positions": Stored("wpe"),
        "blocks.{n}.attn_norm": Stored("h.{n}.ln_1"),
        "blocks.{n}.attn.qkv": Stored("h.{n}.attn.c_attn", transposed=True),
        "blocks.{n}.attn.out": Stored("h.{n}.attn.c_proj", transposed=True),
        "blocks.{n}.ffn_norm": Stored("h.{n}.ln_2"),
        "blocks.{n}.ffn.up": Stored("h.{n}.mlp.c_fc", transposed=True),
        "blocks.{n}.ffn.down": Stored("h.{n}.mlp.c_proj", transposed=True),
        "final_norm": Stored("ln_f"),
    },
    heads={
        "next-token": HeadLayout("GPT2LMHeadModel", {"head.unembed": Stored("lm_head")}),
        "classify": HeadLayout("GPT2ForSequenceClassification", {"head.out": Stored("score")}),
        "tokens": HeadLayout("GPT2ForTokenClassification", {"head.out": Stored("classifier")}),
        "none": HeadLayout("GPT2Model"),
    },
    unused=("h.*.attn.bias", "h.*.attn.masked_bias"),
)
