"""The command `chat`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Unpack

import click

from cutaway.cli import options
from cutaway.cli.flags import with_flags
from cutaway.cli.options import Running, option
from cutaway.cli.results import json_line
from cutaway.cli.sampling import sampling_options
from cutaway.cli.terminal import note, show, show_pieces
from cutaway.errors import CutawayError
from cutaway.tasks.generation.options import Options


@click.command
@options.model
@option("--system", metavar="TEXT", help="Instructions that open the conversation.")
@sampling_options(without=["ignore_eos"])
@options.encoding
@options.as_json
@options.generating
def chat(
    model: str,
    system: str | None,
    encoding: str | None,
    as_json: bool,
    running: Running,
    **sampling: Unpack[Options],
) -> None:
    """Talk with an instruction-tuned model. Type /reset to start again, and /exit or Ctrl-D to leave.

    \b
    Example: cutaway chat smollm2-135m-instruct --system "Answer in one sentence."
    """
    loaded = running.load(model)
    conversation = loaded.chat(system=system, **sampling)
    for line in _lines(encoding):
        try:
            if line == "/exit":
                return
            if line == "/reset":
                conversation = loaded.chat(system=system, **sampling)
            elif as_json:
                show(json_line(conversation.send(line)))
            else:
                show_pieces(conversation.stream(line))
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            print()  # it breaks off the reply, and not the conversation
        except CutawayError as error:
            if not sys.stdin.isatty():
                raise
            # A person can try something else, so the conversation goes on.
            note(f"error: {with_flags(str(error), chat)} /reset starts again.")


def _lines(encoding: str | None) -> Iterator[str]:
    if not sys.stdin.isatty():
        from cutaway.io.decoding import open_text

        with open_text(None, encoding, reread=False) as file:
            yield from filter(None, map(str.strip, file.lines()))
        return
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` line editing and history)
    note("Type /reset to start again, and /exit or Ctrl-D to leave.")
    with suppress(EOFError):
        while True:
            if line := input("\n> " if sys.stdout.isatty() else "").strip():
                yield line
    note("")
