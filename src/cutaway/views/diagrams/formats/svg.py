"""A Diagram as an SVG page: its header, its panels, its legend and its table."""

from dataclasses import replace

from cutaway.views.diagrams.diagram import MARKS, Diagram, Key, Panel
from cutaway.views.diagrams.formats import markup
from cutaway.views.diagrams.formats.figures import Sketch
from cutaway.views.diagrams.formats.markup import SMALL, TITLE, element, moved, rectangle, text
from cutaway.views.diagrams.formats.svg_panel import DASHES, Pixels, badge, junction, paint_panel
from cutaway.views.diagrams.geometry import Layout, Rect
from cutaway.views.diagrams.layout import lay_out
from cutaway.views.diagrams.options import Theme
from cutaway.views.diagrams.palette import PALETTES, Palette
from cutaway.views.tables.table import Table

_MARGIN, _BETWEEN, _INSET = 28, 48, 18
_NARROWEST = 420


def to_svg(diagram: Diagram, theme: Theme) -> str:
    palette = PALETTES[theme]
    bands = [_band(diagram, band, palette) for band in diagram.bands]
    table = [_table(diagram.table, palette)] if diagram.table else []
    room = max(part.width for part in (*bands, *table))
    if not diagram.bare:
        room = max(_NARROWEST, room)
        bands = [_header(diagram, room, palette), *bands, _legend(diagram.legend, room, palette)]
    page = _stack([*bands, *table], 24)
    return markup.document(diagram.title, page.markup, room, page.height, _MARGIN, palette.paper)


def _stack(sketches: list[Sketch], gap: int) -> Sketch:
    placed, y = [], 0
    for sketch in sketches:
        placed.append(moved(sketch.markup, 0, y))
        y += sketch.height + gap
    return Sketch("\n".join(placed), max(sketch.width for sketch in sketches), y - gap)


def _paragraph(content: str, room: int, fill: str, size: int, bold: bool = False) -> Sketch:
    lines = markup.wrapped(content, room, size, bold)
    pitch = round(size * 1.4)
    written = [text(line, 0, size + index * pitch, fill, size, bold) for index, line in enumerate(lines)]
    return Sketch(
        "\n".join(written), max(markup.width(line, size, bold) for line in lines), pitch * len(lines)
    )


def _header(diagram: Diagram, room: int, palette: Palette) -> Sketch:
    subtitles = [_paragraph(line, room, palette.muted, 13) for line in diagram.subtitles]
    return _stack([_paragraph(diagram.title, room, palette.ink, 20, bold=True), *subtitles], 1)


