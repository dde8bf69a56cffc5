"""The C++ core's functions on rows of logits. They serve either backend's results."""

from collections.abc import Sequence

import numpy as np

from cutaway.backends.native import _core
from cutaway.backends.protocol import Floats


def log_probabilities(logits: Sequence[Floats], threads: int = 1) -> Floats:
    """The log-softmax of each row, as a new array. A row is all NaN if any of its logits is."""
    result = np.empty((len(logits), len(logits[0])), np.float32)
    _core.log_softmax([np.ascontiguousarray(row, np.float32) for row in logits], result, threads)
    return result


def highest(scores: Floats, count: int) -> list[int]:
    """The indices of the `count` highest scores, the highest first. Of equal ones, the lowest is first."""
    return _core.highest(np.ascontiguousarray(scores, np.float32), min(count, len(scores)))
