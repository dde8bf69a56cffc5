"""Which files in a folder a run wrote, and so may replace or delete. All others are the user's."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from cutaway.checkpoints.folder import ADAPTER_CONFIG, CARRIED_FILES, CONFIG, TOKENIZER_SETTINGS, WEIGHTS
from cutaway.errors import CutawayError, listing
from cutaway.training.data.corpus import CORPUS, CORPUS_FILES
from cutaway.training.run.checkpoints import CHECKPOINTS, checkpoint_files
from cutaway.training.run.model_card import CARD, DIAGRAM, is_generated_card
from cutaway.training.run.record import Record
from cutaway.training.run.result import METRICS, RECORD, read_record

_IN_EVERY_MODEL = (CONFIG, WEIGHTS, "tokenizer.json", "tokenizer_config.json", CARD, DIAGRAM)
# A run may not write these, but they would change the meaning of the model beside them.
_READ_WITH_A_MODEL = (*TOKENIZER_SETTINGS, ADAPTER_CONFIG, *CARRIED_FILES)


def model_files(folder: Path, record: Record) -> list[str]:
    """The files of the run's model, tokenizer and card."""
    if record.model_files is not None:
        return list(record.model_files)
    # Format 1 kept no list. It copied side files only from a model that it fine-tuned.
    return _existing(folder, _IN_EVERY_MODEL + (() if record.plan["from_scratch"] else CARRIED_FILES))


def run_files(folder: Path) -> list[str]:
    """All files of the run in this folder, if it holds one, with config.json first and run.json last.

    Deleting them in this order never leaves something that opens as a model, or files without their record.
    """
    if not os.path.lexists(folder / RECORD):
        return []
    model = sorted(model_files(folder, read_record(folder)), key=lambda name: name != CONFIG)
    names = [*model, *checkpoint_files(folder), *CORPUS_FILES, METRICS, RECORD]
    return [
        name
        for name in names
        if (folder / name).is_file() and (name != CARD or is_generated_card(folder / name))
    ]


def check_room_for_a_run(folder: Path) -> None:
    """Refuses a folder in which a new run would replace one of the user's files, or be changed by one."""
    reserved = [*_IN_EVERY_MODEL, *_READ_WITH_A_MODEL, METRICS]
    if not os.path.lexists(folder / RECORD):
        reserved += [CHECKPOINTS, CORPUS]
    check_replaceable(folder, [*_existing(folder, reserved), *CORPUS_FILES])


def check_replaceable(folder: Path, names: Collection[str]) -> None:
    """Refuses to write these files if any of them, or a file in place of its folder, is the user's."""
    ours = set(run_files(folder))
    theirs = [name for name in names if name not in ours and os.path.lexists(folder / name)]
    parents = {parent.as_posix() for name in names for parent in Path(name).parents}
    theirs += [name for name in parents if os.path.lexists(folder / name) and not (folder / name).is_dir()]
    if theirs:
        found = listing(dict.fromkeys(theirs))
        fault = (
            f"holds {found}, which its run did not write"
            if ours
            else f"is not a training run, but holds {found}"
        )
        raise CutawayError(
            f"{folder} {fault}. A run needs those names for its own files. Move them, or choose another "
            "folder."
        )


def _existing(folder: Path, patterns: Iterable[str]) -> list[str]:
    names = []
    for pattern in patterns:
        paths = sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
        names += [path.relative_to(folder).as_posix() for path in paths if os.path.lexists(path)]
    return names
