"""Choosing the next token from its logits."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cutaway.backends.protocol import Floats
from cutaway.errors import CutawayError, check_count, check_number

# The vocabulary is searched in blocks of this many tokens: first for the right block, then inside it.
# That is quicker than a sort or a running sum over the whole vocabulary.
_BLOCK = 256


@dataclass(frozen=True)
class Sampling:
    """How a token is chosen. The order is: the penalties, the bias, temperature, top-k, top-p, min-p."""

    temperature: float = 0.8  # 0 is greedy
    top_k: int | None = None  # None or 0 keeps every token
    top_p: float = 0.95
    min_p: float = 0.0
    repetition_penalty: float = 1.0  # divides the logits of the prompt's tokens and the chosen ones
    presence_penalty: float = 0.0  # taken from the logit of each token that has been chosen
    frequency_penalty: float = 0.0  # the same, for each time that it was
    logit_bias: Mapping[int, float] | None = None  # by token id
    seed: int | None = None

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature, 0)
        check_number("top_p", self.top_p, 0, 1)
        check_number("min_p", self.min_p, 0, 1)
        check_number("repetition_penalty", self.repetition_penalty, 0.001, 1000)
        check_number("presence_penalty", self.presence_penalty, -2, 2)
        check_number("frequency_penalty", self.frequency_penalty, -2, 2)
        if not isinstance(self.logit_bias, Mapping | None):
            raise CutawayError(f"logit_bias must map token ids to numbers, but is {self.logit_bias!r:.60}.")
        for token, bias in (self.logit_bias or {}).items():
            check_count("A token id in logit_bias", token, 0)
            check_number("A value in logit_bias", bias, -100, 100)
        for name in ("top_k", "seed"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 0)
                object.__setattr__(self, name, int(getattr(self, name)))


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
    """Chooses one sequence's tokens. It has its own random stream, so no other sequence affects it."""

    def __init__(
        self, sampling: Sampling, prompt: Collection[int], banned: list[int], sample: int = 0
    ) -> None:
        """Each `sample` of one seed gets a different stream."""
        self.sampling = sampling
        self._seen = set(prompt if sampling.repetition_penalty != 1 else ())
        self._chosen = Counter[int]()
        self._banned = np.array(banned, np.int64)
        self._bias = _as_arrays(sampling.logit_bias or {})
        self._random = np.random.default_rng(np.random.SeedSequence(sampling.seed, spawn_key=[sample]))

    def choose(self, logits: Floats) -> int:
        """The next token. It works in place, so `logits` is spoilt afterwards."""
        self._adjust(logits)
        token = int(logits.argmax())
        check_finite(logits[token])
        if self.sampling.temperature:
            token = self._sample(logits, logits[token])
        self._seen.add(token)
        self._chosen[token] += 1
        return token

    def _adjust(self, logits: Floats) -> None:
        sampling = self.sampling
        if (penalty := sampling.repetition_penalty) != 1:
            seen = np.fromiter(self._seen, np.int64)
            logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        if sampling.presence_penalty or sampling.frequency_penalty:
            chosen, counts = _as_arrays(self._chosen)
            logits[chosen] -= sampling.presence_penalty + sampling.frequency_penalty * counts
        if sampling.logit_bias:
            logits[self._bias[0]] += self._bias[1]
        logits[self._banned] = -np.inf

    def _sample(self, logits: Floats, highest: float) -> int:
        sampling, tokens = self.sampling, None
        if sampling.top_k and sampling.top_k < len(logits):
            tokens = np.flatnonzero(logits >= _nth_highest(logits, sampling.top_k))
            logits = logits[tokens]
        with np.errstate(over="ignore", under="ignore"):
            logits -= highest
            logits /= np.float32(min(max(sampling.temperature, 1e-30), 1e30))
            weights = np.exp(logits, out=logits)  # the largest is 1
        nucleus = sampling.top_p * float(weights.sum()) if sampling.top_p < 1 else None
        if sampling.min_p:
            weights *= weights >= sampling.min_p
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
