"""Choosing the next token from its logits."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from cutaway.backends.protocol import Floats
from cutaway.errors import CutawayError
from cutaway.tasks.generation.options import Options

# The vocabulary is searched in blocks of this many tokens: first for the right block, then inside it.
# That is quicker than a sort or a running sum over the whole vocabulary.
_BLOCK = 256


def check_finite(highest_logit: float) -> None:
    if not math.isfinite(highest_logit):
        raise CutawayError(
            f"The model's logits are {highest_logit}. Either its weights are damaged, or an edit made a "
            "value too large."
        )


def likeliest(logits: Floats, count: int) -> NDArray[np.intp]:
    """The ids of the `count` highest logits, the highest first. Of equal ones, the lowest id is first."""
    peaks = np.maximum.reduceat(logits, np.arange(0, len(logits), _BLOCK))
    check_finite(peaks.max())
    # A peak is a block's highest logit. At least `count` tokens reach the count-th highest peak, so any
    # token below that peak can be left out before sorting.
    bounds = peaks if count <= len(peaks) else logits
    tokens = np.flatnonzero(logits >= _nth_highest(bounds, count))
    return tokens[np.argsort(-logits[tokens], kind="stable")[:count]]


def _nth_highest(values: Floats, rank: int) -> float:
    place = len(values) - min(max(rank, 1), len(values))
    return float(np.partition(values, place)[place])


class Sampler:
    """Chooses one sequence's tokens. It has its own random stream, so no other sequence affects it.

    The options are applied in this order: the penalties, the bias, temperature, top-k, top-p and min-p.
    """

    def __init__(self, options: Options, prompt: Collection[int], banned: list[int], sample: int = 0) -> None:
        """`options` must come from `checked`. Each `sample` of one seed gets a different stream."""
        self.options = options
        self._seen = set(prompt if options["repetition_penalty"] != 1 else ())
        self._chosen = Counter[int]()
        self._banned = np.array(banned, np.int64)
        self._bias = _as_arrays(options["logit_bias"] or {})
        self._random = np.random.default_rng(np.random.SeedSequence(options["seed"], spawn_key=[sample]))

    def choose(self, logits: Floats) -> int:
        """The next token. It works in place, so `logits` is spoilt afterwards."""
        self._adjust(logits)
        token = int(logits.argmax())
        check_finite(logits[token])
        if self.options["temperature"]:
            token = self._sample(logits, logits[token])
        self._seen.add(token)
        self._chosen[token] += 1
        return token

    def _adjust(self, logits: Floats) -> None:
        options = self.options
        if (penalty := options["repetition_penalty"]) != 1:
            seen = np.fromiter(self._seen, np.int64)
            logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        if options["presence_penalty"] or options["frequency_penalty"]:
            chosen, counts = _as_arrays(self._chosen)
            logits[chosen] -= options["presence_penalty"] + options["frequency_penalty"] * counts
        if options["logit_bias"]:
            logits[self._bias[0]] += self._bias[1]
        logits[self._banned] = -np.inf

    def _sample(self, logits: Floats, highest: float) -> int:
        options, tokens = self.options, None
        if (top_k := options["top_k"]) and top_k < len(logits):
            tokens = np.flatnonzero(logits >= _nth_highest(logits, top_k))
            logits = logits[tokens]
        with np.errstate(over="ignore", under="ignore"):
            logits -= highest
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


def _as_arrays(by_token: Mapping[int, float]) -> tuple[NDArray[np.int64], Floats]:
    return np.fromiter(by_token, np.int64), np.fromiter(by_token.values(), np.float32)
