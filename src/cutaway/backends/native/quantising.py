"""Quantises weights to int8 or int4 with as little loss of accuracy as possible.

The product x · w is unchanged if x and w are rotated alike, or if x is scaled and w is scaled back. The
kernel multiplies each input by a factor, and rotates each group of 64 inputs with a Hadamard matrix, which
spreads outliers evenly. Here the weights are given the inverse of both steps before they are rounded.

In a vocabulary head, a few huge activations meet small weights, and all tokens share a large mean. So the
head's columns are also centred and scaled to one size. In other layers that does more harm than good.

Inputs that are usually large are scaled down and their weights up, which rounds those weights more finely.
calibration.py measures the inputs.

Some models keep huge values in a few channels of the residual stream, as BERT does in two. Those channels can
be found from the norms' weights, and a layer that reads a norm multiplies them in float32.
"""

from functools import cache

import numpy as np

from cutaway.backends.native._core import GROUP, WEIGHT_OCTET
from cutaway.backends.protocol import Floats
from cutaway.checkpoints.tensors import Array, widen

MOST_OUTLIERS = 4
_ROWS = 4096  # at a time, so that no whole matrix is ever held in float32


@cache
def _hadamard() -> Floats:
    """Returns the Hadamard matrix. It is symmetric, and its square is GROUP times the identity."""
    index = np.arange(GROUP)
    return np.where(np.bitwise_count(index[:, None] & index) % 2, np.float32(-1), np.float32(1))


def _signs(count: int) -> Floats:
    """Returns fixed pseudo-random signs. Without them, the rotation would put a group's mean in one entry."""
    index = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.where(np.bitwise_count(index) % 2, np.float32(-1), np.float32(1))


def column_statistics(weight: Array) -> tuple[Floats, Floats]:
    """Returns the mean and the standard deviation of each input's weights."""
    rows = weight.reshape(-1, weight.shape[-1])
    parts = [slice(start, start + _ROWS) for start in range(0, len(rows), _ROWS)]
    mean = np.sum([widen(rows[part]).sum(0) for part in parts], axis=0) / np.float32(len(rows))
    squares = np.sum([np.square(widen(rows[part]) - mean).sum(0) for part in parts], axis=0)
    return mean, np.sqrt(squares / np.float32(len(rows)))


def outlier_channels(norms: list[Floats]) -> list[int]:
    """Returns the channels that are far larger than the rest, on average over the norms.

    `norms` holds each norm's expected squared output, by channel.
    """
    relative = np.mean([squares / max(float(np.median(squares)), 1e-30) for squares in norms], axis=0)
    return [int(channel) for channel in np.argsort(-relative)[:MOST_OUTLIERS] if relative[channel] > 4]


def input_factors(depth: int, spread: Floats | None = None) -> Floats:
    """Returns the factors by which the kernel multiplies the inputs. The weights are divided by them.

    With `spread`, the standard deviation of each input's weights, they bring those weights to one size.
    """
    factors = _signs(depth)
    if spread is not None and (typical := float(spread.mean())):
        factors[: len(spread)] *= np.maximum(spread / typical, 1e-3)
    return factors


def balancing_factors(squares: Floats) -> Floats:
    """Returns the further factors that give the least error, for inputs of these mean squares."""
    typical = float(np.median(squares))
    if not 0 < typical < np.inf or not np.isfinite(squares).all():
        return np.ones_like(squares)
    factors: Floats = (squares / typical).clip(1e-2, 1e6) ** np.float32(-0.25)
    return factors


def _scales(rows: Floats) -> Floats:
    """Returns the smallest scale for each row that keeps its rounded weights within two bounds.

    Each weight must be within ±127, and each octet no longer than WEIGHT_OCTET. See Group in kernels.h.
    """
    peaks = np.maximum(np.abs(rows).max(1), np.float32(1e-30))
    squares = np.square(rows / peaks[:, None])
    pairs = (squares[:, ::2] + squares[:, 1::2]).reshape(len(rows), -1, 8)
    even, odd = (pairs[..., i] + pairs[..., i + 2] + pairs[..., i + 4] + pairs[..., i + 6] for i in (0, 1))
    longest = np.sqrt(np.maximum(even, odd).max(1))
    scales: Floats = peaks * np.maximum(1 / 127, longest / (WEIGHT_OCTET - 1.5))  # rounding adds up to √8 / 2
    return scales


def rotated(weight: Array, factors: Floats, mean: Floats | None) -> Floats:
    """Returns some rows of a matrix as the kernel meets them. An input whose factor is 0 is left out."""
    padded = np.zeros((len(weight), len(factors)), np.float32)
    padded[:, : weight.shape[1]] = widen(weight)
    if mean is not None:
        padded[:, : len(mean)] -= mean
    padded *= np.divide(1, factors * GROUP, out=np.zeros_like(factors), where=factors != 0)
    return (padded.reshape(-1, GROUP) @ _hadamard()).reshape(padded.shape)


def to_int8(rows: Floats) -> tuple[Array, Floats]:
    """Returns each weight plus 128 as a byte, and each row's scale."""
    scales = _scales(rows)
    rows /= scales[:, None]
    return (np.rint(rows) + 128).astype(np.uint8), scales


def to_int4(rows: Floats, refinements: int) -> tuple[Array, Array]:
    """Returns each weight plus 7.5, as rows × groups × GROUP, and the bits of each group's bfloat16 scale.

    After the rotation a group is close to normal, and for that the best of sixteen even steps is a third of
    its standard deviation. Each refinement fits the step to the levels that were chosen, and chooses again.
    """
    groups = rows.reshape(len(rows), -1, GROUP)
    peaks = np.maximum(groups.max(2), -groups.min(2)) + np.float32(1e-30)
    groups /= peaks[..., None]  # so that no square overflows
    steps: Floats = np.float32(0.335) * np.sqrt(_dots(groups, groups) / GROUP) + np.float32(1e-9)
    for _ in range(refinements):
        levels = _levels(groups, steps) - np.float32(7.5)
        steps = np.divide(_dots(groups, levels), _dots(levels, levels)) + np.float32(1e-9)
    bits = ((steps * peaks).view(np.uint32) + 0x8000) >> 16
    steps = np.maximum((bits << 16).view(np.float32) / peaks, np.float32(1e-9))
    return np.nan_to_num(_levels(groups, steps), copy=False).astype(np.uint8), bits.astype("<u2")


def _dots(left: Floats, right: Floats) -> Floats:
    sums: Floats = np.einsum("rgi,rgi->rg", left, right)
    return sums


def _levels(groups: Floats, steps: Floats) -> Floats:
    levels: Floats = groups / steps[..., None]
    levels += 8
    return np.floor(levels.clip(0, 15, out=levels), out=levels)
