"""The command `draw`."""

from pathlib import Path
from typing import Any

import click

import cutaway
from cutaway.cli import options
from cutaway.cli.pictures import choose_format, picture_options, write_picture


@click.command
@options.models
@picture_options
def draw(models: tuple[str, ...], output: Path | None, format: str | None, **looks: Any) -> None:
    """Draw a model from its description alone, or several side by side.

    \b
    Example: cutaway draw gpt2 --open blocks.0.attn -o gpt2.svg
    """
    format = choose_format(output, format)
    write_picture(cutaway.draw(models, **looks), output, format)
