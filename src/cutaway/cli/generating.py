"""The commands `generate` and `chat`."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from cutaway.cli import options
from cutaway.cli.options import Running, count, option, switch, together
from cutaway.cli.results import Form, check_output, json_line, report
from cutaway.cli.terminal import styled
from cutaway.cli.texts import Texts
from cutaway.errors import CutawayError

if TYPE_CHECKING:
    from cutaway.tasks.generation.generate import Completion, Options


def _unescaped(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], "\\"), text)


_sampling = together(
    count("--max-tokens", help="The most new tokens: 100, or 1,024 in a chat, if they fit."),
    option("--temperature", default=0.8, metavar="X", help="0 always picks the likeliest token."),
    count("--top-k", help="Keep only the N likeliest tokens."),
    option("--top-p", default=0.95, metavar="X", help="Keep the likeliest tokens that add up to this."),
    option("--min-p", default=0.0, metavar="X", help="Drop tokens under this share of the likeliest."),
    option("--repetition-penalty", default=1.0, metavar="X", help="Above 1, discourages tokens seen before."),
    option("--presence-penalty", default=0.0, metavar="X", help="Lowers the logit of a token once chosen."),
    option("--frequency-penalty", default=0.0, metavar="X", help="Lowers it for each time it was chosen."),
    count("--seed", help="Makes the text repeatable."),
    option(
        "--stop",
        multiple=True,
        type=_unescaped,
        metavar="TEXT",
        help="End before this text, in which \\n is a line end. May be repeated.",
    ),
    switch("--truncate", help="When the context is full, drop the oldest tokens."),
)

_COMPLETION: "Form[Completion]" = Form(
    text=lambda row, done: f"{styled(row.text, bold=True)}{done.text}\n",
    cells=lambda done: {"completion": done.text, "finish_reason": done.finish_reason},
)


def _print_pieces(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(piece, end="", flush=True)
    print(flush=True)


@click.command
@options.model
@_sampling
@switch("--ignore-eos", help="Go on past the model's end token.")
@options.texts("PROMPT")
@options.output()
@options.as_json
@options.running
def generate(
    model: str,
    texts: Texts,
    output: Path | None,
    as_json: bool,
    running: Running,
    **sampling: Unpack["Options"],
) -> None:
    """Continue a prompt.

    \b
    Example: cutaway generate gpt2 "The transformer is" --max-tokens 40
    """
    check_output(output, texts.file)
    rows = texts.rows(otherwise="")
    loaded = running.load(model)
    if texts.text is not None and not as_json and not output:
        pieces = loaded.stream(texts.text, **sampling)
        print(styled(texts.text, bold=True), end="")
        return _print_pieces(pieces)
    results = texts.results(
        rows, lambda batch: loaded.generate([row.text for row in batch], **sampling), size=32
    )
    return report(results, _COMPLETION, output, as_json)


@click.command
@options.model
@option("--system", metavar="TEXT", help="Instructions that open the conversation.")
@_sampling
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
                _print_pieces(conversation.stream(line))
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
