"""Folds a stack of blocks into runs and patterns, such as "5 local + 1 global, ×10", and names each kind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cutaway.architecture import leaves
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.node import Node
from cutaway.architecture.pattern import cycles
from cutaway.views.descriptions import describe, settings
from cutaway.views.diagrams.diagram import Line, Need
from cutaway.views.diagrams.labels import note_lines


@dataclass(frozen=True)
class Run:
    """Blocks that are alike, and come `count` in a row. `paths` has those of every round of the pattern."""

    kind: int
    count: int
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Stretch:
    """Runs that follow one another, `rounds` times over."""

    runs: tuple[Run, ...]
    rounds: int = 1


def fold(model: Architecture, paths: Sequence[str], other: Architecture | None = None) -> Iterator[Stretch]:
    """Folds the blocks at `paths`. Two are alike only if they are in `other` too, so a diff's sides match."""
    numbers: dict[object, int] = {}
    twins: dict[Node, Node] = {}  # past the end of the other model, a block keeps its kind's last twin
    kinds = []
    for path in paths:
        body = model.graph.groups[path].body
        if other and path in other.graph.groups:
            twins[body] = other.graph.groups[path].body
        kinds.append(numbers.setdefault((body, twins.get(body) if other else None), len(numbers)))
    for runs, rounds in cycles(kinds):
        period = sum(run.count for run in runs)
        starts = [range(run.start, run.start + rounds * period, period) for run in runs]
        folded = (
            Run(run.kind, run.count, tuple(path for at in each for path in paths[at : at + run.count]))
            for run, each in zip(runs, starts, strict=True)
        )
        yield Stretch(tuple(folded), rounds)


def kind_names(model: Architecture, runs: Sequence[Run]) -> dict[int, str]:
    """Names each kind of block by what sets it apart from the others, as in "local" or "global no-RoPE"."""
    facets = {run.kind: _facets(model, run.paths[0]) for run in runs}
    varying = [len(set(values) - {""}) > 1 for values in zip(*facets.values(), strict=True)]
    names = {}
    for kind, own in facets.items():
        words = [word for word, varies in zip(own, varying, strict=True) if word and varies]
        names[kind] = " ".join(word for word in words if word != "RoPE" or len(words) == 1)
    return names


def _facets(model: Architecture, path: str) -> tuple[str, str, str]:
    """Returns how far a block's attention reaches, whether it has RoPE, and whether the block has experts."""
    inside = [box.leaf for box in model.graph.boxes_in(path)]
    kinds = set(map(type, inside))
    network = "MoE" if leaves.Route in kinds else "dense"
    if leaves.Scores not in kinds:
        return "linear" if leaves.DeltaRule in kinds else "", "", network
    local = any(isinstance(leaf, leaves.Mask) and leaf.window for leaf in inside)
    return "local" if local else "global", "RoPE" if leaves.Rope in kinds else "no-RoPE", network


def exceptions(model: Architecture, path: str, usual: str) -> list[Line]:
    """Lists what the block at `path` has in place of what the block at `usual` has."""
    own, others = (
        {member.rpartition(".")[2]: member for member in model.graph.members[block]}
        for block in (path, usual)
    )
    found = [Line(f"no {name}") for name in others if name not in own]
    for name, member in own.items():
        label = describe(model, member)
        if name not in others:
            found.append(Line(f"{label.title} {name}"))
        elif label.title != describe(model, others[name]).title:
            found += [Line(label.title, "heading"), *note_lines(label)]
        else:
            new, old = settings(model, member), settings(model, others[name])
            changed = (key for key in dict.fromkeys([*old, *new]) if old.get(key) != new.get(key))
            lines = (_setting(key, new.get(key)) for key in changed if key != "epsilon")
            found += sorted(lines, key=lambda line: -line.need)
    return found


def _setting(name: str, value: str | None) -> Line:
    if name == "mask":
        return Line("no window" if value is None or value == "causal" else value)
    name = "QK norm" if name == "norm" else name  # the only norm inside a sublayer that a pattern can change
    return Line(f"no {name}") if value is None else Line(f"{name}: {value}", need=Need.USEFUL)
