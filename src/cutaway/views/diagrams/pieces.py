"""The laid-out parts of a panel, and the ways in which their loose routes are connected."""

from dataclasses import dataclass, field

from cutaway.views.diagrams.diagram import Tile
from cutaway.views.diagrams.geometry import Layout, Point, Rect, Route, Spacing


@dataclass
class Piece(Layout):
    """The layout of part of a panel. It ends in the tile `last`, on the line x = 0."""

    last: Tile | None = None
    left: int = 0
    right: int = 0
    end: int = 0
    # The routes from the encoder. No box stands between the first point of each and the piece's left side.
    taps: list[Route] = field(default_factory=list)

    @property
    def inlets(self) -> list[Route]:
        return [route for route in self.routes if route.source is None and route not in self.taps]

    def shift(self, x: int) -> None:
        self.move(x, 0)
        self.left, self.right = self.left + x, self.right + x

    def cover(self, rect: Rect) -> None:
        self.left, self.right = min(self.left, rect.x), max(self.right, rect.right)
        self.end = max(self.end, rect.bottom)

    def absorb(self, other: "Piece") -> None:
        self.rects |= other.rects
        self.captions |= other.captions
        self.routes += other.routes
        self.taps += other.taps
        self.cover(Rect(other.left, other.end, other.right - other.left, 0))
        self.last = other.last

    def funnel(self, y: int) -> None:
        """Routes all of the piece's incoming links from one point on the main line, at height `y`."""
        for route in self.inlets:
            route.points[:0] = [(0, y), (route.points[0][0], y)]

    def feed(self, source: Tile, start: Point, y: int) -> None:
        """Feeds the piece from a tile outside it, by a line that leaves at `start` and turns at `y`."""
        for route in self.inlets:
            route.points[:0] = [start, (start[0], y), (route.points[0][0], y)]
            route.source = source

    def tap(self, y: int) -> None:
        """Feeds the piece from the encoder, along a line at height `y`."""
        for route in self.inlets:
            route.points.insert(0, (route.points[0][0], y))
            self.taps.append(route)

    def lift_taps(self, y: int, gap: int) -> None:
        """Leads the routes from the encoder up the piece's left side to height `y`, to pass a neighbour."""
        if low := [route for route in self.taps if route.points[0][1] > y]:
            self.left -= gap
            for route in low:
                route.points[:0] = [(self.left, y), (self.left, route.points[0][1])]


def join_towers(encoder: Piece, decoder: Piece, spacing: Spacing) -> Piece:
    """Moves an encoder beside or above its decoder, and routes its output to each of the decoder's taps."""
    assert encoder.last
    below = encoder.end + spacing.step  # where the route turns towards the decoder
    lane = decoder.left - spacing.between  # where it runs along the decoder
    if spacing.stacked:
        x = decoder.left - encoder.left
    elif all(route.points[0][1] >= below for route in decoder.taps):  # it can run straight down
        beside = min((rect.x for rect in decoder.rects.values() if rect.y < below), default=lane)
        x = lane = min(lane, beside - spacing.between - encoder.right)
    else:
        x = lane - spacing.between - encoder.right
    encoder.shift(x)
    start = [(x, encoder.rects[encoder.last].bottom), (x, below), (lane, below)]
    for route in decoder.taps:
        route.points[:0] = [*start, (lane, route.points[0][1])]
        route.source = encoder.last
    whole = Piece()
    whole.absorb(encoder)
    whole.absorb(decoder)
    whole.cover(Rect(lane - spacing.clearance // 2, below, 1, max(1, spacing.clearance // 2)))
    return whole
