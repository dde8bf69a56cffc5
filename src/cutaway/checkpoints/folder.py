"""The files of a checkpoint folder."""

from collections.abc import Collection
from pathlib import Path

from cutaway.errors import CutawayError
from cutaway.io.files import read_json

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"

WEIGHT_FILES = (WEIGHTS, INDEX, "model-*.safetensors")
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
# What a saved copy takes along unchanged.
CARRIED_FILES = (
    "generation_config.json",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_Pooling/config.json",
)
SIDE_FILES = (
    CONFIG,
    *VOCABULARIES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    *CARRIED_FILES,
)


class NoWeightsError(CutawayError):
    """A model that can be trained from scratch, but not run."""


def check_format(name: str, files: Collection[str]) -> None:
    if WEIGHTS in files or INDEX in files:
        return
    if pickles := [file for file in files if file.endswith((".bin", ".pt", ".pth", ".ckpt"))]:
        raise CutawayError(
            f"{name} has its weights only as a pickle ({pickles[0]}), which can run code when it is opened. "
            "If you trust it, load it in transformers and call save_pretrained, which writes safetensors."
        )
    raise NoWeightsError(f"{name} has no weights: there is no {WEIGHTS} or {INDEX} in it.")


def weight_files(folder: Path) -> list[Path]:
    check_format(str(folder), sorted(path.name for path in folder.iterdir()))
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    shards = read_json(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict) or not all(map(_is_file_name, shards.values())):
        raise CutawayError(f"{folder / INDEX} needs a weight_map that names files in its own folder.")
    return [folder / name for name in sorted(set(shards.values()))]


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and Path(name).name == name


def has_weights(folder: Path) -> bool:
    try:
        return all(path.exists() for path in (folder / CONFIG, *weight_files(folder)))
    except (CutawayError, OSError):
        return False


def is_complete(folder: Path) -> bool:
    return has_weights(folder) and any((folder / name).exists() for name in VOCABULARIES)
