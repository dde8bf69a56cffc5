"""The C++ core's functions on one row of logits. They serve either backend's results."""

import numpy as np

from cutaway.backends.native import _core
from cutaway.backends.protocol import Floats


def log_probabilities(logits: Floats) -> Floats:
    """The log-softmax of one row, as a new array. It is all NaN if any logit is."""
    row, result = np.ascontiguousarray(logits, np.float32), np.empty(len(logits), np.float32)
    _core.log_softmax(row, result)
    return result


def highest(scores: Floats, count: int) -> list[int]:
    """The indices of the `count` highest scores, the highest first. Of equal ones, the lowest is first."""
    return _core.highest(np.ascontiguousarray(scores, np.float32), min(count, len(scores)))
