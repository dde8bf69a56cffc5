"""The leaves inside an Attention: the scores, the stages that make weights of them, and the weighted sum."""

import math
from dataclasses import dataclass

from cutaway.architecture.leaves.base import Description, Leaf, expect
from cutaway.architecture.leaves.figures import HeadGroups, MaskGrid
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import KEYS, TOKENS, Axis, Shape, has_heads, volume
from cutaway.io.units import counted, spell_number, unbroken

__all__ = ["Alibi", "Mask", "Softmax"]


def _shares_heads(queries: Shape, shared: Shape) -> bool:
    """Whether the query heads divide into equal groups, one for each key or value head."""
    both = has_heads(queries) and has_heads(shared) and KEYS not in shared
    return both and volume(queries[:1], 1) % volume(shared[:1], 1) == 0


def spell_heads(query: Shape, key: Shape) -> str:
    """Describes the heads in words, as in "12 heads of 64" or "32 heads of 128 share 8 KV heads"."""
    heads = f"{counted(query[0].size or 0, 'head')} of {query[-1].size}"
    return heads if query[0].size == key[0].size else f"{heads} share {counted(key[0].size or 0, 'KV head')}"


@dataclass(frozen=True)
class Scores(Leaf):
    """The attention scores, Q Kᵀ · scale. K holds the cached keys followed by the new ones."""

    scale: float
    arity = 2

    def shape(self, *inputs: Shape) -> Shape:
        query, key = inputs
        fits = _shares_heads(query, key) and query[-1].size == key[-1].size
        expect(fits, "query heads in equal groups for each key head, all of one size", *inputs)
        return (query[0], TOKENS, KEYS)

    def summed_axis(self, *inputs: Shape) -> Axis:
        return inputs[0][-1]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        query, key = inputs
        heads, kv_heads, size = query[0].size or 1, key[0].size or 1, query[-1].size or 1
        usual = math.isclose(self.scale, size**-0.5)
        scores = f"QKᵀ / √{size}" if usual else f"QKᵀ × {spell_number(self.scale)}"
        sizes = {"heads": heads, "kv_heads": kv_heads, "head_size": size}
        return Description(
            f"Scores {unbroken(scores)}",
            f"Q Kᵀ · {spell_number(self.scale)}",
            "Compares each query with each key. A high score means the key has what the query wants.",
            notes=() if heads == kv_heads else (spell_heads(query, key),),
            settings=sizes if usual else {**sizes, "scores": scores},
            own_settings={"scores": scores},
            figure=None if heads == kv_heads else HeadGroups(kv_heads, heads // kv_heads),
        )


@dataclass(frozen=True)
class Stage(Leaf):
    """The base class of leaves that belong in an Attention's stages, and so take heads × queries × keys."""

    def shape(self, *inputs: Shape) -> Shape:
        expect(KEYS in inputs[0], "attention scores, and so belongs in an Attention's stages", *inputs)
        return inputs[0]


@dataclass(frozen=True)
class Alibi(Stage):
    """ALiBi (Press et al. 2022): each head lowers a score by its slope × the distance to the key.

    It belongs in an Attention's stages, before the Mask.
    """

    def slopes(self, heads: int) -> list[float]:
        """Returns each head's slope. For 8 heads they are 1/2, 1/4, … 1/256.

        If the number of heads is not a power of two, the extra heads take slopes between those of the others.
        """
        whole = 2 ** int(math.log2(heads))
        steps = [*range(1, whole + 1), *(index + 0.5 for index in range(heads - whole))]
        return [2 ** (-8 * step / whole) for step in steps]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "ALiBi",
            "x − slope · |query − key|",
            "Lowers the scores of distant keys, at a fixed rate for each head, and so tells their order.",
            notes=("distant keys lose score",),
            trait="ALiBi",
            settings={"ALiBi": True},
        )


@dataclass(frozen=True)
class Mask(Stage):
    """The causal mask, a stage of attention: it sets the scores of later keys to −∞.

    Attributes:
        window: If set, a query sees only this many keys, its own included, and earlier keys get −∞ too.
    """

    window: int | None = None

    def describe(self, role: Role, *inputs: Shape) -> Description:
        explanation = "A token may not look ahead, at the answer that it is to predict."
        if self.window is None:
            return Description(
                "Causal mask",
                "−∞ where key > query",
                explanation,
                notes=("later keys get −∞",),
                trait="causal mask",
                settings={"mask": "causal"},
                figure=MaskGrid(windowed=False),
            )
        return Description(
            "Sliding-window mask",
            f"−∞ where key > query or key ≤ query − {self.window}",
            explanation,
            notes=(f"each query sees the last {self.window} keys",),
            trait=f"sliding window of {self.window}",
            settings={"mask": f"window of {self.window}"},
            figure=MaskGrid(windowed=True),
        )


@dataclass(frozen=True)
class Softmax(Stage):
    """The stage of attention that turns each query's scores into weights that add up to 1."""

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Softmax",
            "exp(xᵢ) / Σⱼ exp(xⱼ)",
            "Turns each query's scores into weights that add up to 1.",
            notes=("the attention weights",),
        )


@dataclass(frozen=True)
class Mix(Leaf):
    """Gives each query the sum of the values, weighted by its attention weights."""

    arity = 2

    def shape(self, *inputs: Shape) -> Shape:
        weights, value = inputs
        expect(_shares_heads(weights, value), "heads in equal groups for each value head", *inputs)
        return (weights[0], TOKENS, value[-1])

    def summed_axis(self, *inputs: Shape) -> Axis:
        return KEYS

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Weighted sum of V",
            "weights · V",
            "Each token takes a blend of the values, in the shares that its weights give.",
        )
