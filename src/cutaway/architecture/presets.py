"""The presets: models that have a short name, and can be described without a download."""

from dataclasses import dataclass

from cutaway.architecture.recipe import Recipe
from cutaway.errors import suggest


@dataclass(frozen=True)
class Preset:
    recipe: Recipe
    repository: str | None = None  # on huggingface.co; None for an untrained one
    stored_as: str = "float32"  # the type of the weights in that repository


def _size(layers: int, width: int, heads: int) -> dict[str, object]:
    return {"layers": layers, "width": width, "heads": heads}


def _towers(layers: int, width: int, heads: int) -> dict[str, object]:
    return _size(layers, width, heads) | {"encoder.layers": layers, "multipliers.embedding": width**0.5}


_GPT2 = Recipe(dropout=0.1)
_BERT = _GPT2.changed(
    {
        "vocab": 30522,
        "context": 512,
        "segments": 2,
        "causal": False,
        "norm_placement": "post",
        "epsilon": 1e-12,
        "activation": "gelu",
        "head": "masked",
        "embedding.norm": True,
    }
)
_LLAMA = Recipe(gated=True, bias=False, norm="rms", positions="rope", activation="silu")
_SMOLLM2 = _LLAMA.changed(
    _size(30, 576, 9) | {"kv_heads": 3, "ffn_width": 1536, "vocab": 49152, "context": 8192, "rope.base": 1e5}
)
# "Attention Is All You Need" (Vaswani et al. 2017), with its English and German vocabulary.
_TRANSFORMER = _GPT2.changed(
    {
        "vocab": 37000,
        "context": 512,
        "norm_placement": "post",
        "positions": "sinusoidal",
        "activation": "relu",
    }
)
_T5 = _GPT2.changed(
    {
        "vocab": 32128,
        "context": 512,
        "bias": False,
        "norm": "rms",
        "epsilon": 1e-6,
        "positions": "relative",
        "multipliers.attention": 1.0,
    }
)
_TINY = _size(4, 128, 4) | {"context": 128, "dropout": 0.0}

PRESETS = {
    "gpt2": Preset(_GPT2, "openai-community/gpt2"),
    "gpt2-medium": Preset(_GPT2.changed(_size(24, 1024, 16)), "openai-community/gpt2-medium"),
    "gpt2-large": Preset(_GPT2.changed(_size(36, 1280, 20)), "openai-community/gpt2-large"),
    "gpt2-xl": Preset(_GPT2.changed(_size(48, 1600, 25)), "openai-community/gpt2-xl"),
    "distilgpt2": Preset(_GPT2.changed({"layers": 6}), "distilbert/distilgpt2"),
    "bert-base-uncased": Preset(_BERT, "google-bert/bert-base-uncased"),
    "bert-base-cased": Preset(_BERT.changed({"vocab": 28996}), "google-bert/bert-base-cased"),
    "bert-large-uncased": Preset(_BERT.changed(_size(24, 1024, 16)), "google-bert/bert-large-uncased"),
    "distilbert-base-uncased": Preset(
        _BERT.changed({"layers": 6, "segments": 0}), "distilbert/distilbert-base-uncased"
    ),
    "roberta-base": Preset(
        _BERT.changed({"vocab": 50265, "segments": 1, "epsilon": 1e-5, "embedding.position_offset": 2}),
        "FacebookAI/roberta-base",
    ),
    "smollm2-135m-instruct": Preset(_SMOLLM2, "HuggingFaceTB/SmolLM2-135M-Instruct", "bfloat16"),
    "transformer-base": Preset(_TRANSFORMER.changed(_towers(6, 512, 8))),
    "transformer-big": Preset(_TRANSFORMER.changed(_towers(6, 1024, 16) | {"dropout": 0.3})),
    "t5-small": Preset(
        _T5.changed(
            _size(6, 512, 8) | {"encoder.layers": 6, "activation": "relu", "multipliers.logits": 512**-0.5}
        ),
        "google-t5/t5-small",
    ),
    "flan-t5-small": Preset(
        _T5.changed(
            _size(8, 512, 6)
            | {"encoder.layers": 8, "head_size": 64, "ffn_width": 1024, "gated": True, "tied": False}
        ),
        "google/flan-t5-small",
    ),
    "tiny-transformer": Preset(_TRANSFORMER.changed(_towers(3, 128, 4) | {"context": 128, "vocab": 8000})),
    "tiny-gpt": Preset(_GPT2.changed(_TINY)),
    "tiny-bert": Preset(_BERT.changed(_TINY)),
    "tiny-llama": Preset(_LLAMA.changed(_TINY | {"kv_heads": 2, "ffn_width": 384})),
}


def preset_hint(name: str) -> str:
    """Returns a sentence that suggests presets for an unknown name. It starts with a space."""
    named = [preset for preset in PRESETS if name.lower() in preset.split("-")]
    if named:
        return f" Did you mean {' or '.join(named)}?"
    return suggest(name, PRESETS) or f" The presets are {', '.join(PRESETS)}."
