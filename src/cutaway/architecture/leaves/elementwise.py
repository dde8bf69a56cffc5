"""The leaves that work on each number alone. They take a value of any shape, attention's scores included."""

import math
from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import Shape
from cutaway.io.units import spell_number

__all__ = ["Activation", "Dropout", "Scale"]

# The title and the formula of each activation function.
_FUNCTIONS = {
    "gelu": ("GELU", "x · Φ(x)"),
    "gelu-tanh": ("GELU (tanh)", "½x (1 + tanh(√(2/π) (x + 0.044715 x³)))"),
    "relu": ("ReLU", "max(0, x)"),
    "silu": ("SiLU", "x / (1 + e⁻ˣ)"),
    "tanh": ("tanh", "tanh(x)"),
}


@dataclass(frozen=True)
class Activation(Leaf):
    """Applies a non-linear function to each number.

    Attributes:
        function: "gelu", "gelu-tanh" (GPT-2's approximation of GELU), "relu", "silu" or "tanh".
    """

    function: Literal["gelu", "gelu-tanh", "relu", "silu", "tanh"]
    keeps_zeros = True

    def describe(self, role: Role, *inputs: Shape) -> Description:
        title, formula = _FUNCTIONS[self.function]
        return Description(
            title,
            formula,
            "Bends each number on its own. Without a bend, the matrices on either side would act as one.",
            trait=title,
            settings={"activation": title},
        )


@dataclass(frozen=True)
class Scale(Leaf):
    """Multiplies each number by a constant.

    Attributes:
        factor: The constant.
    """

    factor: float
    keeps_zeros = True

    def describe(self, role: Role, *inputs: Shape) -> Description:
        factor = _spell_factor(self.factor)
        return Description(
            f"Scale by {factor}",
            f"{factor} · x",
            "Multiplies every number by a constant.",
            "plain",
            settings={"scale": self.factor},
        )


def _spell_factor(factor: float) -> str:
    """Writes an irrational root as papers do, as in "√512" or "1/√512", and any other number in digits."""
    if 1e-3 < factor < 1e3:
        square = max(factor, 1 / factor) ** 2
        whole = round(square)
        if abs(square - whole) < 1e-8 and math.isqrt(whole) ** 2 != whole:
            return f"√{whole}" if factor > 1 else f"1/√{whole}"
    return spell_number(factor)


@dataclass(frozen=True)
class Dropout(Leaf):
    """In training, zeroes numbers at random and scales up the rest. Otherwise it changes nothing.

    Attributes:
        rate: The probability that a number is zeroed.
    """

    rate: float
    keeps_zeros = True

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            f"Dropout {spell_number(self.rate)}",
            "x",
            "In training it zeroes numbers at random. Here it changes nothing.",
            "plain",
            settings={"dropout": self.rate},
        )


@dataclass(frozen=True)
class Join(Leaf):
    """The base class of Add and Multiply, which take two or more values of one shape."""

    arity = None
    keeps_zeros = True

    def shape(self, *inputs: Shape) -> Shape:
        extents = {tuple(axis.size or axis.name for axis in shape) for shape in inputs}
        expect(len(extents) == 1, "values of one shape", *inputs)
        return inputs[0]


@dataclass(frozen=True)
class Add(Join):
    """Adds its inputs element by element. It is the ⊕ of a Residual or a Sum."""

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Add",
            "a + b",
            "Adds its inputs, number by number, so that what was there is kept beside what is new.",
            "plain",
            symbol="⊕",
        )


@dataclass(frozen=True)
class Multiply(Join):
    """Multiplies its inputs element by element. It is the ⊗ of a Product."""

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Multiply",
            "a ⊙ b",
            "Multiplies its inputs, number by number: one acts as a gate on the other.",
            "plain",
            settings={"gate": True},
            symbol="⊗",
        )
