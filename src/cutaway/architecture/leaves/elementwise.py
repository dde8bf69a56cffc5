"""The leaves that work on each number alone. They take a value of any shape, attention's scores included."""

import math
from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import TOKENS, Shape
from cutaway.io.units import spell_number

__all__ = ["Activation", "Clamp", "Dropout", "Scale", "Shift", "SoftCap"]

# The title and the formula of each activation function.
_FUNCTIONS = {
    "gelu": ("GELU", "x · Φ(x)"),
    "gelu-tanh": ("GELU (tanh)", "½x (1 + tanh(√(2/π) (x + 0.044715 x³)))"),
    "relu": ("ReLU", "max(0, x)"),
    "squared-relu": ("ReLU²", "max(0, x)²"),
    "quick-gelu": ("GELU (sigmoid)", "x / (1 + e^(−1.702 x))"),
    "sigmoid": ("Sigmoid", "1 / (1 + e⁻ˣ)"),
    "silu": ("SiLU", "x / (1 + e⁻ˣ)"),
    "tanh": ("tanh", "tanh(x)"),
}


@dataclass(frozen=True)
class Activation(Leaf):
    """Applies a non-linear function to each number.

    Attributes:
        function: "gelu", "gelu-tanh" (GPT-2's approximation of GELU), "quick-gelu" (GPT-OSS's), "relu",
            "squared-relu", "silu", "sigmoid" or "tanh".
    """

    function: Literal["gelu", "gelu-tanh", "quick-gelu", "relu", "squared-relu", "silu", "sigmoid", "tanh"]

    @property
    def keeps_zeros(self) -> bool:  # type: ignore[override]
        return self.function != "sigmoid"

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
class Shift(Leaf):
    """Adds a constant to each number.

    Attributes:
        amount: The constant.
    """

    amount: float

    def describe(self, role: Role, *inputs: Shape) -> Description:
        amount = spell_number(self.amount)
        return Description(
            f"Add {amount}",
            f"x + {amount}",
            "Adds a constant to every number.",
            "plain",
            settings={"shift": self.amount},
        )


@dataclass(frozen=True)
class Clamp(Leaf):
    """Cuts each number off at a limit.

    Attributes:
        limit: The largest value that is let through.
        both_ends: Whether numbers are also cut off at −limit.
    """

    limit: float
    both_ends: bool = True
    keeps_zeros = True

    def describe(self, role: Role, *inputs: Shape) -> Description:
        limit = spell_number(self.limit)
        return Description(
            f"Clamp to ±{limit}" if self.both_ends else f"Clamp to ≤ {limit}",
            f"min(max(x, −{limit}), {limit})" if self.both_ends else f"min(x, {limit})",
            "Cuts off the largest numbers, so that no neuron can grow without bound.",
            "plain",
            trait=f"clamped at {limit}",
            settings={"clamp": self.limit},
        )


@dataclass(frozen=True)
class SoftCap(Leaf):
    """Bends each number so that it stays within ±limit: limit · tanh(x / limit). It can be a stage too.

    Attributes:
        limit: The size that no result reaches.
    """

    limit: float
    keeps_zeros = True

    def describe(self, role: Role, *inputs: Shape) -> Description:
        limit = spell_number(self.limit)
        return Description(
            f"Soft cap at {limit}",
            f"{limit} · tanh(x / {limit})",
            "Leaves small numbers almost as they are, and bends large ones so that they stay within a limit.",
            trait=f"soft cap of {limit}",
            settings={"soft cap": self.limit},
        )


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
    """Multiplies its inputs element by element. It is the ⊗ of a Product.

    The second input may have one number for each token, which then multiplies that token's whole vector.
    """

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0] if self.scales_rows(*inputs) else super().shape(*inputs)

    def scales_rows(self, *inputs: Shape) -> bool:
        """Whether the second input has one number for each token."""
        return len(inputs) == 2 and {one[:-1] for one in inputs} == {(TOKENS,)} and inputs[1][-1].size == 1

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Multiply",
            "a ⊙ b",
            "Multiplies its inputs, number by number: one acts as a gate on the other.",
            "plain",
            settings={"gate": True},
            symbol="⊗",
        )
