"""The command `chat`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Unpack

import click

from cutaway.cli import options
from cutaway.cli.options import Running, option
from cutaway.cli.results import json_line
from cutaway.cli.sampling import sampling_options
from cutaway.cli.terminal import print_pieces
from cutaway.errors import CutawayError

if TYPE_CHECKING:
    from cutaway.tasks.generation.generate import Options


@click.command
@options.model
@option("--system", metavar="TEXT", help="Instructions that open the conversation.")
@sampling_options
@options.as_json
@options.running
def chat(
    model: str, system: str | None, as_json: bool, running: Running, **sampling: Unpack["Options"]
) -> None:
    """Talk with an instruction-tuned model. Type /reset to start again, and /exit or Ctrl-D to leave.

    \b
    Example: cutaway chat smollm2-135m-instruct --system "Answer in one sentence."
    """
    loaded = running.load(model)
    conversation = loaded.chat(system=system, **sampling)
    for line in _lines():
        try:
            if line == "/exit":
                return
            if line == "/reset":
                conversation = loaded.chat(system=system, **sampling)
            elif as_json:
                print(json_line(conversation.send(line)), flush=True)
            else:
                print_pieces(conversation.stream(line))
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            print()  # it breaks off the reply, and not the conversation
        except CutawayError as error:
            if not sys.stdin.isatty():
                raise
            print(f"error: {error} /reset starts again.", file=sys.stderr)  # a person can try something else


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        from cutaway.io.reader import read_rows

        yield from (row.text for row in read_rows(None))
        return
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` line editing and history)
    print("Type /reset to start again, and /exit or Ctrl-D to leave.", file=sys.stderr)
    with suppress(EOFError):
        while True:
            if line := input("\n> " if sys.stdout.isatty() else "").strip():
                yield line
    print(file=sys.stderr)
