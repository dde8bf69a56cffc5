"""The command `cost`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cutaway.cli.options import Backend, Device, Json, Precision, Threads


def cost(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="One model, or several to set side by side.")
    ],
    batch: Annotated[int, Option(metavar="N", help="How many sequences.")] = 1,
    tokens: Annotated[
        int | None, Option(metavar="N", help="Their length. By default, the whole context.")
    ] = None,
    precision: Precision = "exact",
    measure: Annotated[bool, Option("--measure", help="Also run the model, and time each box.")] = False,
    backend: Backend = None,
    device: Device = "cpu",
    threads: Threads = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write a .txt, .md, .html or .jsonl file.")
    ] = None,
    json: Json = False,
) -> None:
    """Count a model's parameters, bytes and FLOPs."""
    from cutaway.costs import report

    running: dict[str, Any] = {"backend": backend, "device": device, "threads": threads}
    costs = report.cost(
        tuple(models), batch=batch, tokens=tokens, precision=precision, measure=measure, **running
    )
    if output:
        costs.save(output)
    if json or not output:
        print(costs.json() if json else costs)
