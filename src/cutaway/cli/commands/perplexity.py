"""The command `perplexity`."""

from pathlib import Path
from typing import Any

import click

from cutaway.cli import options
from cutaway.cli.options import Running, count
from cutaway.cli.results import json_line
from cutaway.cli.terminal import progress, show


@click.command
@options.model
@click.argument("file", type=options.FILE)
@count("--window", help="Tokens in each pass. By default, the whole context.")
@count("--stride", help="New tokens in each pass. By default, half the window.")
@options.bos
@options.encoding
@options.as_json
@options.running
def perplexity(model: str, file: Path, as_json: bool, running: Running, **how: Any) -> None:
    """Measure a model's perplexity on a text file of any size.

    \b
    Example: cutaway perplexity gpt2 book.txt --stride 1024
    """
    loaded = running.load(model)
    with progress("tokens") as update:
        result = loaded.perplexity(file, progress=update, **how)
    start = (
        "each window from the start token"
        if result.bos
        else "no start token, so the first token is not scored"
    )
    summary = (
        f"Perplexity {result.perplexity:,.3f} over {result.scored_tokens:,} tokens "
        f"(window {result.window:,}, stride {result.stride:,}, {start})"
    )
    show(json_line(result) if as_json else summary)
