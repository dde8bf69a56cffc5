"""Everything that a model runs from, opened from a name and saved to a folder."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cutaway.architecture.description import Architecture
from cutaway.architecture.leaves import Dropout
from cutaway.architecture.lora import adapter_of
from cutaway.architecture.transformer import build
from cutaway.checkpoints import folder as files
from cutaway.checkpoints.config import family_of, read_config, write_config
from cutaway.checkpoints.families.family import Config
from cutaway.checkpoints.hub import Repository
from cutaway.checkpoints.layout import layout
from cutaway.checkpoints.source import Source
from cutaway.checkpoints.tensors import Array, widen, write_tensors
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer, read_tokenizer
from cutaway.checkpoints.weights import StoredWeights, TensorFiles
from cutaway.errors import CutawayError, listing, warn
from cutaway.io.files import read_json, replacing
from cutaway.io.machine import check_memory

_TOKEN_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    weights: Mapping[str, Array]
    tokenizer: Tokenizer | None = None
    config: Config = field(default_factory=dict)  # as it was stored
    folder: Path | None = None
    repository: Repository | None = None

    def side_file(self, name: str) -> Path | None:
        """One of the folder's optional files."""
        if self.folder and self.repository:
            self.repository.fetch_missing(self.folder, name)
        return self.folder / name if self.folder and (self.folder / name).exists() else None

    def start_token(self) -> int | None:
        """The token that stands before a document."""
        known = [
            *_token_ids(self.config, "bos_token_id"),
            self.tokenizer.special_id("bos_token") if self.tokenizer else None,
        ]
        return next((token for token in known if token is not None and token < self.architecture.vocab), None)

    def end_tokens(self) -> frozenset[int]:
        path = self.folder and self.folder / "generation_config.json"
        generation = read_json(path) if path and path.exists() else {}
        named = [*_token_ids(self.config, "eos_token_id"), *_token_ids(generation, "eos_token_id")]
        own = self.tokenizer.special_id("eos_token") if self.tokenizer else None
        return frozenset(named if own is None else [*named, own])


def _token_ids(config: Config, key: str) -> list[int]:
    value = config.get(key)
    return [
        token
        for token in (value if isinstance(value, list) else [value])
        if isinstance(token, int) and token >= 0
    ]


def open_checkpoint(source: Source, complete: bool = True) -> Checkpoint:
    """Unless `complete` is off, a model that lacks any of its weights is refused."""
    name = source.architecture.name
    config_path = source.config_path()
    if config_path is None:
        raise CutawayError(
            f"{name} is a description with no weights, so there is nothing to run. Train it with "
            "cutaway train. In Python, cutaway.create gives it random ones."
        )
    config, folder = read_json(config_path), config_path.parent
    stored = read_config(config, name)
    tensors = TensorFiles(files.weight_files(folder), family_of(config))
    if extra := tensors.unexplained(stored):
        raise CutawayError(f"{folder} holds tensors that its config does not explain: {listing(extra)}.")
    architecture = source.architecture if source.changed else stored
    if architecture.recipe and stored.recipe and (copy := tensors.differing_copy(stored)):
        warn(f"{name} is said to tie its head to its embedding, but {copy} differs. Both are kept.")
        stored, architecture = (
            build(one.changed({"tied": False}), name) for one in (stored.recipe, architecture.recipe)
        )
    weights = StoredWeights(architecture, tensors)
    if complete:
        _check_fit(architecture, stored, weights)
    repository = source.location if isinstance(source.location, Repository) else None
    return Checkpoint(architecture, weights, read_tokenizer(folder), config, folder, repository)


def own_tokenizer(source: Source) -> Tokenizer | None:
    """A model's tokenizer, if it has one, without its weights."""
    location = source.location
    folder = location.tokenizer() if isinstance(location, Repository) else location and location.parent
    return read_tokenizer(folder) if folder else None


def tokenizer_of(source: Source) -> Tokenizer:
    if (tokenizer := own_tokenizer(source)) is None:
        raise CutawayError(f"{source.architecture.name} has no tokenizer.")
    return tokenizer


def _check_fit(architecture: Architecture, stored: Architecture, weights: StoredWeights) -> None:
    name, faults = architecture.name, listing(weights.faults.values(), 2)
    if weights.faults and architecture == stored:
        raise CutawayError(f"The weights of {name} do not fit its config: {faults}.")
    if weights.faults:
        raise CutawayError(
            f"The stored weights no longer fit {name}: {faults}. "
            "Drop the change, or train the model with cutaway train."
        )
    ours, theirs = _maths(architecture), _maths(stored)
    if ours != (theirs[: len(ours)] if architecture.head == "none" else theirs):
        warn(f"{name} computes something other than what its weights were trained for. Expect worse results.")


