"""One text's views, as the flags of `inspect` ask for them."""

import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutaway.analysis.contributions import contributions
from cutaway.analysis.lens import lens
from cutaway.analysis.patching import patch
from cutaway.analysis.predictions import Predictions, predictions
from cutaway.analysis.results import ShownAsHeatMap
from cutaway.analysis.routing import routing
from cutaway.analysis.tokens import prediction_positions
from cutaway.analysis.trace import HeatMap, Trace, trace
from cutaway.cli.terminal import progress
from cutaway.errors import CutawayError, listing
from cutaway.io.arrays import save_arrays
from cutaway.model import Model
from cutaway.tasks.paths import places

if TYPE_CHECKING:
    from cutaway.cli.commands.inspect import Request


class Inspection:
    def __init__(self, model: Model, request: "Request", text: str, pair: str | None) -> None:
        self._model, self._runner, self._asked = model, model._runner, request
        self._text, self._pair = self._with_own_mask(text), pair and self._with_own_mask(pair)
        self._edits = dict.fromkeys(request.ablate, 0.0)
        self._span = self._runner.span(self._text, self._pair, edits=self._edits)
        self._shown = list(dict.fromkeys(map(str, places(model.architecture, request.show))))
        self._top_k = 5 if request.top_k is None else request.top_k
        self._positions = None if request.position is None else [request.position]

    def _with_own_mask(self, text: str) -> str:
        """With [MASK] and <mask> replaced by the model's own mask token, as `fill` does."""
        if self._model.architecture.head != "masked":
            return text
        mask = self._runner.tokenizer.decode([self._runner.mask_id])
        return re.sub(r"\s*(\[MASK\]|<mask>)", lambda found: mask, text)

    def views(self) -> dict[str, ShownAsHeatMap]:
        """The views that were asked for. Each is under its key in JSON, or a box's under its path."""
        asked, runner, span = self._asked, self._runner, self._span
        if not asked.views:
            return self._overview()
        views: dict[str, ShownAsHeatMap] = {path: self._trace.heat_map(path) for path in self._shown}
        if asked.lens:
            views["lens"] = lens(runner, span, self._top_k, None, self._positions, asked.token)
        if asked.contributions:
            views["contributions"] = contributions(runner, span, asked.token, asked.against, asked.position)
        if asked.routing:
            views["routing"] = routing(runner, span)
        if asked.patch is not None:
            source, over = (
                runner.span(self._with_own_mask(asked.patch), self._pair),
                asked.over or "positions",
            )
            with progress("patches") as update:
                views["patching"] = patch(
                    runner, span, source, over, None, asked.token, asked.against, asked.position, update
                )
        return views

    def _overview(self) -> dict[str, ShownAsHeatMap]:
        runner, span, head = self._runner, self._span, self._model.architecture.head
        if head == "none" and self._edits:
            raise CutawayError(
                f"{runner.name} has no head, so there are no predictions to compare. "
                "Add --show PATH to see a value after the ablation."
            )
        if head == "none":  # it predicts nothing, so its last states stand in
            path = self._model.architecture.hidden_path
            return {path: trace(runner, span, path).heat_map(path)}
        change = f"zeroing {listing(self._edits)}"
        views: dict[str, ShownAsHeatMap] = {
            "predictions": predictions(runner, span, self._asked.top_k, self._positions, change)
        }
        if head in ("next-token", "masked") and not self._edits and runner.architecture.head_is_per_token:
            views["lens"] = lens(
                runner, span, min(self._top_k, 3), None, self._positions or prediction_positions(runner, span)
            )
        return views

    @cached_property
    def _trace(self) -> Trace:
        return trace(self._runner, self._span, self._shown or "**")

    def completions(self) -> dict[str, str]:
        if self._asked.max_tokens is None:
            return {}
        runs = {"before": {}, "after": self._edits} if self._edits else {"continues": {}}
        # Both runs draw the same random numbers, so that only the ablation tells them apart.
        sampling: dict[str, Any] = {"seed": 0} | self._sampling()
        return {
            name: self._model.generate(self._span.ids, edits=edits, **sampling).text
            for name, edits in runs.items()
        }

    def _sampling(self) -> dict[str, Any]:
        return {"temperature": 0.0} | self._settings("max_tokens", "temperature", "seed")

    def _settings(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self._asked, name) for name in self._asked.given(*names)}

    def record(self) -> dict[str, Any]:
        ids = list(self._span.ids)
        record: dict[str, Any] = {"tokens": list(map(self._runner.token_name, ids)), "token_ids": ids}
        if self._edits:
            record["ablated"] = list(self._edits)
        for name, view in self.views().items():
            if isinstance(view, HeatMap):
                record.setdefault("values", {})[name] = view.value
            else:
                record[name] = view.rows if isinstance(view, Predictions) else view
        return record | ({"completions": texts} if (texts := self.completions()) else {})

    def save(self, output: Path) -> None:
        asked, suffix = self._asked, output.suffix.lower()
        if suffix == ".html":
            settings = self._settings("layers", "max_page_mb")
            settings |= self._sampling() if asked.max_tokens is not None else {}
            self._model.inspect(self._text, self._pair, edits=self._edits, **settings).save(output)
        elif suffix == ".npz" and not asked.views:
            self._trace.save(output)
        elif suffix == ".npz" and asked.show:
            tokens = {"token_ids": self._trace.token_ids, "tokens": self._trace.tokens}
            save_arrays(output, {path: self._trace[path] for path in self._shown} | tokens)
        elif len(self._shown) > 1:
            raise CutawayError(
                f"A picture holds one value, but --show names {len(self._shown):,}: {listing(self._shown)}. "
                "Name one, or write an .npz file."
            )
        else:
            list(self.views().values())[-1].save(output)
