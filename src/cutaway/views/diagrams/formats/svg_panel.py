"""Draws one panel in SVG: measures its tiles, then paints them with their frames and links."""

from functools import partial
from itertools import pairwise

from cutaway.views.diagrams.diagram import MARKS, Frame, Line, Link, Panel, Tile, is_repeated
from cutaway.views.diagrams.formats import markup
from cutaway.views.diagrams.formats.figures import sketch
from cutaway.views.diagrams.formats.markup import MONO, SMALL, TITLE, element, moved, rectangle, text, words
from cutaway.views.diagrams.geometry import Layout, Point, Rect, Spacing, WrappedText, bearing
from cutaway.views.diagrams.options import Direction
from cutaway.views.diagrams.palette import WASH, Paint, Palette
from cutaway.views.text_layout import wrap

DASHES = "6 4"

_PAD_X, _PAD_Y, _FIGURE_GAP, _TAG_GAP, _RADIUS = 8, 7, 6, 7, 13
_WIDEST = 290  # the longest line of text, in pixels
_SPACINGS = {
    "down": Spacing(20, 20, 6, (34, 14), (16, 16), 16, 14, 12, (2 * _RADIUS, 2 * _RADIUS), 790, 26, slack=56),
    "right": Spacing(
        24, 22, 8, (18, 14), (34, 14), 14, 14, 12, (2 * _RADIUS, 2 * _RADIUS), 192, 22, turned=True
    ),
}


def _font(style: str, tile: Tile) -> tuple[int, bool]:
    """Returns the font size for a style of line, and whether it is bold."""
    if style == "title":
        return (TITLE - 1, False) if tile.form == "terminal" else (TITLE, True)
    return SMALL, style in ("heading", "change")


def _pitch(line: Line) -> int:
    return 18 if line.style == "title" else 16


def _tag_width(tag: str) -> int:
    return _TAG_GAP + markup.mono_width(tag) if tag else 0


def _tagged(title: str, tag: str, paint: Paint) -> str:
    """Appends a node's name to a title's text element, in a monospaced font."""
    font = {"font_family": MONO, "font_size": SMALL, "font_weight": "normal"}
    span = element("tspan", words(tag), dx=_TAG_GAP, fill=paint.note, **font) if tag else ""
    return f"{title.removesuffix('</text>')}{span}</text>"


class Pixels:
    """The Medium for SVG, which measures tiles in pixels."""

    def __init__(self, direction: Direction, palette: Palette) -> None:
        self.spacing = _SPACINGS[direction]
        self.palette = palette

    def wrap_tile(self, tile: Tile, room: int) -> WrappedText:
        room = min(max(room - 2 * _PAD_X, 120), _WIDEST)
        source = tile.lines if tile.form == "junction" else [Line(tile.title, "title"), *tile.lines]
        lines, widths = [], [0]
        for line in source:
            size, bold = _font(line.style, tile)
            measure = partial(markup.width, size=size, bold=bold)
            pieces = wrap(line.text, room, _WIDEST, measure)
            lines += [Line(piece, line.style) for piece in pieces]
            widths += map(measure, pieces)
            if line.style == "title" and tile.tag:
                widths.append(widths[-1] + _tag_width(tile.tag))
        height = sum(map(_pitch, lines))
        if tile.form == "junction":
            return WrappedText(lines, max(widths), height)
        if tile.figure:
            figure = sketch(tile.figure, self.palette.tile(tile), self.palette, False)
            widths.append(figure.width)
            height += figure.height + _FIGURE_GAP + 2
        wide, high = max(widths) + 2 * _PAD_X, height + 2 * _PAD_Y
        if tile.form == "terminal":
            wide, high = wide + 12, high - 4
        return WrappedText(lines, wide + wide % 2, high + high % 2)

    def title_size(self, frame: Frame) -> tuple[int, int]:
        return markup.width(frame.title, TITLE - 1, bold=True) + _tag_width(frame.tag), 28


def paint_panel(panel: Panel, layout: Layout, palette: Palette) -> str:
    links = {(link.source, link.target): link for link in panel.links}
    routed = [(links[route.source, route.target], route.points) for route in layout.routes if route.source]
    # Where links share a stretch, the one that matters more is painted last.
    routed.sort(key=lambda pair: (pair[0].stream, pair[0].change in MARKS))
    frames = [_frame(part, layout, palette) for part in layout.rects if isinstance(part, Frame)]
    boxes = [_tile(part, layout, palette) for part in layout.rects if isinstance(part, Tile)]
    return "\n".join([*frames, *(_link(link, points, palette) for link, points in routed), *boxes])


def _outline(part: Tile | Frame, rect: Rect, radius: int, paint: Paint) -> str:
    weight = 2.6 if part.opened or part.change in MARKS else 1.3 if isinstance(part, Tile) else 1.1
    return rectangle(
        *(rect.x, rect.y, rect.width, rect.height, radius, paint.fill),
        stroke=paint.stroke,
        stroke_width=weight,
        stroke_dasharray=DASHES if is_repeated(part) else None,
        fill_opacity=WASH if isinstance(part, Frame) else None,
    )


