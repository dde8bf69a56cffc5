"""The small figures that a box can show beside its title. views/diagrams/formats/figures.py draws them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sharing:
    """Query heads, bracketed under the KV head that they share."""

    kv_heads: int
    each: int


@dataclass(frozen=True)
class Triangle:
    """Which keys each query sees."""

    windowed: bool


@dataclass(frozen=True)
class Choice:
    """A row of experts, with the active ones lit."""

    count: int
    active: int


@dataclass(frozen=True)
class Bars:
    """One height from 0 to 1 for each copy of a repeated box."""

    heights: tuple[float, ...]


Figure = Sharing | Triangle | Choice | Bars
