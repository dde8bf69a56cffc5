"""Colour, bars and progress, which appear only on a terminal."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

_BAR = 24  # characters


def colourful() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def styled(text: str, **style: Any) -> str:
    return click.style(text, **style) if colourful() else text


def one_line(text: str) -> str:
    """With line ends and other control characters spelt out, so that they cannot move the cursor."""
    return "".join(repr(sign)[1:-1] if sign < " " or "\x7f" <= sign <= "\x9f" else sign for sign in text)


def sentences(text: str, pair: str | None) -> str:
    return one_line(text if pair is None else f"{text} | {pair}")


def probability(share: float) -> str:
    """A percentage, and on a terminal a bar."""
    percent = f"{share:.1%}" if share >= 0.001 or share == 0 else f"{share * 100:.1g}%"
    if not sys.stdout.isatty():
        return f"{percent:>7}"
    whole, eighths = divmod(round(share * _BAR * 8), 8) if 0 <= share <= 1 else (0, 0)
    bar = ("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()).ljust(_BAR)
    return f"{percent:>7} {styled(bar, fg='cyan')}"


@contextmanager
def progress(unit: str, shown: bool = True) -> Iterator[Callable[[int, float | None], None]]:
    """Yields a function to call with the count so far and, if it is known, the share of the whole."""
    if not shown or not sys.stderr.isatty():
        yield lambda count, share: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda count, share: bar.update(
            task, description=f"{count:,} {unit}", completed=share, total=share and 1
        )


def print_pieces(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(piece, end="", flush=True)
    print(flush=True)
