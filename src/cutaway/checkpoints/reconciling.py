"""What a checkpoint's tensors say about its model, where its config says otherwise. The tensors win."""

from pathlib import Path

import numpy as np

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.leaves import Lookup, Sinusoid
from cutaway.checkpoints.families.family import Settings
from cutaway.checkpoints.folder import MODULES
from cutaway.checkpoints.layout import layout, tied_names, weight_names
from cutaway.checkpoints.tensors import Tensor, widen
from cutaway.checkpoints.weights import StoredWeights, TensorFiles
from cutaway.errors import warn

_ROUNDING = 2**-8  # what bfloat16 may do to a sine


def lacks_its_head(stored: Architecture, tensors: TensorFiles, folder: Path | None) -> bool:
    """Some sentence-transformers models name the class that they were trained from, but keep no head."""
    if stored.head == "none" or not (tensors.family and folder and (folder / MODULES).exists()):
        return False
    head = [parts for name, parts in layout(stored, tensors.family).items() if name.startswith("head.")]
    pieces = [piece for parts in head for piece in parts if not piece.optional]
    return bool(pieces) and not any(tensors.find(*piece.names) for piece in pieces)


def corrections(stored: Architecture, tensors: TensorFiles) -> Settings:
    """The changes to the config's Recipe with which no stored table is lost."""
    return _untied(stored, tensors) | _learned_positions(stored, tensors) if tensors.family else {}


def warn_of_spare_table(stored: Architecture, tensors: TensorFiles) -> None:
    """Where each stack has a table of its own, the shared one plays no part, here as in transformers."""
    spare = _shared_table(tensors)
    if spare is None:
        return
    weights = StoredWeights(stored, tensors)
    lookups = [box for box in stored.graph.boxes.values() if isinstance(box.leaf, Lookup)]
    tables = [weights.tensor(box.weight_name) for box in lookups if box.weight_name in weights]
    if tables and not any(table is spare or table.equals(spare) for table in tables):
        warn(f"{stored.name} also stores {spare.name}, which neither stack reads. It is left out.")


def _shared_table(tensors: TensorFiles) -> Tensor | None:
    name = tensors.family and tensors.family.shared
    return tensors.find(f"{name}.weight") if name else None


def _untied(stored: Architecture, tensors: TensorFiles) -> Settings:
    family = tensors.family
    changes: Settings = {}
    for path, setting, part in (
        ("head.unembed", "tied", "head"),
        ("encoder.embed.tokens", "encoder.tied", "encoder's embedding"),
    ):
        box = stored.graph.boxes.get(path)
        if not (family and box and box.leaf.tied_to and (own := weight_names(stored, family, box))):
            continue
        if (copy := tensors.find(*own) or _shared_table(tensors)) is None:
            continue
        pieces, copies = layout(stored, family), tied_names(stored, family)
        table = tensors.find(*pieces[box.weight_name][0].names, *copies[box.weight_name])
        if table and copy is not table and not table.equals(copy):
            changes[setting] = False
            if not (setting == "tied" and family.always_says_tied):
                warn(
                    f"{stored.name} is said to tie its {part} to its embedding, but {copy.name} differs. "
                    "Both are kept."
                )
    return changes


def _learned_positions(stored: Architecture, tensors: TensorFiles) -> Settings:
    for box in stored.graph.boxes.values():
        if tensors.family and isinstance(box.leaf, Sinusoid):
            table = tensors.find(*weight_names(stored, tensors.family, box))
            if table and not _holds(table, box.leaf):
                warn(f"{stored.name} is said to have sinusoids, but {table.name} differs. The table is kept.")
                return {"positions": "learned"}
    return {}


def _holds(table: Tensor, sinusoid: Sinusoid) -> bool:
    """Whether a table has the sines of each position, and then its cosines."""
    if table.shape[1:] != (sinusoid.width,):
        return False
    angles = np.outer(np.arange(table.shape[0]), sinusoid.frequencies())
    waves = np.hstack([np.sin(angles), np.cos(angles)])[:, : sinusoid.width]
    return np.allclose(widen(table.array()), waves, rtol=0, atol=_ROUNDING)
