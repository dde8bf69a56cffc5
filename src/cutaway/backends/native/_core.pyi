"""The C++ core. csrc/ops.h says what each op does."""

from collections.abc import Sequence
from enum import Enum

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Part = tuple[_Floats, int, int]  # its numbers, room and base

PANEL: int
GROUP: int
WEIGHT_OCTET: int
MAX_THREADS: int

def instruction_sets() -> list[str]: ...
def forget_threads() -> None: ...
def log_softmax(rows: Sequence[_Floats], out: _Floats, threads: int) -> None: ...
def highest(x: _Floats, count: int) -> list[int]: ...
def copy_tokens(
    strips: NDArray[np.int32], source: _Part, target: _Part, first: int, last: int, threads: int
) -> None: ...

class Format(Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2
    int8 = 3
    int4 = 4

class Function(Enum):
    none = 0
    gelu = 1
    gelu_tanh = 2
    quick_gelu = 3
    relu = 4
    squared_relu = 5
    silu = 6
    sigmoid = 7
    tanh = 8

# A stage of Attend is made from its settings, in the order of stages.h.
class _Stage:
    def __init__(self, *settings: object) -> None: ...

class Alibi(_Stage): ...
class OffsetBias(_Stage): ...
class SoftCap(_Stage): ...
class Mask(_Stage): ...
class Softmax(_Stage): ...

class View:
    def __init__(self, buffer: int, column: int, width: int, /) -> None: ...

class Place:
    def __init__(self, part: int, offset: int, /) -> None: ...

class Heads:
    def __init__(
        self,
        queries: int,
        shared: int,
        key_size: int,
        value_size: int,
        place: Place,
        cross: bool,
        halves: bool,
        /,
    ) -> None: ...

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
class Clamp(_Op): ...
class ScaleRows(_Op): ...
class Join(_Op): ...
class Rotate(_Op): ...
class Append(_Op): ...
class Average(_Op): ...
class Gather(_Op): ...
class Recall(_Op): ...
class Remember(_Op): ...
class Attend(_Op): ...
class Route(_Op): ...
class Dispatch(_Op): ...
class Combine(_Op): ...
class Convolve(_Op): ...
class Decay(_Op): ...
class DeltaRule(_Op): ...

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
        sequences: Sequence[tuple[int, int, Sequence[_Part], bool]],
        selections: Sequence[NDArray[np.int64]],
        timed: bool,
        sources: Sequence[tuple[int, _Part]] = ...,
    ) -> list[float]: ...
