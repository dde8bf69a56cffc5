"""The leaves that give queries and keys their positions: RoPE, and the scale that stands in for it."""

import math
from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import KEYS, TOKENS, Shape, has_heads
from cutaway.errors import CutawayError
from cutaway.io.units import spell_number

__all__ = ["PositionScale", "Rope", "Rotation"]

_SCALING_NAMES = {"linear": "linear", "llama3": "llama3", "yarn": "YaRN", "longrope": "LongRoPE"}


@dataclass(frozen=True)
class Rotation:
    """How RoPE turns a head's columns: of n columns, pair i turns by base^(−2i/n) radians per position.

    Attributes:
        base: The base in that formula, which transformers calls rope_theta.
        scaling: How the frequencies are lowered to stretch the context. "none" keeps them, and "linear"
            divides them all by `factor`. "llama3" and "yarn" divide only the low frequencies, keep the high
            ones, and blend those in between. "longrope" has a divisor for each pair.
        factor: How many times longer the context was made.
        low: For "llama3": a pair that makes fewer turns than this over `original_context` is fully slowed.
        high: For "llama3": a pair that makes more turns than this over `original_context` is unchanged.
        original_context: The context length before it was stretched.
        fraction: The share of the columns that turn. They are the first ones.
        interleaved: Whether a pair is two adjacent columns, and not columns i and i + n/2.
        beta_slow: For "yarn": what `low` is for "llama3".
        beta_fast: For "yarn": what `high` is for "llama3".
        truncate: For "yarn": whether the blend begins and ends at a whole pair.
        magnitude: For "yarn" and "longrope": what the turned columns are multiplied by. With None, it comes
            from `factor`, by that method's own formula.
        short_factors: For "longrope": each pair's divisor in a sequence of up to `original_context` tokens.
            If there are none, each is 1.
        long_factors: For "longrope": the same in a longer sequence. If there are none, each is `factor`.
    """

    base: float = 10000.0
    scaling: Literal["none", "linear", "llama3", "yarn", "longrope"] = "none"
    factor: float = 1.0
    low: float = 1.0
    high: float = 4.0
    original_context: int = 8192
    fraction: float = 1.0
    interleaved: bool = False
    beta_slow: float = 1.0
    beta_fast: float = 32.0
    truncate: bool = True
    magnitude: float | None = None
    short_factors: tuple[float, ...] = ()
    long_factors: tuple[float, ...] = ()

    @property
    def switch_length(self) -> int | None:
        """The length past which a sequence's every token gets other frequencies, if there is one."""
        return self.original_context if self.scaling == "longrope" else None

    @property
    def gain(self) -> float:
        """What the turned columns are multiplied by."""
        if self.scaling not in ("yarn", "longrope"):
            return 1.0
        if self.magnitude is not None:
            return self.magnitude
        stretch = math.log(max(1.0, self.factor))
        if self.scaling == "yarn":
            return 1 + 0.1 * stretch
        return math.sqrt(1 + stretch / math.log(self.original_context))

    def fault(self, size: int) -> str | None:
        """Returns why these settings cannot turn `size` columns, or None if they can."""
        if size % 2 or not size:
            return f"RoPE turns columns in pairs, so it needs an even number of them, not {size}"
        if self.scaling == "llama3" and self.high < self.low:
            return f"rope.high ({self.high}) must be at least rope.low ({self.low})"
        if self.scaling in ("yarn", "longrope") and min(self.base, self.original_context) <= 1:
            return f"{self.scaling} needs a rope.base and a rope.original_context above 1"
        for name, factors in (("short", self.short_factors), ("long", self.long_factors)):
            if self.scaling == "longrope" and len(factors) not in (0, size // 2):
                return f"rope.{name}_factors needs a number for each of {size // 2} pairs, not {len(factors)}"
        return None

    def frequencies(self, size: int, long: bool = False) -> list[float]:
        """Returns the frequency of each of size / 2 pairs, in radians per position.

        `long` asks for those of a sequence that is past `switch_length`.
        """
        plain = [self.base ** (-column / size) for column in range(0, size, 2)]
        if self.scaling == "longrope":
            given, usual = (self.long_factors, self.factor) if long else (self.short_factors, 1.0)
            return [one / by for one, by in zip(plain, given or [usual] * len(plain), strict=True)]
        kept = (min(1.0, max(0.0, self._kept(pair, one, size))) for pair, one in enumerate(plain))
        return [one * (share + (1 - share) / self.factor) for one, share in zip(plain, kept, strict=True)]

    def _kept(self, pair: int, frequency: float, size: int) -> float:
        """Returns 1 or more for a pair that keeps its frequency, and 0 or less for one that is slowed."""
        circles = self.original_context / (2 * math.pi)  # the turns of a pair whose frequency is 1
        match self.scaling:
            case "llama3":
                return (circles * frequency - self.low) / (self.high - self.low or 1e-9)
            case "yarn":  # its blend is linear in the pair's index
                first, last = (
                    size / 2 * math.log(circles / turns, self.base)
                    for turns in (self.beta_fast, self.beta_slow)
                )
                first, last = (math.floor(first), math.ceil(last)) if self.truncate else (first, last)
                first, last = max(first, 0), min(last, size - 1)
                return 1 - (pair - first) / (last - first or 0.001)
        return float(self.scaling == "none")


@dataclass(frozen=True)
class Rope(Leaf):
    """Rotary position embedding (RoPE), for queries or keys.

    It rotates the columns of each head in pairs, by an angle that grows with the position.

    Attributes:
        size: The head size.
        rotation: Which columns turn, and how fast.
        start: How many columns at the beginning of each head are left alone, as in latent attention.
    """

    size: int
    rotation: Rotation = Rotation()
    start: int = 0
    uses_position = True

    @property
    def turned(self) -> int:
        """How many columns turn."""
        return max(0, int((self.size - self.start) * self.rotation.fraction))

    def shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        fits = (has_heads(shape) or shape[:-1] == (TOKENS,)) and shape[-1].size == self.size
        expect(fits, f"heads × tokens × {self.size}", shape)
        if fault := self.rotation.fault(self.turned):
            raise CutawayError(f"cannot run: {fault}")
        return shape

    def describe(self, role: Role, *inputs: Shape) -> Description:
        rotation, partial = self.rotation, self.turned < self.size
        speed, scaling = f"base {spell_number(rotation.base)}", _SCALING_NAMES.get(rotation.scaling)
        if scaling:
            speed += f", {scaling} scaling ×{spell_number(rotation.factor)}"
        which = [f"{'last' if self.start else 'first'} {self.turned} of {self.size} columns"] * partial
        which += ["adjacent pairs"] * rotation.interleaved
        name = "partial RoPE" if rotation.fraction < 1 else "RoPE"
        return Description(
            "RoPE",
            f"rotate({'x₂ᵢ, x₂ᵢ₊₁' if rotation.interleaved else 'xᵢ, xᵢ₊ₛ'}) by position · θᵢ",
            "Turns pairs of numbers by an angle set by position, so that scores depend on distance.",
            notes=(speed, ", ".join(which)) if which else (speed,),
            trait=f"{name} ({scaling})" if scaling else name,
            settings={"RoPE": ", ".join([speed, *which])},
        )


@dataclass(frozen=True)
class PositionScale(Leaf):
    """Scales a token's queries by 1 + strength · ln(1 + ⌊(position + 1) / period⌋), as Llama 4 does.

    Attributes:
        strength: How fast the factor grows.
        period: How many positions share each value of it.
    """

    strength: float = 0.1
    period: int = 8192
    uses_position = True

    def shape(self, *inputs: Shape) -> Shape:
        expect(has_heads(inputs[0]) and KEYS not in inputs[0], "heads × tokens × head_size", *inputs)
        return inputs[0]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        steps = f"{spell_number(self.strength)}, in steps of {self.period}"
        return Description(
            "Scale by position",
            f"x · (1 + {spell_number(self.strength)} ln(1 + ⌊(position + 1) / {self.period}⌋))",
            "Makes later queries larger, so that attention stays sharp as the keys grow in number.",
            notes=(f"by {steps}",),
            trait="position scale",
            settings={"position scale": steps},
        )
