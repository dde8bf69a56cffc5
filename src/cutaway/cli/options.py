"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A preset such as gpt2, a Hugging Face id, a folder or a .toml file. May end in :key=value changes.",
        show_default=False,
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]

Precision = Annotated[
    str, Option(metavar="exact|int8", help="exact keeps the weights as stored; int8 is smaller and faster.")
]
Backend = Annotated[
    str | None, Option(metavar="native|torch", help="The native engine, unless a device is named.")
]
Device = Annotated[str, Option(metavar="NAME", help="A PyTorch device, such as cuda.")]
Threads = Annotated[int | None, Option(metavar="N", help="By default, as many as this process may use.")]

Input = Annotated[
    Path | None,
    Option("--input", metavar="FILE", help="Read texts from a file: one a line, CSV, TSV or JSON Lines."),
]
Column = Annotated[str | None, Option(metavar="NAME", help="The column of --input that holds the text.")]
