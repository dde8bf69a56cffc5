"""The command `generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from cutaway.cli import options
from cutaway.cli.options import Running, switch
from cutaway.cli.results import Form, check_output, report
from cutaway.cli.sampling import sampling_options
from cutaway.cli.terminal import print_pieces, styled
from cutaway.cli.texts import Texts

if TYPE_CHECKING:
    from cutaway.tasks.generation.generate import Completion, Options


_COMPLETION: "Form[Completion]" = Form(
    text=lambda row, done: f"{styled(row.text, bold=True)}{done.text}\n",
    cells=lambda done: {"completion": done.text, "finish_reason": done.finish_reason},
)


@click.command
@options.model
@sampling_options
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
        return print_pieces(pieces)
    results = texts.results(
        rows, lambda batch: loaded.generate([row.text for row in batch], **sampling), size=32
    )
    return report(results, _COMPLETION, output, as_json)
