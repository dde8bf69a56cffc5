"""The command `inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cutaway.cli import options
from cutaway.cli.inspect_request import Request
from cutaway.cli.job import Task, run_job
from cutaway.cli.options import Running, count, gathered, option, switch
from cutaway.cli.output import Output
from cutaway.cli.results import Form, json_line
from cutaway.cli.terminal import colourful, one_line, show, styled, text_and_pair
from cutaway.cli.texts import Texts
from cutaway.errors import CutawayError
from cutaway.io.saving import destination

if TYPE_CHECKING:
    from cutaway.cli.inspect_views import Inspection
    from cutaway.io.row import Row

_SUFFIXES = (".html", ".svg", ".png", ".pdf", ".txt", ".npz")


_request = gathered(
    "request",
    Request,
    option("--target", metavar="TEXT", help="An encoder-decoder's target; by default, it generates one."),
    option("--show", multiple=True, metavar="PATH", help="A box's values, as in blocks.3.attn.weights[5]."),
    switch("--lens", help="What each layer would predict, at every position."),
    switch("--contributions", help="What each sublayer and head adds to the prediction."),
    switch("--routing", help="The experts that each token went to."),
    option("--patch", metavar="SOURCE", help="Patch in values from this text, one place at a time."),
    option("--over", metavar="positions|heads|layers", help="What --patch sweeps; by default, positions."),
    option("--ablate", multiple=True, metavar="PATH", help="Zero a box, or a head: blocks.9.attn.mix[9]."),
    option("--token", metavar="TEXT", help="The token to explain, with its space; by default the likeliest."),
    option("--against", metavar="TEXT", help="A token whose logit is subtracted."),
    count("--position", help="Whose prediction to show: by default the last token's, or the masks'."),
    count("--top-k", help="How many predictions to list; by default 5."),
    count("--max-tokens", help="Also generate this many tokens."),
    option("--temperature", type=float, metavar="X", help="For --max-tokens; by default 0, which is greedy."),
    count("--seed", help="Makes a sampled text repeatable."),
    option("--layers", metavar="0,5-7", help="The layers whose insides the page holds."),
    option("--max-page-mb", type=float, metavar="X", help="The page's size budget; by default 64."),
)


@click.command
@options.model
@_request
@options.texts(pairs=True)
@options.output(".html, .svg, .png, .pdf, .txt or .npz")
@options.as_json
@options.running
def inspect(
    model: str, request: Request, texts: Texts, output: Path | None, as_json: bool, running: Running
) -> None:
    """Look inside a model as it reads a text.

    With no view named, it shows the predictions and how they form. -o page.html writes the explorer.
    In a PATH, * stands for one part and ** for any number; --show and --ablate may be repeated.
    For an encoder-decoder the text is the source, and --show blocks.N.cross.weights is an alignment.

    \b
    Example: cutaway inspect gpt2 "The capital of France is" --show blocks.5.attn.weights[1]
    """
    from cutaway.cli.inspect_views import Inspection

    if output:
        destination(output, _SUFFIXES)
    request.check(output.suffix.lower() if output else "")
    rows = (row for row in texts.rows(output) if not row.blank)
    if output:
        first, second = next(rows, None), next(rows, None)
        if second or not first:
            has = "more" if second else "none"
            raise CutawayError(f"{output} can hold one text, but {texts.name} has {has}. Give one.")
        inspection = Inspection(running.load(model), request, first.text, first.pair)
        inspection.save(output)
        if as_json:
            show(json_line(inspection.record(), first))
        return
    loaded = running.load(model)

    def run(firsts: list[str], seconds: list[str | None]) -> list[Any]:
        inspections = (Inspection(loaded, request, *pair) for pair in zip(firsts, seconds, strict=True))
        return [one.record() if as_json else _views(one) for one in inspections]

    run_job(Task(loaded, run, Form(dict, _titled), batch_size=1), texts, rows, Output(as_json=as_json))


def _views(inspection: "Inspection") -> str:
    parts = [view.text(color=colourful()) for view in inspection.views().values()]
    if completions := inspection.completions():
        parts.append("\n".join(f"{name + ':':10} {one_line(text)}" for name, text in completions.items()))
    return "\n\n".join(parts)


def _titled(row: "Row", views: str) -> str:
    """Where there are many texts, each is named above its views."""
    return f"{styled(text_and_pair(row.text, row.pair), bold=True)}\n\n{views}\n" if row.line else views
