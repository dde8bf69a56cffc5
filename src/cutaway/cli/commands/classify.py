"""The command `classify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cutaway.cli import options
from cutaway.cli.options import Running, option
from cutaway.cli.results import Form, check_output, report
from cutaway.cli.terminal import one_line, probability, sentences, styled
from cutaway.cli.texts import Texts

if TYPE_CHECKING:
    from cutaway.io.row import Row
    from cutaway.tasks.classify import Classified, Tagged


def _labels(row: "Row", result: "Classified") -> str:
    """One text gets a line for each of its best labels. Many get a line each."""
    raw = list(result.scores.values()) == result.logits
    ranked = sorted(result.scores.items(), key=lambda item: -item[1])
    shown = [
        (f"{score:7.3f}" if raw else probability(score), one_line(label)) for label, score in ranked[:10]
    ]
    logit = f" (logit {result.logits[0]:.3f})" if len(ranked) == 1 and not raw else ""  # a reranker's score
    lines = [f"{score}  {label}{logit}" for score, label in shown]
    return f"{lines[0]}  {styled(sentences(row.text, row.pair), dim=True)}" if row.line else "\n".join(lines)


def _entities(row: "Row", result: "Tagged") -> str:
    lines = [
        f"{probability(one.score)}  {one_line(one.label):5} {one_line(one.text)} ({one.start}-{one.end})"
        for one in result.entities
    ] or ["No entities."]
    return "\n".join([one_line(row.text), *lines, ""] if row.line else lines)


_CLASSIFIED: "Form[Classified]" = Form(
    _labels,
    lambda one: (
        {"label": one.label, "score": one.score}
        | {f"score_{label}": score for label, score in one.scores.items()}
        | ({"logit": one.logits[0]} if len(one.logits) == 1 else {})
        | {"truncated": one.truncated}
    ),
)
_TAGGED: "Form[Tagged]" = Form(
    _entities,
    lambda one: {
        "entities": "; ".join(
            f"{found.text} ({found.label} {found.start}-{found.end})" for found in one.entities
        ),
        "truncated": one.truncated,
    },
)


@click.command
@options.model
@option(
    "--problem", metavar="KIND", help="single-label, multi-label or regression, in place of the config's."
)
@options.too_long
@options.texts(pairs=True)
@options.output()
@options.as_json
@options.running
def classify(
    model: str, texts: Texts, output: Path | None, as_json: bool, running: Running, **how: Any
) -> None:
    """Label texts, score pairs with a reranker, or find entities.

    \b
    Example: cutaway classify dslim/bert-base-NER "Ada Lovelace lived in London."
    """
    check_output(output, texts.file)
    rows = texts.rows()
    loaded = running.load(model)

    def run(batch: list["Row"]) -> Any:
        return loaded.classify([row.text for row in batch], [row.pair for row in batch], **how)

    form: Form[Any] = _TAGGED if loaded.architecture.head == "tokens" else _CLASSIFIED
    report(texts.results(rows, run), form, output, as_json)
