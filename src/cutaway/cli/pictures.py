"""The flags and the output that `draw` and `diff` share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cutaway.cli import options
from cutaway.cli.options import count, option, switch, together
from cutaway.cli.terminal import show
from cutaway.errors import CutawayError
from cutaway.io.saving import destination

if TYPE_CHECKING:
    from cutaway.results import Picture


def _single_path(context: click.Context, flag: click.Parameter, paths: tuple[str, ...]) -> str | None:
    """Refuses a flag that is repeated, of which click would keep only the last."""
    if len(paths) > 1:
        raise CutawayError(f"--{flag.name} takes one path. Name a group that holds them all, or draw each.")
    return paths[0] if paths else None


picture_options = together(
    options.output(".txt, .mmd, .md, .svg, .png or .pdf"),
    option(
        "--format", metavar="text|ascii|mermaid|svg|png|pdf", help="By default, that of -o, or else text."
    ),
    option("--detail", default="block", metavar="overview|block|tensor", help="How far groups are opened."),
    option(
        "--open",
        multiple=True,
        callback=_single_path,
        metavar="PATH",
        help="Show a box's inside in a panel, as in blocks.0.attn.",
    ),
    option(
        "--only",
        multiple=True,
        callback=_single_path,
        metavar="PATH",
        help="Draw one group alone, as in blocks.0.",
    ),
    option("--direction", default="down", metavar="down|right", help="Which way the values flow."),
    option("--theme", default="light", metavar="light|dark", help="The colours of all but text."),
    count("--batch", help="Write shapes with this batch size."),
    count("--tokens", help="Write shapes, and count costs, at this length."),
    switch("--unfold", help="Draw every copy of a repeated block."),
    option("--title", metavar="TEXT", help="By default, the model's name."),
    switch("--bare", help="Leave out the header, the legend and any costs, as for a slide."),
)


def choose_format(output: Path | None, format: str | None) -> str:
    from cutaway.views.diagrams.picture import BINARY, format_for

    if format in BINARY and output is None and sys.stdout.isatty():
        raise CutawayError(f"A {format.upper()} cannot be printed to a terminal. Name a file with -o.")
    return format_for(destination(output), format) if output else format_for(Path(), format or "text")


def write_picture(picture: "Picture", output: Path | None, format: str) -> None:
    if output:
        picture.save(output, format)
    elif sys.stdout.isatty():
        show(picture.encode(format).decode(), end="")
    else:
        sys.stdout.buffer.write(picture.encode(format))
