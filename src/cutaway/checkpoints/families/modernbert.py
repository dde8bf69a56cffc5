"""ModernBERT: an encoder with RoPE, a gated network, and two-sided windows in most blocks."""

from cutaway.architecture.recipe import Recipe
from cutaway.checkpoints.families import patterns
from cutaway.checkpoints.families.activations import read_activation, write_activation
from cutaway.checkpoints.families.family import (
    SIZE_KEYS,
    Config,
    Cut,
    Family,
    HeadLayout,
    Settings,
    Stored,
    halves,
)
from cutaway.checkpoints.families.llama import read_biases, write_biases
from cutaway.checkpoints.families.rope import check_head_dim, read_local_rope
from cutaway.errors import CutawayError, check_choice

_BIASES = ("mlp_bias", "norm_bias", "classifier_bias")
_TRANSFORM = {"head.dense": Stored("head.dense"), "head.norm": Stored("head.norm")}


def _read(config: Config) -> Settings:
    if len({bool(config.get(key)) for key in _BIASES}) > 1:
        raise CutawayError(f"{', '.join(_BIASES)} are supported only if they are all the same.")
    pooling = config.get("classifier_pooling", "cls")
    check_choice("classifier_pooling", pooling, ("cls", "mean"))
    # local_attention counts the tokens on both sides, and sliding_window, which wins, those on one.
    side = patterns.count(config, "sliding_window", patterns.count(config, "local_attention", 128) // 2, 0)
    own = {"attention.window": side + 1, "classifier.mean": pooling == "mean"}
    return read_local_rope(config, "global_rope_theta", "local_rope_theta", 1e4) | read_biases(config) | own


def _derive(config: Config, recipe: Recipe) -> Settings:
    check_head_dim(config, recipe)
    activation = read_activation("classifier_activation", config.get("classifier_activation", "gelu"))
    own = {} if activation == recipe.activation else {"classifier.activation": activation}
    period = patterns.count(config, "global_attn_every_n_layers", 3)
    usual = ["local" if number % period else "global" for number in range(recipe.layers)]
    return patterns.pattern(recipe, patterns.layer_kinds(config, patterns.SLIDING, usual)) | own


def _write(recipe: Recipe) -> Config:
    kinds, local_base = recipe.block_kinds, recipe.attention.local_rope_base or recipe.rope.base
    own = {
        "decoder_bias": recipe.bias if recipe.head_bias is None else recipe.head_bias,
        "local_attention": 2 * ((recipe.attention.window or recipe.context) - 1),
        "global_attn_every_n_layers": [*kinds[1:], "global"].index("global") + 1,  # for transformers 4
        "global_rope_theta": float(recipe.rope.base),
        "local_rope_theta": float(local_base),
        "classifier_pooling": "mean" if recipe.classifier.mean else "cls",
        "classifier_activation": write_activation(recipe.classifier.activation or recipe.activation),
    }
    biases = write_biases(recipe) | dict.fromkeys(_BIASES, recipe.bias)
    return own | biases | patterns.write_layer_types(recipe, patterns.SLIDING)


def _labelling(task: str) -> HeadLayout:
    tensors = _TRANSFORM | {"head.out": Stored("classifier")}
    return HeadLayout(f"ModernBertFor{task}", tensors, {"classifier.transform": True, "head_bias": True})


MODERNBERT = Family(
    model_type="modernbert",
    prefix="model.",
    base={"layers": 22, "width": 768, "heads": 12, "ffn_width": 1152, "vocab": 50368, "context": 8192}
    | {"causal": False, "gated": True, "activation": "gelu", "bias": False, "head_bias": True}
    | {"positions": "rope", "rope.base": 160000.0, "embedding.norm": True, "norms.skip_first": True},
    keys={
        **SIZE_KEYS,
        "hidden_activation": "activation",
        "norm_eps": "epsilon",
        "mlp_bias": "bias",
        "decoder_bias": "head_bias",
        "tie_word_embeddings": "tied",
        "mlp_dropout": "dropout",
    },
    fixed={"rope_scaling": None},
    read=_read,
    derive=_derive,
    write=_write,
    also_reads=(
        *("rope_parameters", "layer_norm_eps", "position_embedding_type", "initializer_cutoff_factor"),
        *("deterministic_flash_attn", "reference_compile", "repad_logits_with_grad"),
        *("sparse_prediction", "sparse_pred_ignore_index", "sliding_window", "head_dim"),
    ),
    tensors={
        "embed.tokens": Stored("embeddings.tok_embeddings"),
        "embed.norm": Stored("embeddings.norm"),
        "blocks.{n}.attn_norm": Stored("layers.{n}.attn_norm"),
        "blocks.{n}.attn.qkv": Stored("layers.{n}.attn.Wqkv"),
        "blocks.{n}.attn.out": Stored("layers.{n}.attn.Wo"),
        "blocks.{n}.ffn_norm": Stored("layers.{n}.mlp_norm"),
        "blocks.{n}.ffn.gate": Stored(Cut("layers.{n}.mlp.Wi", halves, 0)),
        "blocks.{n}.ffn.up": Stored(Cut("layers.{n}.mlp.Wi", halves, 1)),
        "blocks.{n}.ffn.down": Stored("layers.{n}.mlp.Wo"),
        "final_norm": Stored("final_norm"),
    },
    heads={
        "masked": HeadLayout("ModernBertForMaskedLM", _TRANSFORM | {"head.unembed": Stored("decoder")}),
        "classify": _labelling("SequenceClassification"),
        "tokens": _labelling("TokenClassification"),
        "answer": _labelling("QuestionAnswering"),
        "none": HeadLayout("ModernBertModel"),
    },
)
