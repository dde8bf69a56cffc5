"""A run's folder, as those who read it see it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cutaway.errors import CutawayError
from cutaway.training.run.metrics import Progress, logged
from cutaway.training.run.record import Record

RECORD, METRICS = "run.json", "metrics.jsonl"


@dataclass(frozen=True, repr=False)
class Run:
    """What train returns. It is a path too, so `cutaway.load(run)` opens its model."""

    folder: Path

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __repr__(self) -> str:
        loss = "" if self.val_loss is None else f", held-out loss {self.val_loss:.4f}"
        return f"<Run {self.folder}: {self.steps:,} of {self._record.plan.steps:,} steps{loss}>"

    @cached_property
    def _record(self) -> Record:
        return read_record(self.folder)

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl, but for a last one that is still being written."""
        return list(logged(self.folder / METRICS))

    @cached_property
    def _latest(self) -> dict[str, Any]:
        return Progress.of(self.folder / METRICS).latest

    @property
    def settings(self) -> dict[str, Any]:
        """Those that were given, and those that were chosen."""
        return self._record.settings

    @property
    def steps(self) -> int:
        """How many have been taken."""
        return int(self._latest.get("step", 0))

    @property
    def finished(self) -> bool:
        return self.steps == self._record.plan.steps

    @property
    def val_loss(self) -> float | None:
        """The latest. Once the run has finished, it covers all that was held out."""
        return self._latest.get("val_loss")

    @property
    def val_accuracy(self) -> float | None:
        return self._latest.get("val_accuracy")


def check_unused(folder: Path) -> None:
    if os.path.exists(folder / RECORD):
        raise CutawayError(
            f"{folder} already holds a run. Pass --resume to continue it or --overwrite to replace it, or "
            "choose another folder."
        )


def read_record(folder: Path) -> Record:
    if not (folder / RECORD).exists():
        fault = f"has no {RECORD}, so it is not a training run" if folder.is_dir() else "is not a folder"
        raise CutawayError(f"{folder} {fault}. Name the output of cutaway train.")
    return Record.read(folder / RECORD)
