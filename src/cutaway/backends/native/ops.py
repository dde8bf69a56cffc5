"""The engine's ops as Python plans them, before their buffers have a place in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from cutaway.backends.protocol import Floats, Ids
from cutaway.backends.step import Step


class Rows(IntEnum):
    """Which of a step's packed tokens a buffer holds."""

    ALL = 0
    PICKED = 1
    FIRST = 2  # of each sequence
    LAST = 3
    KEYS = 4  # every token of each sequence so far, the cached ones too


@dataclass(eq=False)
class Buffer:
    rows: Rows
    width: int
    copies: int = 1  # rows for each token: one for each of its experts
    per_key: bool = False  # whether `width` is multiplied by the length of the step's longest sequence
    # For an input buffer: the function that gives its contents, from a step and the indices of its rows.
    feed: Callable[[Step, Ids], Floats] | None = None


@dataclass(frozen=True)
class View:
    buffer: Buffer
    column: int = 0
    width: int = 0  # 0 is the whole buffer


class Pause:
    """An op that returns to Python, which copies a box's value and applies the user's edits to the copy."""


@dataclass
class Op:
    """One planned op. `kind` is a class of the C++ core, made from the inputs, output and settings."""

    kind: Any
    inputs: list[View]
    output: View | None
    settings: tuple[Any, ...]
    paths: list[str]  # the boxes whose work it does
    # The ops that are fused into a Linear: a norm before it, and an activation, a join and a scale after it.
    absorbed: list["Op"] = field(default_factory=list)

    def views(self) -> list[View]:
        """Returns every view that the op reads or writes."""
        own = [*self.inputs, *filter(None, [self.output])]
        return own + [view for op in self.absorbed for view in op.views()]
