"""The command `train`."""

import os
from pathlib import Path
from typing import Any

import click

import cutaway
from cutaway.cli import options
from cutaway.cli.options import FILE, count, option, switch
from cutaway.cli.results import json_line
from cutaway.cli.terminal import show


@click.command
@options.model
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@option(
    "-o", "--output", required=True, type=FILE, metavar="DIR", help="The folder for the run and its model."
)
@option(
    "--objective", metavar="causal|masked|classify|chat", help="By default, what suits the model and file."
)
@switch("--from-scratch", default=None, help="Start from random weights, not the stored ones.")
@option("--tokenizer", metavar="char|bpe|MODEL", help="By default the model's own, or else bpe.")
@option(
    "--validation", multiple=True, type=FILE, metavar="FILE", help="Hold this out, not a tenth of the data."
)
@option("--column", metavar="NAME", help="In a table, the column that holds the text.")
@option("--pair-column", metavar="NAME", help="The column that holds a second text.")
@option("--label-column", metavar="NAME", help="The column that holds the label.")
@options.encoding
@count("--steps", help="How many updates.")
@count("--batch-size", help="The windows, rows or conversations in a step, over all ranks.")
@count("--tokens", help="The length of a window, or the most that a row or conversation keeps.")
@switch(
    "--truncate/--no-truncate",
    default=None,
    help="Cut rows and conversations that are too long. By default, only if --tokens is given.",
)
@option("--optimizer", metavar="muon|adamw", help="By default muon for a new language model, else adamw.")
@option("--lr", type=float, metavar="RATE", help="The highest learning rate.")
@count("--warmup", help="The steps over which the rate rises.")
@option(
    "--weight-decay", type=float, metavar="RATE", help="By default 0.1 from scratch, and 0.01 to fine-tune."
)
@option("--balance", type=float, metavar="WEIGHT", help="Of the term that spreads tokens over experts: 0.01.")
@count("--seed", help="For new weights, the held-out rows, the order of the data, masks and dropout: 0.")
@switch("--resume", help="Continue the run in DIR exactly.")
@switch("--overwrite", help="Replace the run in DIR, once the new one has finished.")
@count("--save-every", help="Steps between checkpoints. By default, they are timed.")
@option("--device", metavar="NAME", help="By default cuda if there is one, or else cpu.")
@count("--threads", help="By default, as many as this process may use.")
@option("--precision", metavar="exact|bfloat16", help="By default bfloat16 on a GPU that has it.")
@option(
    "--parallel", metavar="ddp|fsdp", help="Under torchrun: copy the model to each rank (ddp), or shard it."
)
@count("--micro-batch", help="The examples in one pass. By default, as many as fit.")
@switch("--recompute", help="Compute each block again in the backward pass, to save memory.")
@switch("--compile", help="Compile each block, which takes a minute and may make steps faster.")
@switch("--quiet", help="Show no progress.")
@options.as_json
def train(model: str, files: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
    """Train a model from scratch, or fine-tune it.

    FILE is text, a table (CSV, TSV or JSON Lines), or conversations in JSON Lines. Settings that are left
    out are chosen to suit the model and the data, and are printed. Every command takes DIR as a model.

    \b
    Example: cutaway train tiny-gpt corpus.txt -o run
    """
    run = cutaway.train(model, *files, **settings)
    if os.environ.get("RANK", "0") != "0":
        return
    accuracy = "" if run.val_accuracy is None else f", accuracy {run.val_accuracy:.1%}"
    result = {
        "folder": str(run.folder),
        "steps": run.steps,
        "val_loss": run.val_loss,
        "val_accuracy": run.val_accuracy,
    }
    show(json_line(result) if as_json else f"{run.folder}: held-out loss {run.val_loss:.4f}{accuracy}")
