"""The flags and the output that `draw` and `diff` share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from cutaway.cli import options
from cutaway.cli.options import option, together
from cutaway.cli.terminal import show
from cutaway.errors import CutawayError, quoted
from cutaway.io.saving import destination
from cutaway.views.diagrams.options import Format, Options

if TYPE_CHECKING:
    from cutaway.results import Picture


def _single_path(context: click.Context, flag: click.Parameter, paths: tuple[str, ...]) -> str | None:
    """Refuses a flag that is repeated, of which click would keep only the last."""
    if len(paths) > 1:
        raise CutawayError(f"--{flag.name} takes one path. Name a group that holds them all, or draw each.")
    return paths[0] if paths else None


def _new_names(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if lacking := [each for each in given if "=" not in each]:
        raise CutawayError(f"--rename takes PATH=TEXT, as in head=Output, not {quoted(lacking[0])}.")
    return {path.strip(): name for path, _, name in (each.partition("=") for each in given)}


_ONE_PATH = {"multiple": True, "callback": _single_path}
_RENAME = {"multiple": True, "callback": _new_names, "help": "Give a box another name. It may be repeated."}
_HIGHLIGHT = {"multiple": True, "help": "Make a box stand out. It may be repeated."}

picture_options = together(
    options.output(".txt, .mmd, .md, .svg, .png or .pdf"),
    option("--format", metavar="|".join(get_args(Format)), help="By default, that of -o, or else text."),
    options.flags(Options, open=_ONE_PATH, only=_ONE_PATH, rename=_RENAME, highlight=_HIGHLIGHT),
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
