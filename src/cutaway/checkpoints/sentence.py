"""How a sentence-transformers folder says that its token vectors become one vector."""

from dataclasses import dataclass
from typing import Any

from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.errors import CutawayError, check_choice, check_count
from cutaway.io.files import read_json

POOLINGS = ("mean", "first", "last", "max", "mean-sqrt", "weighted-mean")

# In the order in which several are concatenated: each one's flag, its newer name, and ours.
_MODES = (
    ("cls_token", "cls", "first"),
    ("max_tokens", "max", "max"),
    ("mean_tokens", "mean", "mean"),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", "mean-sqrt"),
    ("weightedmean_tokens", "weightedmean", "weighted-mean"),
    ("lasttoken", "lasttoken", "last"),
)


@dataclass(frozen=True)
class Embedder:
    limit: int
    pooling: tuple[str, ...] = ("mean",)
    normalize: bool = False
    lowercase: bool = False
    prompt: str = ""
    size: int | None = None  # keep only this many leading numbers


def read_embedder(checkpoint: Checkpoint) -> Embedder:
    """With no modules.json: the mean over the whole context, not normalised."""
    context, name = checkpoint.architecture.context, checkpoint.architecture.name
    listing = checkpoint.side_file("modules.json")
    if listing is None:
        return Embedder(context)
    modules = [module if isinstance(module, dict) else {} for module in read_json(listing, list)]
    kinds = [str(module.get("type")).rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise CutawayError(
            f"The modules of {name} are {', '.join(kinds)}. "
            "Cutaway runs Transformer, Pooling and an optional Normalize."
        )

    def settings(file: str) -> dict[str, Any]:
        return read_json(path) if (path := checkpoint.side_file(file)) else {}

    place = str(modules[1].get("path"))
    if not place.replace("_", "").isalnum() or len(place) > 60:
        raise CutawayError(f"The Pooling module of {name} must be in a folder of its own, not in {place!r}.")
    pooling, own, general = map(
        settings, (f"{place}/config.json", "sentence_bert_config.json", "config_sentence_transformers.json")
    )
    tokenizer_limit = checkpoint.tokenizer.settings.get("model_max_length") if checkpoint.tokenizer else None
    # A tokenizer that has no limit says so with a huge float.
    usual = tokenizer_limit if isinstance(tokenizer_limit, int) and tokenizer_limit > 0 else context
    limit, size = own.get("max_seq_length") or usual, general.get("truncate_dim")
    check_count(f"In {name}, max_seq_length", limit)
    if size is not None:
        check_count(f"In {name}, truncate_dim", size)
    prompts = general.get("prompts") or {}
    prompt = prompts.get(str(general.get("default_prompt_name"))) or "" if isinstance(prompts, dict) else None
    if not isinstance(prompt, str):
        raise CutawayError(f"In {name}, prompts must be an object whose values are text.")
    if prompt and not pooling.get("include_prompt", True):
        raise CutawayError(
            f"{name} leaves its prompt out of the pooling (include_prompt), which is not supported."
        )
    lowercase = bool(own.get("do_lower_case"))
    return Embedder(min(limit, context), _modes(pooling, name), "Normalize" in kinds, lowercase, prompt, size)


def _modes(pooling: dict[str, Any], name: str) -> tuple[str, ...]:
    if named := pooling.get("pooling_mode"):
        ours = {theirs: own for _, theirs, own in _MODES}
        modes = named if isinstance(named, list) else [named]
        for mode in modes:
            check_choice(f"In {name}, pooling_mode", mode, ours)
        return tuple(ours[mode] for mode in modes)
    if not pooling:
        raise CutawayError(f"The Pooling module of {name} has no config.json.")
    return tuple(own for flag, _, own in _MODES if pooling.get(f"pooling_mode_{flag}")) or ("mean",)
