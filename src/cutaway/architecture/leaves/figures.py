"""The small figures that a box can show beside its title. views/diagrams/formats/figures.py draws them."""

from typing import Literal, NamedTuple


class HeadGroups(NamedTuple):
    """A figure of grouped-query attention: `each` query heads under each of `kv_heads` KV heads."""

    kv_heads: int
    each: int


class MaskGrid(NamedTuple):
    """A figure of the attention mask, which shows the keys that each query sees."""

    span: Literal["causal", "sliding", "chunks", "two-sided"]


class ExpertRow(NamedTuple):
    """A figure of a row of experts, with the active ones highlighted."""

    experts: int
    active: int


class Bars(NamedTuple):
    """A bar chart, with one height from 0 to 1 for each copy of a repeated box."""

    heights: tuple[float, ...]


Figure = HeadGroups | MaskGrid | ExpertRow | Bars
