"""The commands `draw` and `diff`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cutaway.cli.options import ModelName
from cutaway.errors import CutawayError

if TYPE_CHECKING:
    from cutaway.drawing.picture import Picture

Output = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Write a .txt, .mmd, .md, .svg or .png file.")
]
Format = Annotated[
    str | None, Option(metavar="text|ascii|mermaid|svg|png", help="By default, that of -o, or else text.")
]
Detail = Annotated[str, Option(metavar="overview|block|tensor", help="How far groups of boxes are opened.")]
Open = Annotated[
    str | None, Option(metavar="PATH", help="Show a box's inside in a panel, as in blocks.0.attn.")
]
Direction = Annotated[str, Option(metavar="down|right", help="Which way the values flow.")]
Theme = Annotated[str, Option(metavar="light|dark", help="The colours of Mermaid, SVG and PNG.")]
Batch = Annotated[int | None, Option(metavar="N", help="Write shapes with this batch size.")]
Tokens = Annotated[int | None, Option(metavar="N", help="Write shapes, and count costs, at this length.")]
Unfold = Annotated[bool, Option("--unfold", help="Draw every copy of a repeated block.")]


def draw(
    model: ModelName,
    output: Output = None,
    format: Format = None,
    detail: Detail = "block",
    open: Open = None,
    direction: Direction = "down",
    theme: Theme = "light",
    batch: Batch = None,
    tokens: Tokens = None,
    unfold: Unfold = False,
) -> None:
    """Draw a model, from its description alone."""
    from cutaway.drawing import drawings

    format = _chosen(output, format)
    looks: dict[str, Any] = {"detail": detail, "direction": direction, "theme": theme}
    _show(drawings.draw(model, open=open, batch=batch, tokens=tokens, unfold=unfold, **looks), output, format)


def diff(
    old: ModelName,
    new: Annotated[str, Argument(metavar="MODEL", help="The model to compare it with.", show_default=False)],
    output: Output = None,
    format: Format = None,
    detail: Detail = "block",
    open: Open = None,
    direction: Direction = "down",
    theme: Theme = "light",
    batch: Batch = None,
    tokens: Tokens = None,
    unfold: Unfold = False,
    weights: Annotated[bool, Option("--weights", help="Also show how far each box's weights moved.")] = False,
) -> None:
    """Draw what differs between two models, and the change in cost."""
    from cutaway.drawing import drawings

    format = _chosen(output, format)
    looks: dict[str, Any] = {"detail": detail, "direction": direction, "theme": theme}
    picture = drawings.diff(
        old, new, weights=weights, open=open, batch=batch, tokens=tokens, unfold=unfold, **looks
    )
    _show(picture, output, format)


def _chosen(output: Path | None, format: str | None) -> str:
    from cutaway.drawing.picture import format_for

    if format == "png" and output is None and sys.stdout.isatty():
        raise CutawayError("A PNG cannot be printed to a terminal. Name a file with -o.")
    return format_for(output, format) if output else format_for(Path(), format or "text")


def _show(picture: "Picture", output: Path | None, format: str) -> None:
    if output:
        picture.save(output, format)
    else:
        sys.stdout.buffer.write(picture.encode(format))
