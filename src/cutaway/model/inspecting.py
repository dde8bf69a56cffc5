"""The methods of a Model that look inside it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Unpack

from cutaway.tasks.edits import Edits
from cutaway.tasks.generation.options import Options
from cutaway.tasks.runner import Input, Runner, TokenIds

# Each method imports its own analysis, since all of them together would slow every start.
if TYPE_CHECKING:
    from cutaway.analysis.contributions import Contributions
    from cutaway.analysis.lens import Lens
    from cutaway.analysis.patching import Over, Patching
    from cutaway.analysis.predictions import Predictions
    from cutaway.analysis.routing import Routing
    from cutaway.analysis.trace import Trace
    from cutaway.views.explorer.page import Page


class Inspecting:
    """Traces, the explorer and the analyses."""

    _runner: Runner

    def trace(
        self,
        text: Input,
        keep: str | Sequence[str] = "**",
        *,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Trace":
        """The values at the paths in `keep`, where * stands for one part of a path and ** for any number.

        `edits` replaces values during the run. For each path or pattern it holds a number, an array, or
        a function from the old value to the new one, which may also take `positions`.

        For an encoder-decoder, here and in every way to look inside, `text` is the source and `target` is
        what the decoder reads, as in `logits`.
        """
        from cutaway.analysis.trace import trace

        return trace(self._runner, self._runner.span_to_inspect(text, pair, segments, edits, target), keep)

    def inspect(
        self,
        text: Input,
        pair: str | None = None,
        *,
        segments: TokenIds | None = None,
        target: Input | None = None,
        layers: Sequence[int] | str | None = None,
        max_page_mb: float = 64,
        **options: Unpack[Options],
    ) -> "Page":
        """The explorer: one offline page, which shows itself in a notebook and has `.save(path)`.

        It holds every value of `layers`, or of as many as fit in `max_page_mb` megabytes. With `max_tokens`
        it steps through generation, which is greedy unless `temperature` is given. The other options,
        `edits` among them, are those of `generate`. An encoder-decoder that is given no `target`
        generates one.
        """
        from cutaway.views.explorer.page import explore

        return explore(
            self._runner,
            text,
            pair,
            segments=segments,
            target=target,
            layers=layers,
            max_page_mb=max_page_mb,
            **options,
        )

    def predictions(
        self,
        text: Input,
        top_k: int | None = None,
        *,
        positions: int | Sequence[int] | None = None,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Predictions":
        """The likeliest tokens or labels, with their probabilities both before and after any `edits`.

        By default they are read at the last token, or at each mask. `top_k` is by default 5, or 1 if there
        are more than four positions.
        """
        from cutaway.analysis.predictions import predictions

        span = self._runner.span_to_inspect(text, pair, segments, edits, target)
        return predictions(self._runner, span, top_k, positions, edits)

    def lens(
        self,
        text: Input,
        top_k: int = 5,
        *,
        paths: str | Sequence[str] | None = None,
        positions: int | Sequence[int] | None = None,
        token: str | int | None = None,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Lens":
        """The `top_k` tokens that each layer's output gives through the final norm and the head.

        It also follows one token through the layers: `token`, or the model's own prediction.
        """
        from cutaway.analysis.lens import lens

        span = self._runner.span_to_inspect(text, pair, segments, edits, target)
        return lens(self._runner, span, top_k, paths, positions, token)

    def contributions(
        self,
        text: Input,
        token: str | int | None = None,
        against: str | int | None = None,
        *,
        position: int | None = None,
        center: bool = True,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Contributions":
        """What each sublayer and head adds directly to the logit of `token`, by default the likeliest.

        From that logit it subtracts that of `against`, or else the mean of them all, unless `center` is off.
        """
        from cutaway.analysis.contributions import contributions

        span = self._runner.span_to_inspect(text, pair, segments, edits, target)
        return contributions(self._runner, span, token, against, position, center)

    def routing(
        self,
        text: Input,
        *,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Routing":
        """The experts that each mixture chose for each token, and their weights."""
        from cutaway.analysis.routing import routing

        return routing(self._runner, self._runner.span_to_inspect(text, pair, segments, edits, target))

    def patch(
        self,
        text: Input,
        source: Input,
        token: str | int | None = None,
        against: str | int | None = None,
        *,
        over: "Over" = "positions",
        paths: str | Sequence[str] | None = None,
        position: int | None = None,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        progress: Callable[[int, float | None], None] | None = None,
    ) -> "Patching":
        """Run `text` many times, each with one place's value taken from `source`, which has as many tokens.

        `over` is "positions", "heads" or "layers". The score is the logit of `token` minus that of
        `against`; by default they are the two prompts' own predictions.
        """
        from cutaway.analysis.patching import patch

        span, donor = (
            self._runner.span_to_inspect(one, pair, segments, target=target) for one in (text, source)
        )
        return patch(self._runner, span, donor, over, paths, token, against, position, progress)
