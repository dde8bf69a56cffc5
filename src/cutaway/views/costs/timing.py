"""The time in each box, and its table."""

from dataclasses import dataclass

from cutaway.io.units import spell_seconds
from cutaway.views.costs.table import Table

RUNS = 3


@dataclass(frozen=True)
class Timing:
    """Seconds by box. Boxes that run as one share an entry, and * stands for every copy of a repeat."""

    prefill: dict[str, float]
    decode: dict[str, float]  # empty for a model that is not causal
    trained: bool  # whether the weights were the checkpoint's, or random ones


def timing_table(model: str, timing: Timing) -> Table:
    steps = {name: step for name, step in (("prefill", timing.prefill), ("decode", timing.decode)) if step}
    rows = [(f"Time in {model}", *(cell for name in steps for cell in (name, "share")))]
    for box in (*dict.fromkeys([*timing.prefill, *timing.decode]), None):
        cells = []
        for step in steps.values():
            total = sum(step.values())
            seconds = total if box is None else step.get(box)
            cells += ["–", ""] if seconds is None else [spell_seconds(seconds), f"{seconds / total:.1%}"]
        rows.append((_shortened(box or "Total"), *cells))
    weights = "" if timing.trained else ", on random float32 weights"
    note = f"Each box's best of {RUNS} runs{weights}. Boxes joined by + run as one, and * sums every copy."
    return Table(tuple(rows), (note,))


def _shortened(name: str) -> str:
    first, *others = name.split(" + ")
    return f"{first} + … + {others[-1]}" if len(name) > 44 and len(others) > 1 else name
