"""The leaves of linear attention. They read the tokens in order, and keep a state of fixed size."""

import math
from dataclasses import dataclass

from cutaway.architecture.leaves.base import Description, Leaf, Parameter, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import KEYS, TOKENS, Axis, Shape, has_heads, volume
from cutaway.io.units import counted

__all__ = ["Convolution", "Decay"]


@dataclass(frozen=True)
class Convolution(Leaf):
    """A short causal convolution: each column becomes a weighted sum of itself in the last few tokens.

    Attributes:
        width: How many columns there are. Each has its own weights.
        size: How many tokens are summed, the current one included.
    """

    width: int
    size: int = 4

    def shape(self, *inputs: Shape) -> Shape:
        fits = inputs[0][:-1] == (TOKENS,) and inputs[0][-1].size == self.width
        expect(fits, f"tokens × {self.width}", *inputs)
        return inputs[0]

    def parameters(self) -> dict[str, Parameter]:
        return {"weight": Parameter((self.width, self.size), std=self.size**-0.5)}  # the oldest token first

    def state(self, *inputs: Shape) -> Shape:
        return (Axis("earlier", self.size - 1), inputs[0][-1])

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Convolution",
            f"Σⱼ wⱼ ⊙ x[token − j], for j < {self.size}",
            "Blends each number with the same number in the few tokens before it.",
            notes=(f"over the last {counted(self.size, 'token')}",),
            trait=f"convolution of {self.size}",
            settings={"convolution": self.size},
        )


@dataclass(frozen=True)
class Decay(Leaf):
    """Gives the logarithm of how much of its state each head keeps: −exp(rate) · softplus(x + bias).

    Attributes:
        heads: How many heads there are.
    """

    heads: int

    def shape(self, *inputs: Shape) -> Shape:
        fits = inputs[0][:-1] == (TOKENS,) and inputs[0][-1].size == self.heads
        expect(fits, f"tokens × {self.heads}", *inputs)
        return inputs[0]

    def parameters(self) -> dict[str, Parameter]:
        # The heads start with memories of very different lengths, around twenty tokens.
        return {
            "rate": Parameter((self.heads,), mean=math.log(5), std=0.7),
            "bias": Parameter((self.heads,), mean=math.log(0.01), std=1.3),
        }

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Decay, log α",
            "−exp(rate) · softplus(x + bias)",
            "Says how much of its memory each head keeps at this token. At 0 it keeps all of it.",
        )


@dataclass(frozen=True)
class DeltaRule(Leaf):
    """The gated delta rule (Yang et al. 2024). Each head has a matrix S that maps keys to values.

    At each token S decays, is corrected towards giving v for k, and is then read at q.
    """

    scale: float
    arity = 5  # q, k and v, then each head's log α and β

    def shape(self, *inputs: Shape) -> Shape:
        query, key, value, *gates = inputs
        fits = all(has_heads(one) and KEYS not in one for one in (query, key, value)) and query == key
        heads = volume(value[:1], 1)
        fits = fits and heads % volume(key[:1], 1) == 0
        fits = fits and all(gate[:-1] == (TOKENS,) and gate[-1].size == heads for gate in gates)
        expect(fits, "queries and keys of one shape, values in groups for each, and tokens × heads", *inputs)
        return value

    def state(self, *inputs: Shape) -> Shape:
        _, key, value, *_ = inputs
        return (value[0], Axis("key_size", key[-1].size), Axis("value_size", value[-1].size))

    def summed_axis(self, *inputs: Shape) -> Axis:
        return Axis("key_size", 3 * volume(inputs[1][-1:], 1))  # S is read at k, written, and read at q

    def describe(self, role: Role, *inputs: Shape) -> Description:
        heads, keys, values = (axis.size or 0 for axis in self.state(*inputs))
        return Description(
            "Gated delta rule",
            "S ← α S;  S ← S + β k (v − Sᵀk)ᵀ;  Sᵀq · scale",
            "Each head keeps one matrix in place of all the keys and values. A token fades it, corrects what "
            "it holds for the token's key, and reads it with the token's query.",
            size=f"{counted(heads, 'state')} of {keys} × {values}",
            settings={"heads": heads, "key_size": keys, "value_size": values},
        )
