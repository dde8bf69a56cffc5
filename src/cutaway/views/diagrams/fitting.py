"""Fits a diagram to a slide, a column or a page, leaving out as little as keeps its text legible."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from cutaway.architecture.node import Role
from cutaway.views.diagrams.diagram import Diagram, Need
from cutaway.views.diagrams.formats.svg import fits_sheet
from cutaway.views.diagrams.options import Direction
from cutaway.views.diagrams.sheets import Paper, Sheet

# The lengths of line to try, each with how many steps of trimming are better than lines so short on a slide.
_WIDEST = {290: 0, 215: 0, 170: 1, 135: 3, 100: 5}


@dataclass(frozen=True)
class Trim:
    """What is left out of a picture. By default, nothing is."""

    least: Need = Need.MINOR  # the least that a label must matter to stay
    closed: tuple[Role, ...] = ()  # "routing" draws a mixture as one box, and "embedding" the embeddings
    figures: bool = True  # the small ones inside boxes
    legend: bool = True
    subtitles: bool = True
    one_head: bool = False  # an opened attention is drawn as one plain head


_SIZES = Trim(Need.USEFUL)
_MIXTURE = replace(_SIZES, closed=("routing",))
_PLAIN = replace(_MIXTURE, figures=False, legend=False)
_INPUTS = replace(_PLAIN, closed=("routing", "embedding"))
_ESSENTIALS = replace(_INPUTS, least=Need.ESSENTIAL, subtitles=False)
# From the fullest picture to the barest.
TRIMS = (
    *(Trim(), _SIZES, _MIXTURE, _PLAIN, _INPUTS, replace(_INPUTS, subtitles=False)),
    *(replace(_ESSENTIALS, least=Need.TELLING), _ESSENTIALS, replace(_ESSENTIALS, one_head=True)),
)


def fitted(
    diagrams: Callable[[Trim], Diagram | None], paper: Paper, direction: Direction | None
) -> Diagram | None:
    """Returns the fullest diagram that fits, laid out for the largest text, or None if none does."""
    drawn = cache(diagrams)
    for cost in range(len(TRIMS) + max(_WIDEST.values())):
        best: Diagram | None = None
        for widest, penalty in _WIDEST.items():
            step = cost if paper.cropped else cost - penalty
            if 0 <= step < len(TRIMS) and (diagram := drawn(TRIMS[step])):
                best = _larger(best, _arrangements(diagram, paper, widest, direction))
        if best:
            return best
    return None


def _arrangements(
    diagram: Diagram, paper: Paper, widest: int, direction: Direction | None
) -> Iterator[Diagram]:
    """Yields the ways to lay a diagram out at the smallest size of text, the most usual first."""
    squeezes = [(False, False), (False, True)] * paper.cropped + [(True, False), (True, True)]
    flows: list[Direction] = [direction] if direction else ["down"] if paper.cropped else ["down", "right"]
    for flow, squeeze in product(flows, squeezes):
        yield replace(diagram, direction=flow, sheet=Sheet(paper, paper.points[-1], widest, *squeeze))


def _larger(best: Diagram | None, arrangements: Iterator[Diagram]) -> Diagram | None:
    """Returns the first arrangement that fits, at its largest size of text, unless `best` is as large."""
    found = next(filter(fits_sheet, arrangements), None)
    if not (found and found.sheet):
        return best
    for points in found.sheet.paper.points:
        if best and best.sheet and (points <= best.sheet.points or found.sheet.paper.cropped):
            break
        if fits_sheet(larger := replace(found, sheet=replace(found.sheet, points=points))):
            return larger
    return best
