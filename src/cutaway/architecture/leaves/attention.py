"""The leaves inside an Attention: the scores, the stages that make weights of them, and the weighted sum."""

import math
from array import array
from dataclasses import dataclass
from typing import ClassVar, Literal

from cutaway.architecture.leaves.base import Description, Leaf, Parameter, expect
from cutaway.architecture.leaves.figures import HeadGroups, MaskGrid
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import KEYS, TOKENS, Axis, Shape, has_heads, volume
from cutaway.errors import CutawayError
from cutaway.io.units import counted, spell_number, unbroken

__all__ = ["Alibi", "Mask", "RelativeBias", "SinkSoftmax", "Softmax"]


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

    # Whether it compares a query's position with a key's, which means nothing in cross-attention.
    uses_distance: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        expect(KEYS in inputs[0], "attention scores, and so belongs in an Attention's stages", *inputs)
        return inputs[0]


@dataclass(frozen=True)
class Alibi(Stage):
    """ALiBi (Press et al. 2022): each head lowers a score by its slope × the distance to the key.

    It belongs in an Attention's stages, before the Mask.
    """

    uses_distance = True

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
class RelativeBias(Stage):
    """T5's relative positions: each head adds a learned number to a score, chosen by the key's distance.

    Distances are sorted into buckets. Half of the buckets hold one short distance each, and the rest grow
    wider on a logarithmic scale. It belongs in an Attention's stages, before the Mask.

    Attributes:
        heads: How many query heads the attention has.
        buckets: How many numbers each head learns.
        max_distance: All keys that are at least this far away share the last bucket.
        two_sided: Whether half of the buckets are for later keys, as an encoder needs.
        table: The path of the RelativeBias whose numbers it shares, or None if it has its own. A box may
            name itself, so the copies of a Repeat can all share the first one's.
    """

    heads: int
    buckets: int = 32
    max_distance: int = 128
    two_sided: bool = False
    table: str | None = None
    uses_distance = True

    @property
    def tied_to(self) -> str | None:
        return self.table

    @property
    def _each_side(self) -> int:
        return self.buckets // 2 if self.two_sided else self.buckets

    def shape(self, *inputs: Shape) -> Shape:
        shape = super().shape(*inputs)
        expect(shape[0].size == self.heads, f"the scores of {counted(self.heads, 'head')}", *inputs)
        if not 0 < self._each_side // 2 < self.max_distance:
            raise CutawayError(
                f"needs at least {4 if self.two_sided else 2} buckets, and a max_distance above "
                f"{self._each_side // 2}, but has {self.buckets} and {self.max_distance}"
            )
        return shape

    def parameters(self) -> dict[str, Parameter]:
        return {"weight": Parameter((self.buckets, self.heads), std=0.02)}

    def bucket_by_offset(self) -> list[int]:
        """Returns the bucket for each value of key − query, from −max_distance to +max_distance."""
        earlier = [self._bucket(distance) for distance in range(self.max_distance + 1)]
        later = [self._each_side + bucket if self.two_sided else 0 for bucket in earlier[1:]]
        return earlier[::-1] + later

    def _bucket(self, distance: int) -> int:
        exact = self._each_side // 2
        if distance < exact:
            return distance
        # Checkpoints were trained with this in float32, whose rounding decides some of the boundaries.
        log, whole = (
            _float32(math.log(_float32(distance / exact))),
            _float32(math.log(self.max_distance / exact)),
        )
        return min(
            exact + int(_float32(_float32(log / whole) * (self._each_side - exact))), self._each_side - 1
        )

    def describe(self, role: Role, *inputs: Shape) -> Description:
        buckets = f"{self.buckets} buckets, to distance {self.max_distance}"
        return Description(
            "Relative bias",
            "x + table[bucket(key − query), head]",
            "Adds a learned number for the distance between the two tokens, and so tells their order.",
            notes=(buckets, "one table for all blocks") if self.table else (buckets,),
            trait="relative position bias",
            settings={"relative bias": buckets},
            own_settings={"two-sided": self.two_sided},
        )


def _float32(number: float) -> float:
    return array("f", [number])[0]


@dataclass(frozen=True)
class Mask(Stage):
    """The mask, a stage of attention: it sets the scores of keys that a query may not see to −∞.

    Attributes:
        window: If set, a query sees only this many keys, its own included. Otherwise it sees all before it.
        span: Where those keys are. A "sliding" window ends at the query. With "chunks", the sequence is cut
            into chunks of that length, and a query sees its own chunk up to itself. A "two-sided" window
            also reaches as far ahead as it does back, so it is not causal.
    """

    window: int | None = None
    span: Literal["sliding", "chunks", "two-sided"] = "sliding"
    uses_distance = True

    def shape(self, *inputs: Shape) -> Shape:
        if self.span != "sliding" and self.window is None:
            raise CutawayError(f"has a span of {self.span}, so it needs a window")
        return super().shape(*inputs)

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
                figure=MaskGrid("causal"),
            )
        size = self.window
        title, hidden = "Sliding-window mask", f"key > query or key ≤ query − {size}"
        note, setting = f"each query sees the last {size} keys", f"window of {size}"
        if self.span == "chunks":
            title, hidden = "Chunked mask", f"key > query or ⌊key / {size}⌋ < ⌊query / {size}⌋"
            note, setting = f"each query sees its chunk of {size}", f"chunks of {size}"
        if self.span == "two-sided":
            title, hidden = "Window mask", f"|key − query| > {size - 1}"
            note, setting = f"each query sees {size - 1} keys on each side", f"window of ±{size - 1}"
            explanation = "A token sees only its neighbours, which is far less work in a long text."
        return Description(
            title,
            f"−∞ where {hidden}",
            explanation,
            notes=(note,),
            trait=f"sliding {setting}" if self.span == "sliding" else setting,
            settings={"mask": setting},
            figure=MaskGrid(self.span),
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
class SinkSoftmax(Softmax):
    """A softmax in which each head has one more score, its learned sink, whose weight is then dropped.

    Attributes:
        heads: How many query heads the attention has.
    """

    heads: int

    def shape(self, *inputs: Shape) -> Shape:
        shape = super().shape(*inputs)
        expect(shape[0].size == self.heads, f"the scores of {counted(self.heads, 'head')}", *inputs)
        return shape

    def parameters(self) -> dict[str, Parameter]:
        return {"sinks": Parameter((self.heads,))}

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Softmax with sinks",
            "exp(xᵢ) / (exp(sink) + Σⱼ exp(xⱼ))",
            "Turns each query's scores into weights. A learned sink takes a share too, so they add up to "
            "less than 1, and a head can attend to nothing.",
            notes=("the attention weights",),
            trait="sinks",
            settings={"sinks": True},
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
