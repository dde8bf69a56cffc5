"""Choosing the next token from its logits."""

import math

import numpy as np
from numpy.typing import NDArray

from cutaway.backends.native.scores import highest
from cutaway.backends.protocol import Floats
from cutaway.errors import CutawayError
from cutaway.tasks.generation.options import Options

# The vocabulary is searched in blocks of this many tokens: first for the right block, then inside it.
# That is quicker than a sort or a running sum over the whole vocabulary.
_BLOCK = 256

ALL_BANNED = "Every token is banned as the next one. Raise `no_repeat_ngram`, or lower `min_tokens`."


def check_finite(highest_logit: float) -> None:
    if not math.isfinite(highest_logit):
        raise CutawayError(
            f"The model's logits are {highest_logit}. Either its weights are damaged, or an edit made a "
            "value too large."
        )


def likeliest(logits: Floats, count: int) -> NDArray[np.intp]:
    """The ids of the `count` highest logits, the highest first. Of equal ones, the lowest id is first."""
    check_finite(logits.max())
    return np.array(highest(logits, count), np.intp)


def _nth_highest(values: Floats, rank: int) -> float:
    place = len(values) - min(max(rank, 1), len(values))
    return float(np.partition(values, place)[place])


class Sampler:
    """Chooses one sequence's tokens. It has its own random stream, so no other sequence affects it.

    The options are applied in this order: temperature, top-k, top-p and min-p.
    """

    def __init__(self, options: Options, sample: int = 0) -> None:
        """`options` must come from `checked`. Each `sample` of one seed gets a different stream."""
        self.options = options
        self._random = np.random.default_rng(np.random.SeedSequence(options["seed"], spawn_key=[sample]))

    def choose(self, logits: Floats) -> int:
        """The next token. It works in place, so `logits` is spoilt afterwards."""
        token = int(logits.argmax())
        if logits[token] == -math.inf:
            raise CutawayError(ALL_BANNED)
        check_finite(logits[token])
        return self._sample(logits, logits[token]) if self.options["temperature"] else token

    def _sample(self, logits: Floats, top: float) -> int:
        options, tokens = self.options, None
        if (top_k := options["top_k"]) and top_k < len(logits):
            tokens = np.flatnonzero(logits >= _nth_highest(logits, top_k))
            logits = logits[tokens]
        with np.errstate(over="ignore", under="ignore"):
            logits -= top
            logits /= np.float32(min(max(options["temperature"], 1e-30), 1e30))
            weights = np.exp(logits, out=logits)  # the largest is 1
        nucleus = options["top_p"] * float(weights.sum()) if options["top_p"] < 1 else None
        if options["min_p"]:
            weights *= weights >= options["min_p"]
        # Top-p by rejection, which needs no sorting. A drawn token is in the nucleus if the likelier tokens
        # weigh less than the nucleus does. Otherwise, drop it and every token that is no likelier, since
        # they are all outside too, and draw again.
        while True:
            place = self._draw(weights)
            if nucleus is None or weights[place] == 1:
                break
            weights *= weights > weights[place]
            if weights.sum() < nucleus:
                break
        return place if tokens is None else int(tokens[place])

    def _draw(self, weights: Floats) -> int:
        start = _BLOCK * self._draw_among(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._draw_among(weights[start : start + _BLOCK])

    def _draw_among(self, weights: Floats) -> int:
        running = np.cumsum(weights, dtype=np.float64)
        # The point is above 0 and at most the total, so it never falls on a weight of 0.
        return int(np.searchsorted(running, (1 - self._random.random()) * running[-1]))
