"""The text model inside a multimodal config, which is the part that Cutaway runs, draws and costs."""

from cutaway.checkpoints.families import FAMILIES
from cutaway.checkpoints.families.family import Config
from cutaway.errors import warn

# The type of each one's text model, for the configs that leave it out.
TEXT_TYPES = {
    "gemma3": "gemma3_text",
    "llama4": "llama4_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
}
# The keys that the outer config gives on behalf of the whole checkpoint.
_INHERITED = (
    *("dtype", "torch_dtype", "quantization_config", "auto_map"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "id2label", "num_labels", "problem_type"),
)


def is_multimodal(config: Config) -> bool:
    """Whether it wraps a text model of a family that Cutaway has."""
    return _text_type(config) in FAMILIES


def warn_if_multimodal(config: Config, name: str) -> None:
    if is_multimodal(config):
        warn(f"{name} is multimodal. This is its text model alone, a {_text_type(config)}.")


def text_config(config: Config) -> Config:
    """Returns the config of a multimodal model's text model. Any other config is returned as it is."""
    if not is_multimodal(config):
        return config
    model_type, inner = _text_type(config), config["text_config"]
    inherited = {key: config[key] for key in _INHERITED if config.get(key) is not None}
    own = {key: value for key, value in inner.items() if value is not None or key not in inherited}
    own |= {"model_type": model_type, "architectures": _text_classes(config, model_type)}
    return inherited | own | _tying(config)


def _tying(config: Config) -> Config:
    """The head belongs to the outer model, so its config has the say. Llama 4's is part of the text model."""
    outer, tied = str(config.get("model_type")), config.get("tie_word_embeddings")
    # Other wrappers, such as LLaVA, tie it if either config says so.
    decides = tied is not None if outer in TEXT_TYPES else bool(tied)
    return {"tie_word_embeddings": tied} if decides and outer != "llama4" else {}


def _text_type(config: Config) -> str:
    inner, outer = config.get("text_config"), str(config.get("model_type"))
    if not isinstance(inner, dict) or outer in FAMILIES:
        return ""
    return str(inner.get("model_type") or TEXT_TYPES.get(outer))


def _text_classes(config: Config, model_type: str) -> list[str]:
    """Returns the text model's class with the same head, or none for the usual one."""
    names = config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else "ForConditionalGeneration"
    if name.endswith("ForConditionalGeneration"):
        return []
    task = name.partition("For")[2]
    return [next((one for one in FAMILIES[model_type].classes if one.partition("For")[2] == task), name)]
