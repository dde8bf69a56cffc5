"""Choosing the next token from its logits."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real

import numpy as np

from cutaway.backends.protocol import Floats
from cutaway.errors import CutawayError, check_count


@dataclass(frozen=True)
class Sampling:
    """Applied in this order: the penalty, temperature, top-k, top-p, min-p."""

    temperature: float = 0.8  # 0 is greedy
    top_k: int | None = None  # None or 0 keeps every token
    top_p: float = 0.95
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        _check_range("temperature", self.temperature, 0, math.inf)
        _check_range("top_p", self.top_p, 0, 1)
        _check_range("min_p", self.min_p, 0, 1)
        _check_range("repetition_penalty", self.repetition_penalty, 0.001, 1000)
        for name in ("top_k", "seed"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 0)
                object.__setattr__(self, name, int(getattr(self, name)))


def _check_range(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        wanted = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise CutawayError(f"{name} must be a number {wanted}, not {value!r}.")


class Sampler:
    """One sequence's choices. It has a random stream of its own, so no other sequence affects it."""

    def __init__(self, sampling: Sampling, prompt: Collection[int], banned: list[int]) -> None:
        self.sampling = sampling
        self._seen = set(prompt)
        self._banned = np.array(banned, np.int64)
        self._random = np.random.default_rng(sampling.seed) if sampling.temperature else None

    def choose(self, logits: Floats) -> int:
        """May change `logits`."""
        if (penalty := self.sampling.repetition_penalty) != 1:
            seen = np.fromiter(self._seen, np.int64)
            logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        logits[self._banned] = -np.inf
        token = int(logits.argmax())
        if not math.isfinite(logits[token]):
            raise CutawayError(f"The model's logits are {logits[token]}. Its weights are probably damaged.")
        if self._random:
            tokens, weights = self._candidates(logits, logits[token])
            running = np.cumsum(weights, dtype=np.float64)
            token = int(tokens[np.searchsorted(running, self._random.random() * running[-1])])
        self._seen.add(token)
        return token

    def _candidates(self, logits: Floats, highest: float) -> tuple[np.ndarray, Floats]:
        """The tokens that the filters leave, with weights of which the largest is 1."""
        sampling = self.sampling
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits - highest) / np.float32(min(max(sampling.temperature, 1e-30), 1e30)))
        if sampling.top_k and sampling.top_k < len(weights):
            weights[logits < np.partition(logits, -sampling.top_k)[-sampling.top_k]] = 0
        floor = max(sampling.min_p, 1e-37)
        if sampling.top_p < 1:
            # All of the tokens below this weight together lie outside top-p, so they need no sorting.
            total = float(weights.sum())
            likely = np.sort(weights[weights >= min(1, total * (1 - sampling.top_p) / len(weights))])[::-1]
            enough = np.searchsorted(np.cumsum(likely, dtype=np.float64), total * sampling.top_p)
            floor = max(floor, likely[min(int(enough), len(likely) - 1)])
        tokens = np.flatnonzero(weights >= floor)
        return tokens, weights[tokens]