def _band(diagram: Diagram, panels: tuple[Panel, ...], palette: Palette) -> Sketch:
    """Draws one row of panels side by side. A side panel is placed level with the part that it shows."""
    down = diagram.direction == "down"
    layouts = lay_out(panels, Pixels(diagram.direction, palette), diagram.aligned)
    titles = [
        _paragraph(panel.title, max(layout.width, 240), palette.ink, TITLE + 1, bold=True)
        for panel, layout in zip(panels, layouts, strict=True)
    ]
    if diagram.aligned:
        titles = [replace(title, height=max(other.height for other in titles)) for title in titles]
    sketches = [_panel(*each, palette) for each in zip(panels, layouts, titles, strict=True)]
    opened = next((rect for part, rect in layouts[0].rects.items() if part.opened), None)
    placed: list[str] = []
    edge = wide = high = 0
    for panel, sketch in zip(panels, sketches, strict=True):
        spot = Rect(edge if down else 0, 0 if down else edge, sketch.width, sketch.height)
        if panel.inset and opened:
            if down:
                spot.y = max(0, min(opened.y - spot.height // 3, high - spot.height))
            else:
                spot.x = max(0, min(opened.x - spot.width // 3, wide - spot.width))
            placed.insert(0, _wedge(opened, spot, down, palette))
        placed.append(moved(sketch.markup, spot.x, spot.y, class_="panel"))
        wide, high = max(wide, spot.right), max(high, spot.bottom)
        edge = (wide if down else high) + _BETWEEN
    return Sketch("\n".join(placed), wide, high)


def _wedge(source: Rect, target: Rect, down: bool, palette: Palette) -> str:
    """Draws the background wedge that widens from a part to the side panel that shows its inside."""
    if down:
        near = [(source.right, source.y + 4), (source.right, source.bottom - 4)]
        far = [(target.x, target.bottom - 10), (target.x, target.y + 10)]
    else:
        near = [(source.x + 4, source.bottom), (source.right - 4, source.bottom)]
        far = [(target.right - 10, target.y), (target.x + 10, target.y)]
    points = " ".join(f"{x},{y}" for x, y in near + far)
    return element("polygon", points=points, fill=palette.line, fill_opacity=0.13)


def _panel(panel: Panel, layout: Layout, title: Sketch, palette: Palette) -> Sketch:
    drawing = Sketch(paint_panel(panel, layout, palette), layout.width, layout.height)
    if not panel.title:
        return drawing
    whole = _stack([title, drawing], 12)
    if not panel.inset:
        return whole
    wide, high = whole.width + 2 * _INSET, whole.height + 2 * _INSET
    card = rectangle(0, 0, wide, high, 12, palette.paper, stroke=palette.line)
    return Sketch(card + moved(whole.markup, _INSET, _INSET - 3), wide, high)


def _legend(keys: list[Key], room: int, palette: Palette) -> Sketch:
    marks = [element("path", d=f"M0 0h{room}", stroke=palette.hues["same"])]
    x, y = 0, 20
    for key in keys:
        wide = 28 + markup.width(key.meaning)
        if x + wide > room:
            x, y = 0, y + 22
        marks += [_symbol(key, x, y, palette), text(key.meaning, x + 28, y + 4, palette.muted)]
        x += wide + 10
    return Sketch("\n".join(marks), room, y + 8)


def _symbol(key: Key, x: int, y: int, palette: Palette) -> str:
    line = f"M{x} {y}h22"
    match key.symbol:
        case "stream":
            return element("path", d=line, stroke=palette.stream, stroke_width=4)
        case "cross":
            return element("path", d=line, stroke=palette.hues["attention"], stroke_width=2.2)
        case "old-link":
            return element(
                "path", d=line, stroke=palette.hues["removed"], stroke_width=2.5, stroke_dasharray=DASHES
            )
        case "new-link":
            return element("path", d=line, stroke=palette.hues["added"], stroke_width=2.5)
        case "add" | "multiply":
            return junction(x + 13, y, 7, key.symbol == "multiply", palette.paper, palette.line, 1.4)
        case "repeat":
            return rectangle(x, y - 7, 22, 14, 3, "none", stroke=palette.line, stroke_dasharray="4 3")
        case "added" | "removed" | "changed":
            return badge(MARKS[key.symbol], x + 13, y, palette.hues[key.symbol], palette)
        case role:
            paint = palette.swatch(role)
            return rectangle(x, y - 7, 22, 14, 3, paint.fill, stroke=paint.stroke, stroke_width=1.3)


def _table(table: Table, palette: Palette) -> Sketch:
    size, pitch = SMALL + 1, 21
    widths = [
        max(markup.width(cell, size, True) for cell in column) + 14
        for column in zip(*table.rows, strict=True)
    ]
    marks = [element("path", d=f"M0 {pitch}h{sum(widths)}", stroke=palette.hues["same"])]
    for index, row in enumerate(table.rows):
        y = size + index * pitch + 5 * bool(index)
        marks.append(text(row[0], 0, y, palette.ink, size, bold=not index))
        for column, cell in enumerate(row[1:], 2):
            marks.append(text(cell, sum(widths[:column]), y, palette.ink, size, not index, "end"))
    return Sketch("\n".join(marks), sum(widths), len(table.rows) * pitch)
