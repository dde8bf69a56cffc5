"""Quantises weights to int8 with as little loss of accuracy as possible.

The product x · w is unchanged if x and w are rotated alike, or if x is scaled and w is scaled back. The
kernel multiplies each input by a factor, and rotates each group of 64 inputs with a Hadamard matrix, which
spreads outliers evenly. Here the weights are given the inverse of both steps before they are rounded.

In a vocabulary head, a few huge activations meet small weights, and all tokens share a large mean. So the
head's columns are also centred and scaled to one size. In other layers that does more harm than good.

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


def quantise(weight: Array, factors: Floats, mean: Floats | None) -> tuple[Array, Floats]:
    """Quantises some rows of a matrix. Returns each weight plus 128 as a byte, and each row's scale.

    The weights of an input whose factor is 0 are left out.
    """
    padded = np.zeros((len(weight), len(factors)), np.float32)
    padded[:, : weight.shape[1]] = widen(weight)
    if mean is not None:
        padded[:, : len(mean)] -= mean
    padded *= np.divide(1, factors * GROUP, out=np.zeros_like(factors), where=factors != 0)
    rotated = (padded.reshape(-1, GROUP) @ _hadamard()).reshape(padded.shape)
    scales = _scales(rotated)
    rotated /= scales[:, None]
    return (np.rint(rotated) + 128).astype(np.uint8), scales
