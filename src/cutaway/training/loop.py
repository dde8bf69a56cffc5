"""The training loop: step, save, validate and log, until the end or a signal."""

import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.training import metrics
from cutaway.training.data.examples import Split
from cutaway.training.metrics import MetricsLine
from cutaway.training.reports.progress import ProgressReport
from cutaway.training.reports.samples import sample
from cutaway.training.run.checkpoints import list_checkpoints, load_training_state, save_training_state
from cutaway.training.run.folder import export
from cutaway.training.run.record import Record
from cutaway.training.run.result import METRICS
from cutaway.training.signals import Signals, Stopped
from cutaway.training.trainer import NotFiniteError, Trainer

VALIDATIONS = 10
# Examples that are validated on, for each that is trained on. With no backward pass, they cost about 5%.
_VALIDATED_SHARE = 0.15
_SHORTEST_WAIT, _LONGEST_WAIT = 30, 1800  # seconds between saves
_SAVING_SHARE = 0.02  # the share of a run's time that may go on saving
_LARGEST_SAMPLED = 2e9  # parameters; a larger model is too slow to show samples from


@dataclass
class Loop:
    folder: Path
    record: Record
    model: Checkpoint  # with no weights
    trainer: Trainer
    data: Split
    held_out: Split
    report: ProgressReport
    signals: Signals
    saved: int = 0  # the step of the latest checkpoint
    _began: float = field(default_factory=time.monotonic)
    _next_save: float = field(default_factory=lambda: time.monotonic() + _SHORTEST_WAIT)

    def run(self) -> None:
        """A step is logged after its checkpoint is saved, so the checkpoint keeps the step's metrics too."""
        line = self._first_line()
        while True:
            self._log(line, self._validation(line) if self._validates(line["step"]) else {})
            if line["step"] == self.record.plan["steps"]:
                return
            line = self.trainer.step(line["step"] + 1, self.data) | {"seconds": self._seconds()}
            self.report.step(line)
            self._save_if_due(line)

    def _first_line(self) -> MetricsLine:
        """The metrics of step 0, or those of the latest checkpoint, which is loaded."""
        ranks = self.trainer.ranks
        if not ranks.on_rank_zero(lambda: list_checkpoints(self.folder)):
            ranks.on_rank_zero(lambda: metrics.truncate(self.folder / METRICS, 0))
            return {"step": 0, "loss": self._training_loss(self.record.plan["batch_size"]), "seconds": 0.0}
        state = load_training_state(self.folder, self.trainer)
        ranks.on_rank_zero(lambda: metrics.truncate(self.folder / METRICS, state["logged_bytes"]))
        line: MetricsLine = state["line"]
        self.saved, self._began = line["step"], time.monotonic() - line["seconds"]
        self.report.say(f"Resuming after step {self.saved:,}.")
        self._export(line)  # the process may have ended between the checkpoint and the model
        return line

    def _training_loss(self, examples: int) -> float:
        some = range(min(len(self.data), examples))
        return float(self.trainer.validate(self.data, some, lambda share: None)["val_loss"])

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def _validates(self, step: int) -> bool:
        steps = self.record.plan["steps"]
        return step * VALIDATIONS // steps > (step - 1) * VALIDATIONS // steps

    def _validation(self, line: MetricsLine) -> MetricsLine:
        """Measures an evenly spaced sample, the same each time, and at the last step all that is held out."""
        plan, count = self.record.plan, len(self.held_out)
        wanted = max(
            plan["batch_size"], round(_VALIDATED_SHARE * plan["batch_size"] * plan["steps"] / VALIDATIONS)
        )
        every = 1 if line["step"] == plan["steps"] else max(1, round(count / wanted))

        def between(share: float) -> None:
            self.report.validating(share)
            self._stop_if_told(line)

        measures = self.trainer.validate(self.held_out, range(0, count, every), between)
        if not math.isfinite(measures["val_loss"] + line["loss"]):
            raise NotFiniteError(f"At step {line['step']:,} the held-out loss is {measures['val_loss']}")
        return measures

    def _log(self, line: MetricsLine, measures: MetricsLine) -> None:
        self.trainer.ranks.on_rank_zero(lambda: metrics.append_line(self.folder / METRICS, line | measures))
        if measures:
            self.report.validated(line | measures, self._sample() if line["step"] else None)

    def _sample(self) -> str | None:
        objective = self.record.plan["objective"]
        if (
            self.report.quiet
            or objective == "classify"
            or self.record.model.parameter_count > _LARGEST_SAMPLED
        ):
            return None
        model = replace(self.model, weights=self.trainer.weights())
        if not self.trainer.ranks.is_main:
            return None
        try:
            return sample(model, objective, self.held_out, torch.get_num_threads())
        except Exception as error:  # a sample is never worth the run
            return f"There is no sample: {error!r}"

    def _save_if_due(self, line: MetricsLine) -> None:
        step, every = line["step"], self.trainer.hardware["save_every"]
        late = not every and self.trainer.ranks.all_gather(time.monotonic() > self._next_save).any()
        if late or step == self.record.plan["steps"] or (every and step % every == 0):
            self._save(line)
        self._stop_if_told(line)

    def _stop_if_told(self, line: MetricsLine) -> None:
        if number := int(self.trainer.ranks.all_gather(self.signals.received).max()):
            if line["step"] > self.saved:
                self.report.say("Saving before stopping.")
                self._save(line)
            self.report.say(f"Stopped after step {line['step']:,}.")
            raise Stopped(number)

    def _save(self, line: MetricsLine) -> None:
        start = time.monotonic()
        # The latest update has not been tried yet, and weights that give NaN must not replace good ones.
        if not math.isfinite(loss := self._training_loss(self.trainer.ranks.size)):
            raise NotFiniteError(f"After step {line['step']:,} the loss is {loss}")
        logged = self.trainer.ranks.on_rank_zero(lambda: metrics.synced_size(self.folder / METRICS))
        save_training_state(
            self.folder, self.trainer, {"step": line["step"], "line": line, "logged_bytes": logged}
        )
        self.saved = line["step"]
        self._export(line)
        wait = (time.monotonic() - start) / _SAVING_SHARE
        self._next_save = time.monotonic() + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)

    def _export(self, line: MetricsLine) -> None:
        model = replace(self.model, weights=self.trainer.weights())
        self.trainer.ranks.on_rank_zero(lambda: export(self.folder, line, model))
