"""The C++ core. csrc/ops.h says what each op does."""

from collections.abc import Sequence
from enum import Enum

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

PANEL: int
GROUP: int
WEIGHT_OCTET: int
MAX_THREADS: int

def instruction_sets() -> list[str]: ...
def forget_threads() -> None: ...
def log_softmax(x: _Floats, out: _Floats) -> None: ...
def highest(x: _Floats, count: int) -> list[int]: ...

class Format(Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2
    int8 = 3

class Function(Enum):
    none = 0
    gelu = 1
    gelu_tanh = 2
    relu = 3
    silu = 4
    tanh = 5

# A stage of Attend is made from its settings, in the order of stages.h.
class _Stage:
    def __init__(self, *settings: object) -> None: ...

class Alibi(_Stage): ...
class OffsetBias(_Stage): ...
class Mask(_Stage): ...
class Softmax(_Stage): ...

class View:
    def __init__(self, buffer: int, column: int, width: int, /) -> None: ...

class Heads:
    def __init__(self, queries: int, shared: int, size: int, offset: int, cross: bool, /) -> None: ...

class Weights:
    def __init__(
        self,
        panels: NDArray[np.uint8],
        format: Format,
        depth: int,
        outputs: int,
        experts: int,
        bias: _Floats | None,
        scales: _Floats | None,
        factors: _Floats | None,
        mean: _Floats | None,
        outliers: NDArray[np.int32],
        outlier_weights: _Floats | None,
    ) -> None: ...

# An op is made from its input views, its output view, then its settings, in the order of ops.h.
class _Op:
    def __init__(self, *views_and_settings: object) -> None: ...

class Norm(_Op): ...
class Activate(_Op): ...
class Scale(_Op): ...
class Join(_Op): ...
class Rotate(_Op): ...
class Gather(_Op): ...
class Remember(_Op): ...
class Attend(_Op): ...
class Route(_Op): ...
class Dispatch(_Op): ...
class Combine(_Op): ...

class Linear(_Op):
    norm: _Op | None
    function: Function
    other: View | None
    multiply: bool
    factor: float

class Program:
    def add(self, op: _Op, /) -> None: ...
    def run(
        self,
        instruction_set: str,
        threads: int,
        buffers: Sequence[_Floats],
        sequences: Sequence[tuple[int, int, int, _Floats, bool]],
        selections: Sequence[NDArray[np.int64]],
        timed: bool,
        sources: Sequence[tuple[int, int, _Floats]] = ...,
    ) -> list[float]: ...
