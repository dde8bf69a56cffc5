"""The normalisation leaves: LayerNorm and RMSNorm."""

from dataclasses import dataclass

from cutaway.architecture.leaves.base import Description, Leaf, Parameter, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import Shape, has_heads

__all__ = ["LayerNorm", "RMSNorm"]


@dataclass(frozen=True)
class Norm(Leaf):
    """The base class of LayerNorm and RMSNorm."""

    width: int
    epsilon: float = 1e-5

    def shape(self, *inputs: Shape) -> Shape:
        expect(inputs[0][-1].size == self.width, f"vectors of {self.width}", *inputs)
        return inputs[0]

    def parameters(self) -> dict[str, Parameter]:
        return {"weight": Parameter((self.width,), mean=1.0)}

    def _description(self, formula: str, explanation: str, shape: Shape) -> Description:
        kind = type(self).__name__
        return Description(
            f"Final {kind}" if self.name == "final_norm" else kind,
            formula,
            explanation,
            "norm",
            notes=("in each head",) if has_heads(shape) else (),
            trait="QK norm" if has_heads(shape) else "",
            settings={"norm": kind, "epsilon": self.epsilon},
            own_settings={"width": self.width, "bias": "bias" in self.parameters()},
        )


@dataclass(frozen=True)
class RMSNorm(Norm):
    """Normalises the last axis by its root mean square: x / √(mean(x²) + ε) · weight.

    Attributes:
        width: The size of the last axis.
        epsilon: The ε in the formula.
    """

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return self._description(
            "x / √(mean(x²) + ε) · γ",
            "Brings each vector to a standard size, however large it has grown.",
            inputs[0],
        )


@dataclass(frozen=True)
class LayerNorm(Norm):
    """Centres and normalises the last axis: (x − mean) / √(variance + ε) · weight + bias.

    Attributes:
        width: The size of the last axis.
        epsilon: The ε in the formula.
        bias: Whether it has a learned bias.
    """

    bias: bool = True

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | ({"bias": Parameter((self.width,))} if self.bias else {})

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return self._description(
            "(x − mean) / √(variance + ε) · γ" + (" + β" if self.bias else ""),
            "Centres each vector and brings it to a standard size, however large it has grown.",
            inputs[0],
        )
