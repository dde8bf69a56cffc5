"""`Run`: the settings and results of a training run, read from its folder."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cutaway.errors import CutawayError
from cutaway.training.metrics import Progress, logged
from cutaway.training.run.record import Record

RECORD, METRICS = "run.json", "metrics.jsonl"


@dataclass(frozen=True, repr=False)
class Run:
    """What `train` returns. It can be used as a path, so `cutaway.load(run)` opens the trained model.

    Attributes:
        folder: The run's output folder.
    """

    folder: Path

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __repr__(self) -> str:
        loss = "" if self.val_loss is None else f", held-out loss {self.val_loss:.4f}"
        return f"<Run {self.folder}: {self.steps:,} of {self._record.plan['steps']:,} steps{loss}>"

    @cached_property
    def _record(self) -> Record:
        return read_record(self.folder)

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """A dictionary of measurements for each step so far, from step 0: the lines of metrics.jsonl."""
        return list(logged(self.folder / METRICS))

    @cached_property
    def _latest(self) -> dict[str, Any]:
        return Progress.of(self.folder / METRICS).latest

    @property
    def settings(self) -> dict[str, Any]:
        """The options that decide the result, by name: those that were given and those that were chosen."""
        return self._record.settings

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return int(self._latest.get("step", 0))

    @property
    def finished(self) -> bool:
        """Whether all of the planned steps have been taken."""
        return self.steps == self._record.plan["steps"]

    @property
    def val_loss(self) -> float | None:
        """The latest held-out loss, in nats a target. It covers a sample until the run has finished."""
        return self._latest.get("val_loss")

    @property
    def val_accuracy(self) -> float | None:
        """The share of the held-out rows that a classifier got right, and None for any other model."""
        return self._latest.get("val_accuracy")


def check_unused(folder: Path) -> None:
    if os.path.exists(folder / RECORD):
        read_record(folder)  # it may be another program's file
        raise CutawayError(
            f"{folder} already holds a run. Pass `resume=True` to continue it or `overwrite=True` to replace "
            "it, or choose another folder."
        )


def read_record(folder: Path) -> Record:
    if not (folder / RECORD).exists():
        fault = f"has no {RECORD}, so it is not a training run" if folder.is_dir() else "is not a folder"
        raise CutawayError(f"{folder} {fault}. Name the output of cutaway train.")
    return Record.read(folder / RECORD)
