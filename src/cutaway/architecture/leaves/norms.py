"""The normalisation leaves."""

from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, Parameter, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import Shape, has_heads

__all__ = ["L2Norm", "LayerNorm", "RMSNorm"]

# The end of an RMSNorm's formula, and its note.
_GAINS = {"weight": (" · γ", ""), "one-plus": (" · (1 + γ)", "scaled by 1 + w"), "none": ("", "not scaled")}


@dataclass(frozen=True)
class Norm(Leaf):
    """The base class of the norms."""

    width: int
    epsilon: float = 1e-5

    def shape(self, *inputs: Shape) -> Shape:
        expect(inputs[0][-1].size == self.width, f"vectors of {self.width}", *inputs)
        return inputs[0]

    def parameters(self) -> dict[str, Parameter]:
        return {"weight": Parameter((self.width,), mean=1.0)}

    def _description(
        self, formula: str, explanation: str, role: Role, shape: Shape, note: str = ""
    ) -> Description:
        kind = type(self).__name__
        return Description(
            f"Final {kind}" if self.name == "final_norm" else kind,
            formula,
            explanation,
            "norm",
            notes=tuple(filter(None, ["in each head" if has_heads(shape) else "", note])),
            trait="QK norm" if role in ("query", "key") else "",
            settings={"norm": f"{kind}, {note}" if note else kind, "epsilon": self.epsilon},
            own_settings={"width": self.width, "bias": "bias" in self.parameters()},
        )


@dataclass(frozen=True)
class RMSNorm(Norm):
    """Normalises the last axis by its root mean square: x / √(mean(x²) + ε) · weight.

    Attributes:
        width: The size of the last axis.
        epsilon: The ε in the formula.
        gain: What the result is multiplied by: "weight"; "one-plus" for 1 + weight, as in Gemma; or "none".
    """

    gain: Literal["weight", "one-plus", "none"] = "weight"

    def parameters(self) -> dict[str, Parameter]:
        start = Parameter((self.width,), mean=float(self.gain == "weight"))
        return {} if self.gain == "none" else {"weight": start}

    def describe(self, role: Role, *inputs: Shape) -> Description:
        factor, note = _GAINS[self.gain]
        explanation = "Brings each vector to a standard size, however large it has grown."
        return self._description(f"x / √(mean(x²) + ε){factor}", explanation, role, inputs[0], note)


@dataclass(frozen=True)
class L2Norm(Norm):
    """Gives the last axis a length of 1: x / √(Σx² + ε). It learns nothing.

    Attributes:
        width: The size of the last axis.
        epsilon: The ε in the formula.
    """

    def parameters(self) -> dict[str, Parameter]:
        return {}

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return self._description("x / √(Σx² + ε)", "Brings each vector to a length of 1.", role, inputs[0])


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
            role,
            inputs[0],
        )
