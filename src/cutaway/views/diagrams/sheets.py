"""The slide, column and page that a picture can be fitted to."""

from dataclasses import dataclass

from cutaway.views.diagrams.options import Fit

SMALL = 12  # the size of the smallest text, in the units of a layout


@dataclass(frozen=True)
class Paper:
    """A size in inches, and the sizes in points that the smallest text may have on it, best first."""

    width: float
    height: float
    points: tuple[int, ...]
    margin: int  # in the units of a layout
    cropped: bool = True  # whether it is only as high as the picture needs


PAPERS: dict[Fit, Paper] = {
    "slide": Paper(13.33, 7.5, (20, 18, 17, 16, 15, 14), 12, cropped=False),
    "column": Paper(3.3, 9, (8, 7), 3),
    "page": Paper(6.5, 9, (9, 8, 7), 3),
}


@dataclass(frozen=True)
class Sheet:
    """One way to put a picture on a Paper."""

    paper: Paper
    points: int  # the size of the smallest text
    widest: int  # the longest line of text in a box, in the units of a layout
    abreast: bool  # whether each ⊕ stands beside its sublayer, which saves height
    hanging: bool  # whether the boxes on the stream keep to its sublayers' side, which saves width

    @property
    def width(self) -> int:
        """In the units of a layout. It is rounded down, so that the text is never under its size."""
        return int(self.paper.width * 72 * SMALL / self.points)

    @property
    def height(self) -> float:
        return self.width * self.paper.height / self.paper.width

    @property
    def room(self) -> tuple[int, int]:
        """The width and height inside the margins."""
        return self.width - 2 * self.paper.margin, int(self.height) - 2 * self.paper.margin
