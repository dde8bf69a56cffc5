"""The commands that sum up a whole text: `embed` and `classify`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cutaway.cli import options
from cutaway.cli.options import Running, option
from cutaway.cli.results import SUFFIXES, Form, check_output, report
from cutaway.cli.terminal import one_line, probability, sentences, styled
from cutaway.cli.texts import Texts

if TYPE_CHECKING:
    from cutaway.backends.protocol import Floats
    from cutaway.io.row import Row
    from cutaway.tasks.classify import Classified, Tagged


@dataclass(frozen=True)
class _Vector:
    embedding: "Floats"
    token_count: int
    truncated: bool


_VECTOR: Form[_Vector] = Form(
    lambda row, one: " ".join(map(str, one.embedding)),
    lambda one: (
        {"truncated": one.truncated} | {f"x{index}": value for index, value in enumerate(one.embedding)}
    ),
    lambda one: one.embedding,
)


@click.command
@options.model
@option(
    "--pooling", metavar="mean|first|last|max|mean-sqrt|weighted-mean", help="By default, the model's own."
)
@click.option(
    "--normalize/--no-normalize", default=None, help="Scale to length 1. By default, if the model does."
)
@options.too_long
@options.texts(pairs=True)
@options.output(".npy, .csv, .tsv or .jsonl")
@options.as_json
@options.running
def embed(model: str, texts: Texts, output: Path | None, as_json: bool, running: Running, **how: Any) -> None:
    """Turn each text into a vector.

    \b
    Example: cutaway embed sentence-transformers/all-MiniLM-L6-v2 --input reviews.csv -o vectors.npy
    """
    check_output(output, texts.file, (".npy", *SUFFIXES))
    rows = texts.rows()
    loaded = running.load(model)

    def run(batch: list["Row"]) -> list[_Vector]:
        vectors = loaded.embed([row.text for row in batch], [row.pair for row in batch], **how)
        return list(map(_Vector, vectors, vectors.token_counts, vectors.truncated))

    report(texts.results(rows, run), _VECTOR, output, as_json)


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