def _group(kind: str, part: Tile | Frame, marks: list[str], corner: Point, palette: Palette) -> str:
    """Wraps a part's markup in a group whose `data-path` is the path of the box or group that it shows."""
    if part.change in MARKS and part.change:
        marks.append(badge(MARKS[part.change], *corner, palette.hues[part.change], palette))
    tooltip = element("title", words(part.path)) if part.path else ""
    return element(
        "g", tooltip + "".join(marks), class_=kind, data_path=part.path or None, data_change=part.change
    )


def _frame(frame: Frame, layout: Layout, palette: Palette) -> str:
    rect, title, paint = layout.rects[frame], layout.captions[frame], palette.frame(frame)
    marks = [
        _outline(frame, rect, 12, paint),
        _tagged(text(frame.title, title.x, title.y + 21, paint.title, TITLE - 1, True), frame.tag, paint),
    ]
    return _group("frame", frame, marks, (rect.right - 2, rect.y + 2), palette)


def _tile(tile: Tile, layout: Layout, palette: Palette) -> str:
    rect, paint, wrapped = layout.rects[tile], palette.tile(tile), layout.wrapped[tile]
    middle = rect.x + rect.width / 2
    if tile.form == "junction":
        weight = 3.2 if tile.opened else 2.4 if tile.stream else 1.6
        marks = [
            junction(middle, rect.y + _RADIUS, _RADIUS, tile.title == "⊗", paint.fill, paint.stroke, weight)
        ]
        if caption := layout.captions.get(tile):
            marks += _lines(tile, wrapped.lines, caption.x, caption.y, paint, None)
        return _group(tile.form, tile, marks, (rect.x - 4, rect.y), palette)
    figure = tile.figure and sketch(tile.figure, paint, palette, tile.change == "same")
    written = sum(map(_pitch, wrapped.lines))
    top = rect.y + (rect.height - written - (figure.height + _FIGURE_GAP + 2 if figure else 0)) // 2
    marks = [
        _outline(tile, rect, 14 if tile.form == "terminal" else 6, paint),
        *_lines(tile, wrapped.lines, middle, top, paint, "middle"),
    ]
    if figure:
        marks.append(moved(figure.markup, middle - figure.width // 2, top + written + _FIGURE_GAP))
    return _group(tile.form, tile, marks, (rect.right - 1, rect.y + 1), palette)


def _lines(tile: Tile, lines: list[Line], x: float, y: int, paint: Paint, anchor: str | None) -> list[str]:
    written = []
    for line, following in pairwise([*lines, Line("")]):
        y += _pitch(line)
        size, bold = _font(line.style, tile)
        fill = paint.note if line.style == "note" else paint.title
        mark = text(line.text, x, y - 4, fill, size, bold, anchor)
        ends_title = line.style == "title" and following.style != "title"
        written.append(_tagged(mark, tile.tag, paint) if ends_title else mark)
    return written


def junction(x: float, y: float, radius: int, crossed: bool, fill: str, stroke: str, weight: float) -> str:
    arm = radius * 0.55
    sign = element(
        "path",
        d=f"M{x - arm:g} {y:g}h{2 * arm:g}M{x:g} {y - arm:g}v{2 * arm:g}",
        transform=f"rotate(45 {x:g} {y:g})" if crossed else None,
    )
    circle = element("circle", cx=x, cy=y, r=radius, fill=fill)
    return element("g", circle + sign, stroke=stroke, stroke_width=weight, stroke_linecap="round")


def badge(mark: str, x: int, y: int, fill: str, palette: Palette) -> str:
    disc = element("circle", cx=x, cy=y, r=9, fill=fill)
    return element(
        "g", disc + text(mark, x, y + 5, palette.ink_on(fill), TITLE + 1, True, "middle"), class_="badge"
    )


def _link(link: Link, points: list[Point], palette: Palette) -> str:
    colour, marked = palette.link(link), link.change in MARKS or link.cross
    weight, long, half = (4.5, 10, 6.5) if link.stream else (2.2, 8, 5.0) if marked else (1.5, 7, 4.0)
    (x, y), (dx, dy) = points[-1], bearing(*points[-2:])
    base = (x - dx * long, y - dy * long)
    line = element(
        "path",
        d=_rounded([*points[:-1], (base[0] + dx, base[1] + dy)]),
        fill="none",
        stroke=colour,
        stroke_width=weight,
        stroke_dasharray=DASHES if link.change == "removed" else None,
    )
    wings = [(base[0] + side * dy * half, base[1] + side * dx * half) for side in (1, -1)]
    head = element("polygon", points=" ".join(f"{a:g},{b:g}" for a, b in [(x, y), *wings]), fill=colour)
    ends = {"data_from": link.source.path or None, "data_to": link.target.path or None}
    return element("g", line + head, class_="link", **ends)


def _rounded(points: list[Point]) -> str:
    """Returns SVG path data for a line through the points, with rounded corners."""
    steps = [f"M{points[0][0]} {points[0][1]}"]
    for before, (x, y), after in zip(points, points[1:], points[2:], strict=False):
        radius = min(8, *((abs(x - a) + abs(y - b)) // 2 for a, b in (before, after)))
        (ax, ay), (bx, by) = bearing(before, (x, y)), bearing((x, y), after)
        steps.append(f"L{x - ax * radius} {y - ay * radius}Q{x} {y} {x + bx * radius} {y + by * radius}")
    return "".join([*steps, f"L{points[-1][0]} {points[-1][1]}"])
