"""What one run of a chat template may spend: steps, characters and memory.

The budget grows with the conversation, since an honest template's work does. A step is about what it
takes to evaluate one node of the template. Nothing here depends on the clock, so the same conversation is
accepted or refused on every machine.
"""

import sys
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from jinja2.runtime import LoopContext
from jinja2.utils import Cycler, Namespace

from cutaway.io.limits import MAX_TEMPLATE_STEPS

Value = TypeVar("Value")

SCANNED_PER_STEP = 64  # characters that a search, a comparison or a change of case gets through
COPIED_PER_STEP = 1024  # bytes

_BASE_STEPS, _STEPS_PER_MESSAGE, _STEPS_PER_CHARACTER = 1_000_000, 20_000, 4
_BASE_CHARACTERS, _GROWTH = 1_000_000, 8
_REWRITES = 4  # text that passes through nested macros is written once by each
_BYTES_PER_CHARACTER = 8
_BOOKKEEPING = 128  # bytes that it takes to keep track of one value
_LARGEST_BITS = 4096


class OverBudgetError(Exception):
    """Its text completes the sentence "The chat template …"."""


class Budget:
    def __init__(self, messages: Collection[Any]) -> None:
        self._steps, self._most_steps, self.most_characters = 0, sys.maxsize, sys.maxsize
        length = self.measure(messages)
        self._steps = self._written = self._bytes = 0
        self._most_steps = min(
            MAX_TEMPLATE_STEPS,
            _BASE_STEPS + _STEPS_PER_MESSAGE * len(messages) + _STEPS_PER_CHARACTER * length,
        )
        self.most_characters = _BASE_CHARACTERS + _GROWTH * length
        self._most_bytes = _BYTES_PER_CHARACTER * self.most_characters
        self._values: dict[int, object] = {}

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > self._most_steps:
            raise OverBudgetError(f"takes more than {self._most_steps:,} steps")

    def allow(self, characters: float) -> None:
        """Called before a value of that length is made."""
        if characters > self.most_characters:
            raise OverBudgetError(f"makes more than {self.most_characters:,} characters")

    def allow_bits(self, bits: float) -> None:
        if bits > _LARGEST_BITS:
            raise OverBudgetError(f"makes a number of more than {_LARGEST_BITS:,} bits")

    def write(self, characters: int) -> None:
        self._written += characters
        self.allow(self._written // _REWRITES)

    def read(self, value: object) -> int:
        """Pays for printing, comparing or hashing the value, and returns its printed length."""
        length = self.measure(value)
        self.spend(length // SCANNED_PER_STEP)
        return length

    def measure(self, value: object) -> int:
        """Roughly the value's length when it is printed.

        A list that holds another list twice takes no more memory, but twice as long to print. So the
        measuring is itself paid for, and stops when the budget runs out.
        """
        if isinstance(value, str | bytes):
            return len(value)
        if isinstance(value, int):
            return 1 + value.bit_length() // 3
        if isinstance(value, Namespace | LoopContext | Cycler):  # their attributes can hold anything
            return self.most_characters // 8
        if isinstance(value, Collection):
            parts = [*value, *value.values()] if isinstance(value, Mapping) else value
            self.spend(4 + 2 * len(parts))
            length = sum(map(self.measure, parts)) + 2 * len(parts)
            self.allow(length)
            return length
        # A method is printed along with the object that it belongs to.
        return 24 + (self.measure(owner) if isinstance(owner := getattr(value, "__self__", 0), str) else 0)

    def hold(self, value: Value) -> Value:
        """Counts a value that was just made, for as long as the template keeps it."""
        if isinstance(value, int):
            self.allow_bits(value.bit_length())
        elif id(value) not in self._values:
            size = sys.getsizeof(value) + _BOOKKEEPING
            self.spend(4 + size // COPIED_PER_STEP)
            self._values[id(value)] = value
            self._bytes += size
            if self._bytes > 2 * self._most_bytes:
                self._forget_dropped()
        return value

    def _forget_dropped(self) -> None:
        """A template that keeps appending to a text makes many copies of it, but keeps only the last."""
        values = self._values
        values[0] = object()  # it shows what the reference count is when only this table holds a value
        unused = sys.getrefcount(values[0])
        for key in reversed(list(values)):  # newest first, since a value holds only older ones
            if sys.getrefcount(values[key]) <= unused:
                del values[key]
        self._bytes = sum(map(sys.getsizeof, values.values())) + _BOOKKEEPING * len(values)
        if self._bytes > self._most_bytes:
            raise OverBudgetError(f"holds more than {self._most_bytes:,} bytes")


# The budget of the template that this thread is running.
CURRENT: ContextVar[Budget] = ContextVar("budget")
