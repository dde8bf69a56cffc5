"""The command `embed`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cutaway.cli import options
from cutaway.cli.options import Running, option
from cutaway.cli.results import SUFFIXES, Form, check_output, report
from cutaway.cli.texts import Texts

if TYPE_CHECKING:
    from cutaway.backends.protocol import Floats
    from cutaway.io.row import Row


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
