"""A transformers model or config that is already in memory, or a config as a dict.

Each is known by the methods that it has, so transformers is never imported.
"""

import json
from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard

from cutaway.checkpoints.families import FAMILIES
from cutaway.checkpoints.families.family import Config
from cutaway.errors import CutawayError
from cutaway.io.files import parse_json


class TransformersConfig(Protocol):
    def to_json_string(self) -> str: ...


class TransformersModel(Protocol):
    @property
    def config(self) -> Any: ...

    def state_dict(self) -> Mapping[str, Any]: ...


class TransformersTokenizer(Protocol):
    def save_pretrained(self, folder: str, /) -> object: ...


def is_config(value: object) -> TypeGuard[TransformersConfig | Mapping[str, Any]]:
    return isinstance(value, Mapping) or _has(value, "to_json_string")


def is_model(value: object) -> TypeGuard[TransformersModel]:
    return _has(value, "state_dict") and is_config(getattr(value, "config", None))


def is_tokenizer(value: object) -> TypeGuard[TransformersTokenizer]:
    return _has(value, "save_pretrained") and _has(value, "convert_tokens_to_ids")


def _has(value: object, method: str) -> bool:
    return not isinstance(value, type) and callable(getattr(value, method, None))


def config_of(given: TransformersConfig | Mapping[str, Any]) -> Config:
    """Returns a copy, as it would be read from a config.json."""
    try:
        text = json.dumps(given, default=_plain) if isinstance(given, Mapping) else given.to_json_string()
    except (TypeError, ValueError, RecursionError) as error:
        raise CutawayError(f"The config must hold only what a config.json can: {error}.") from None
    config: Config = parse_json(text.encode(), "The config")
    return config


def _plain(value: Any) -> object:
    """Converts what a dict of settings often holds, though JSON cannot."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers
        return value.tolist()
    if str(value).startswith("torch."):  # a dtype
        return str(value).removeprefix("torch.")
    raise TypeError(f"it has a {type(value).__name__}")


def name_of(given: object, config: Config) -> str:
    """Returns where it was loaded from, or else its class or its model type."""
    origin = given.get("_name_or_path") if isinstance(given, Mapping) else getattr(given, "name_or_path", "")
    usual = config["architectures"][0] if is_model(given) else config.get("model_type")
    return next((name for name in (origin, usual) if name and isinstance(name, str)), "model")


def model_config(model: Any) -> Config:
    """Returns its config, with the class and the type that it has now, which the config may not know."""
    model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    if getattr(model, "peft_config", None) and any("lora_" in name for name in model.state_dict()):
        raise CutawayError("The model has a PEFT adapter. Pass what its merge_and_unload() returns.")
    config = config_of(model.config) | {"architectures": [type(model).__name__]}
    if dtype := getattr(model, "dtype", None):
        inner = config.get("text_config")
        for one in (config, inner) if isinstance(inner, dict) else (config,):
            one["dtype"] = _plain(dtype)
    family = FAMILIES.get(str(config.get("model_type")))
    if family and family.always_says_tied and _has_own_head(model):
        config["tie_word_embeddings"] = False
    return config


def _has_own_head(model: Any) -> bool:
    head = model.get_output_embeddings()
    return head is not None and head.weight is not model.get_input_embeddings().weight
