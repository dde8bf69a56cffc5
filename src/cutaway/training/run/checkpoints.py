"""Checkpoints of a run in progress. Each rank writes its share, as safetensors, and a rename completes it."""

import json
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageReader, HuggingFaceStorageWriter
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save

from cutaway.architecture.serial import check_version
from cutaway.errors import CutawayError
from cutaway.io.files import read_json, replacing, writing
from cutaway.training.trainer import Trainer

CHECKPOINTS = "checkpoints"
FORMAT_VERSION = 1

_STATE, _DRAFT = "state.json", ".draft"
_NAME = re.compile(r"step-(\d+)")
_FILE_BYTES = 1 << 27  # each file is put together in memory


def list_checkpoints(folder: Path) -> list[Path]:
    """The complete ones, oldest first."""
    named = ((_NAME.fullmatch(path.name), path) for path in (folder / CHECKPOINTS).glob("step-*"))
    return [path for _, path in sorted((int(name[1]), path) for name, path in named if name)]


def save_training_state(folder: Path, trainer: Trainer, progress: dict[str, Any]) -> None:
    """`progress` has the step. The one before is kept too."""
    ranks, draft, tensors = trainer.ranks, folder / CHECKPOINTS / _DRAFT, trainer.state()
    file_of, size = {}, 0
    for name, tensor in tensors.items():
        file_of[name], size = 1 + size // _FILE_BYTES, size + tensor.numel() * tensor.element_size()

    def finish() -> None:
        state = {"format_version": FORMAT_VERSION, "updates": trainer.optimizer.updates} | progress
        with replacing(draft / _STATE) as file:
            file.write_text(json.dumps(state), encoding="utf-8")
        with writing(folder / CHECKPOINTS):
            _sync(draft)
            draft.rename(draft.with_name(f"step-{progress['step']}"))
            _sync(draft.parent)
        prune(folder, keep=2)

    ranks.on_rank_zero(lambda: shutil.rmtree(draft, ignore_errors=True))
    try:
        with _reporting(f"Cannot write the checkpoint of step {progress['step']:,} in {folder}"):
            writer = HuggingFaceStorageWriter(str(draft), file_of, save_distributed=True)
            save(tensors, storage_writer=writer, no_dist=ranks.size == 1)
        ranks.on_rank_zero(finish)
    finally:
        if ranks.is_main:
            shutil.rmtree(draft, ignore_errors=True)


def load_training_state(path: Path, trainer: Trainer) -> dict[str, Any]:
    """Returns the progress that was saved. The number of ranks may have changed."""
    advice = "Delete that folder to resume from the checkpoint before it."
    state: dict[str, Any] = read_json(path / _STATE)
    check_version(state, FORMAT_VERSION, str(path))
    match state:
        case {
            "updates": int(),
            "logged_bytes": int(),
            "line": {"step": int(), "loss": float(), "seconds": float()},
        }:
            pass
        case _:
            raise CutawayError(f"The checkpoint {path} is damaged: its {_STATE} is incomplete. {advice}")
    with _reporting(f"The checkpoint {path} is damaged", advice):
        reader = HuggingFaceStorageReader(str(path))
        load(trainer.state(), storage_reader=reader, no_dist=trainer.ranks.size == 1)
    trainer.optimizer.continue_from(state["updates"])
    return state


def prune(folder: Path, keep: int) -> None:
    doomed = folder / CHECKPOINTS / ".old"
    for path in list_checkpoints(folder)[:-keep]:
        shutil.rmtree(doomed, ignore_errors=True)
        with writing(path):
            path.rename(doomed)  # so that half of one is never taken for whole
    shutil.rmtree(doomed, ignore_errors=True)


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _reporting(fault: str, advice: str = "") -> Iterator[None]:
    """torch.distributed.checkpoint gives every rank the errors of all."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            yield
    except CheckpointException as failure:
        error, _ = next(iter(failure.failures.values()))
        if not isinstance(error, Exception):
            raise error from None
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise CutawayError(f"{fault}: {str(reason).rstrip('.')}. {advice}".strip()) from None
