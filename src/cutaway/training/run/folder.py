"""Writing a run's folder, in such an order that it can be resumed wherever the process is killed."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from cutaway.checkpoints import folder as model_files
from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.checkpoints.saving import save_checkpoint
from cutaway.errors import CutawayError, listing
from cutaway.io.files import remove_drafts, writing
from cutaway.training.data.preparation import Request, prepare, write_corpus
from cutaway.training.reports.model_card import CARD, DIAGRAM
from cutaway.training.run.checkpoints import CHECKPOINTS, list_checkpoints
from cutaway.training.run.record import Record
from cutaway.training.run.result import METRICS, RECORD, Run, check_unused, read_record
from cutaway.training.trainer import Line

CORPUS, _DRAFT, _LOCK = ".corpus", ".draft", ".lock"
# All that a run writes, but for its record.
_OURS = (
    *(CHECKPOINTS, METRICS, CORPUS, CARD, DIAGRAM, model_files.WEIGHTS, model_files.CONFIG),
    *("tokenizer.json", "tokenizer_config.json", *model_files.CARRIED_FILES),
)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """No other run may write here meanwhile. A folder that was made for nothing is removed again."""
    made = [level for level in (folder, *folder.parents) if not level.exists()]
    if folder.exists() and not folder.is_dir():
        raise CutawayError(f"{folder} is a file. Name a folder for the run.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / _LOCK).acquire(timeout=0)
        except Timeout:
            raise CutawayError(
                f"Another process is training in {folder}. Stop it, or choose another folder."
            ) from None
    try:
        with lock:
            for name in (RECORD, CARD, DIAGRAM):
                remove_drafts(folder / name)
            yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            for level in made:
                level.rmdir()


def open_run(folder: Path, request: Request, resume: bool, overwrite: bool) -> Record:
    """The Record of the run that is resumed, or of a new one whose data is then prepared."""
    ours = {path.resolve() for path in _ours(folder)}
    for path in (*request.files, *request.validation):
        if ours & {path.resolve(), *path.resolve().parents}:
            raise CutawayError(f"{path} is among the files that the run writes. Move it out of {folder}.")
    if not (folder / RECORD).exists():
        if present := _ours(folder):
            raise CutawayError(
                f"{folder} is not a training run, but holds {listing(path.name for path in present)}, which "
                "a run would replace. Choose another folder."
            )
    elif resume:
        record = read_record(folder)
        if difference := record.difference(
            request.source.architecture, request.given, *request.fingerprints()
        ):
            raise CutawayError(
                f"The run in {folder} cannot be resumed with this command: {difference}. Repeat its command, "
                f"or start a new run from its model, with: cutaway train {folder} FILE -o NEW"
            )
        if list_checkpoints(folder) or Run(folder).finished:
            return record
        if (folder / model_files.WEIGHTS).exists():
            raise CutawayError(
                f"{folder} has a model, but no checkpoint to resume from. Train it into a new folder, "
                "or pass --overwrite to begin again."
            )
        settings = {name: value for name, value in record.settings.items() if value is not None}
        request = replace(request, given=settings)
    elif not overwrite:
        check_unused(folder)
    with _draft(folder) as draft:
        record = prepare(request, draft)
        # Only now that the new run is sure to begin. Its checkpoints go first, and so it cannot be resumed.
        for path in _ours(folder):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        record.save(folder / RECORD)
        for path in draft.glob("tokenizer*"):
            path.replace(folder / path.name)
        draft.rename(folder / CORPUS)
    return record


def restore_corpus(folder: Path, request: Request, record: Record, model: Checkpoint) -> None:
    """Makes the token files again, if they were deleted."""
    if not (folder / CORPUS).exists():
        with _draft(folder) as draft:
            write_corpus(request, model, record.plan.objective, record.reading, record.plan.tokens, draft)
            draft.rename(folder / CORPUS)


def remove_corpus(folder: Path) -> None:
    with _draft(folder) as draft, suppress(FileNotFoundError):
        (folder / CORPUS).rename(draft / CORPUS)


def export(folder: Path, model: Checkpoint) -> None:
    """Each file is replaced whole, and the config last, so that the folder is a model throughout."""
    with _draft(folder) as draft:
        save_checkpoint(model, draft)
        files = [path.relative_to(draft) for path in draft.rglob("*") if path.is_file()]
        for name in sorted(files, key=lambda name: str(name) == model_files.CONFIG):
            (folder / name).parent.mkdir(exist_ok=True)
            (draft / name).replace(folder / name)


def log(folder: Path, line: Line) -> None:
    with writing(folder / METRICS), (folder / METRICS).open("ab") as file:
        file.write(json.dumps(line, allow_nan=False).encode() + b"\n")


def settle_log(folder: Path) -> int:
    """Its size, once it is sure to be on the disk."""
    with writing(folder / METRICS), (folder / METRICS).open("ab") as file:
        os.fsync(file.fileno())
        return file.tell()


def cut_log(folder: Path, size: int) -> None:
    with writing(folder / METRICS), (folder / METRICS).open("ab") as file:
        file.truncate(min(size, file.tell()))


def _ours(folder: Path) -> list[Path]:
    return [path for pattern in _OURS for path in sorted(folder.glob(pattern))]


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with writing(folder):
            draft.mkdir()
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
