"""RoPE's settings in a config: under `rope_parameters` since transformers 5, and in two keys before."""

from cutaway.architecture.leaves import Rotation
from cutaway.checkpoints.families.family import Config, Settings
from cutaway.errors import CutawayError

ROPE_KEYS = ("rope_parameters", "original_max_position_embeddings")  # besides those that are written
_KEYS = {
    "default": {},
    "linear": {"factor": "factor"},
    "llama3": {
        "factor": "factor",
        "low_freq_factor": "low",
        "high_freq_factor": "high",
        "original_max_position_embeddings": "original_context",
    },
}


def read_rope(config: Config) -> Settings:
    # As in transformers, rope_scaling wins where a config has both.
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(given, dict):
        raise CutawayError(f"The RoPE settings must be a JSON object, not {given!r}.")
    if nested := [key for key, value in given.items() if isinstance(value, dict)]:
        raise CutawayError(f"RoPE settings for each type of layer ({', '.join(nested)}) are not supported.")
    if "original_max_position_embeddings" in config:  # which wins, as in transformers
        given = given | {"original_max_position_embeddings": config["original_max_position_embeddings"]}
    kind = str(given.get("rope_type", given.get("type", "default")))
    if kind not in _KEYS:
        raise CutawayError(f"RoPE scaling of type {kind!r} is not supported; linear and llama3 are.")
    if given.get("partial_rotary_factor") not in (None, 1):
        raise CutawayError("RoPE on part of each head (partial_rotary_factor) is not supported.")
    if missing := [key for key in _KEYS[kind] if key not in given]:
        raise CutawayError(f"RoPE scaling of type {kind} needs {', '.join(missing)}.")
    settings: Settings = {f"rope.{name}": given[key] for key, name in _KEYS[kind].items()}
    if (base := given.get("rope_theta", config.get("rope_theta"))) is not None:
        settings["rope.base"] = base
    return settings | {"rope.scaling": "none" if kind == "default" else kind}


def write_rope(rope: Rotation) -> Config:
    """In the older layout, which both versions read."""
    if rope.scaling == "none":
        return {"rope_theta": float(rope.base), "rope_scaling": None}
    scaling = {key: getattr(rope, name) for key, name in _KEYS[rope.scaling].items()}
    return {"rope_theta": float(rope.base), "rope_scaling": {"rope_type": rope.scaling} | scaling}