def _maths(architecture: Architecture) -> list[object]:
    """Each box and what feeds it, leaving dropout aside."""
    through: dict[str, str] = {}
    steps: list[object] = []
    for box in architecture.graph.boxes.values():
        inputs = [through.get(path, path) for path in box.inputs]
        if isinstance(box.leaf, Dropout):
            through[box.path] = inputs[0]
        else:
            steps.append((box.path, box.leaf, inputs))
    return steps


def save_checkpoint(checkpoint: Checkpoint, folder: Path, overwrite: bool = False) -> None:
    """Write a folder that transformers loads too, if a family can express the architecture."""
    occupied = any((folder / name).exists() for name in (files.CONFIG, files.WEIGHTS, files.INDEX))
    if occupied and not overwrite:
        raise CutawayError(f"{folder} already holds a model. Choose another folder, or pass overwrite=True.")
    model = checkpoint.architecture  # its tensors are put together in memory, at 16 bits or more
    check_memory(2 * model.parameter_count, f"Saving {model.name}", "Copy its folder instead.")
    checkpoint = _merged(checkpoint)
    config = write_config(
        checkpoint.architecture, family_of(checkpoint.config) if checkpoint.config else None
    )
    tensors = _tensors(checkpoint, config)
    config = _token_config(checkpoint) | config | {"dtype": next(iter(tensors.values())).dtype.name}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_tensors(folder / files.WEIGHTS, tensors)
        _carry_files(checkpoint.folder, folder, occupied)
    except OSError as error:
        raise CutawayError(f"Cannot save to {folder}: {error.strerror or error}.") from None
    if checkpoint.tokenizer:
        checkpoint.tokenizer.save(folder)
    with replacing(folder / files.CONFIG) as draft:  # last, since it is what makes the folder a model
        draft.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def without_lora(architecture: Architecture) -> Architecture:
    recipe = architecture.recipe
    return (
        build(recipe.changed({"lora_rank": 0}), architecture.name)
        if recipe and recipe.lora_rank
        else architecture
    )


def _merged(checkpoint: Checkpoint) -> Checkpoint:
    """With LoRA's matrices added into those that they adapt: W + B A."""
    plain, weights = without_lora(checkpoint.architecture), checkpoint.weights
    if plain is checkpoint.architecture:
        return checkpoint
    merged = {name: weights[name] for name in plain.parameters}
    for path in plain.graph.boxes:
        down, up = adapter_of(path)
        if down in weights:
            name = f"{path}.weight"
            merged[name] = widen(merged[name]) + widen(weights[up]) @ widen(weights[down])
    return replace(checkpoint, architecture=plain, weights=merged)


def _token_config(checkpoint: Checkpoint) -> Config:
    tokenizer = checkpoint.tokenizer
    own = {key: tokenizer.special_id(key.removesuffix("_id")) if tokenizer else None for key in _TOKEN_KEYS}
    return own | {key: checkpoint.config[key] for key in _TOKEN_KEYS if key in checkpoint.config}


def _tensors(checkpoint: Checkpoint, config: Config) -> dict[str, Array]:
    tensors: dict[str, Array] = {}
    for name, pieces in layout(checkpoint.architecture, family_of(config)).items():
        if not pieces:
            raise CutawayError(
                f"The family {config['model_type']} has no tensor for {name}, so saving would lose it. "
                "Add its path to the family's tensors or heads."
            )
        weight = checkpoint.weights[name]
        for piece in pieces:
            part = weight[piece.ours]
            for stored_name in piece.names:
                if stored_name not in tensors:
                    tensors[stored_name] = np.empty(piece.shape, weight.dtype)
                tensors[stored_name][piece.theirs] = part.T if piece.transposed else part
    return tensors


def _carry_files(origin: Path | None, folder: Path, occupied: bool) -> None:
    if origin and origin.resolve() == folder.resolve():
        return
    for pattern in files.SIDE_FILES if occupied else ():
        for stale in folder.glob(pattern):  # the tokenizer and settings of the model that is being replaced
            stale.unlink()
    for pattern in files.CARRIED_FILES:
        for path in origin.glob(pattern) if origin else ():
            copy = folder / path.relative_to(origin or "")
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
