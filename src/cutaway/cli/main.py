"""The entry point: lists the commands, and turns a user's mistake into a message and exit status 2.

Command modules import the library inside their functions, so that each pays only for what it uses.
"""

import io
import os
import sys
import warnings
from typing import Annotated

import typer

from cutaway.errors import CutawayError, CutawayWarning

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"cutaway {version('cutaway')}")
        raise typer.Exit


@app.callback()
def _cutaway(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """One description of a transformer that you can run, draw and look inside."""


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # UTF-8, whatever the platform's default
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", CutawayWarning)
    try:
        try:
            app(prog_name="cutaway")
        finally:
            sys.stdout.flush()
    except CutawayError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print(
            "error: This needs more memory than the machine has. Try a smaller model or input.",
            file=sys.stderr,
        )
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
