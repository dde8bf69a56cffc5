"""The training loop: step, save, validate and log, until the end or a signal."""

import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.errors import CutawayError
from cutaway.training.data.examples import Split
from cutaway.training.reports.model_card import write_card
from cutaway.training.reports.progress import Report
from cutaway.training.reports.samples import sample
from cutaway.training.run import folder as files
from cutaway.training.run.checkpoints import list_checkpoints, load_training_state, save_training_state
from cutaway.training.run.record import Record
from cutaway.training.signals import Signals, Stopped
from cutaway.training.trainer import Line, NotFiniteError, Trainer

VALIDATIONS = 10
# Examples that are validated on, for each that is trained on. One takes a third of the time.
_VALIDATED_SHARE = 0.15
_SHORTEST_WAIT, _LONGEST_WAIT = 30, 1800  # seconds between saves
_SAVING_SHARE = 0.02  # of the time
_LARGEST_SAMPLED = 2e9  # parameters


@dataclass
class Loop:
    folder: Path
    record: Record
    model: Checkpoint  # with no weights
    trainer: Trainer
    data: Split
    held_out: Split
    report: Report
    signals: Signals
    saved: int = 0  # the step of the latest checkpoint
    _began: float = field(default_factory=time.monotonic)
    _next_save: float = field(default_factory=lambda: time.monotonic() + _SHORTEST_WAIT)

    def run(self) -> None:
        """A step's line is logged after its checkpoint is saved, and so the checkpoint holds the line."""
        line, steps = self._first_line(), self.record.plan.steps
        try:
            while True:
                self._log(line, self._validation(line) if self._validates(line["step"]) else {})
                if line["step"] == steps:
                    return
                line = self.trainer.step(line["step"] + 1, self.data) | {"seconds": self._seconds()}
                self.report.step(line)
                self._save_if_due(line)
        except NotFiniteError as error:
            kept = (
                f"The model of step {self.saved:,} is kept in {self.folder}"
                if self.saved
                else "Nothing was saved"
            )
            raise CutawayError(
                f"{error}, so training has stopped. {kept}. Try a lower --lr than {self.record.plan.lr:g}, "
                "or a longer --warmup."
            ) from None
        except CutawayError as error:
            kept = f" The checkpoint of step {self.saved:,} is kept." if self.saved else ""
            raise CutawayError(f"{error}{kept} Once that is put right, pass --resume.") from None

    def _first_line(self) -> Line:
        ranks = self.trainer.ranks
        if not (found := ranks.on_rank_zero(lambda: list_checkpoints(self.folder))):
            ranks.on_rank_zero(lambda: files.cut_log(self.folder, 0))
            return {"step": 0, "loss": self._training_loss(self.record.plan.batch_size), "seconds": 0.0}
        state = load_training_state(found[-1], self.trainer)
        ranks.on_rank_zero(lambda: files.cut_log(self.folder, state["logged_bytes"]))
        line: Line = state["line"]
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
        steps = self.record.plan.steps
        return step * VALIDATIONS // steps > (step - 1) * VALIDATIONS // steps

    def _validation(self, line: Line) -> Line:
        """On an even sample that is the same each time, and at the end on all."""
        plan, count = self.record.plan, len(self.held_out)
        wanted = max(plan.batch_size, round(_VALIDATED_SHARE * plan.batch_size * plan.steps / VALIDATIONS))
        every = 1 if line["step"] == plan.steps else max(1, round(count / wanted))

        def between(share: float) -> None:
            self.report.validating(share)
            self._stop_if_told(line)

        measures = self.trainer.validate(self.held_out, range(0, count, every), between)
        if not math.isfinite(measures["val_loss"] + line["loss"]):
            raise NotFiniteError(f"At step {line['step']:,} the held-out loss is {measures['val_loss']}")
        return measures

    def _log(self, line: Line, measures: Line) -> None:
        self.trainer.ranks.on_rank_zero(lambda: files.log(self.folder, line | measures))
        if measures:
            self.report.validated(line | measures, self._sample() if line["step"] else None)

    def _sample(self) -> str | None:
        objective = self.record.plan.objective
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

    def _save_if_due(self, line: Line) -> None:
        step, every = line["step"], self.trainer.hardware.save_every
        late = not every and self.trainer.ranks.all_gather(time.monotonic() > self._next_save).any()
        if late or step == self.record.plan.steps or (every and step % every == 0):
            self._save(line)
        self._stop_if_told(line)

    def _stop_if_told(self, line: Line) -> None:
        if number := int(self.trainer.ranks.all_gather(self.signals.received).max()):
            if line["step"] > self.saved:
                self.report.say("Saving before stopping.")
                self._save(line)
            self.report.say(
                f"Stopped after step {line['step']:,}. To continue, repeat the command with --resume."
            )
            raise Stopped(number)

    def _save(self, line: Line) -> None:
        start = time.monotonic()
        # No pass has used these weights yet, and bad ones must not replace the last good model.
        if not math.isfinite(loss := self._training_loss(self.trainer.ranks.size)):
            raise NotFiniteError(f"After step {line['step']:,} the loss is {loss}")
        logged = self.trainer.ranks.on_rank_zero(lambda: files.settle_log(self.folder))
        save_training_state(
            self.folder, self.trainer, {"step": line["step"], "line": line, "logged_bytes": logged}
        )
        self.saved = line["step"]
        self._export(line)
        wait = (time.monotonic() - start) / _SAVING_SHARE
        self._next_save = time.monotonic() + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)

    def _export(self, line: Line) -> None:
        model = replace(self.model, weights=self.trainer.weights())

        def write() -> None:
            files.export(self.folder, model)
            write_card(self.folder, self.record, line)

        self.trainer.ranks.on_rank_zero(write)
