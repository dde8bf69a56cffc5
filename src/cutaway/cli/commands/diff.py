"""The command `diff`."""

from pathlib import Path
from typing import Any

import click

import cutaway
from cutaway.cli import options
from cutaway.cli.options import switch
from cutaway.cli.pictures import choose_format, picture_options, write_picture


@click.command
@options.model_named("old")
@options.model_named("new")
@picture_options
@switch("--structure", help="Compare the wiring and the kinds of box, and ignore sizes.")
@switch("--weights", help="Also show how far each box's weights moved.")
def diff(old: str, new: str, output: Path | None, format: str | None, **looks: Any) -> None:
    """Draw what differs between two models, and the change in cost.

    \b
    Example: cutaway diff gpt2 gpt2:norm_placement=post
    """
    format = choose_format(output, format)
    write_picture(cutaway.diff(old, new, **looks), output, format)
