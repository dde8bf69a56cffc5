"""The options that `draw` and `diff` share, and the formats of a picture."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypedDict

from cutaway.errors import CutawayError, quoted
from cutaway.io.settings import Setting

Detail = Literal["overview", "block", "tensor"]
Direction = Literal["down", "up", "right"]
Fit = Literal["slide", "column", "page"]
Labels = Literal["full", "titles"]
Theme = Literal["light", "dark"]
Format = Literal["text", "ascii", "mermaid", "svg", "png", "pdf"]


def _checked_path(path: object) -> str:
    if not isinstance(path, str):
        raise CutawayError(f"Expected one path, such as 'blocks.0.attn', but got {quoted(path)}.")
    return path


def _checked_paths(paths: object) -> list[str]:
    return list(map(_checked_path, paths if isinstance(paths, list | tuple | set) else [paths]))


def _checked_names(names: object) -> dict[str, str]:
    if not isinstance(names, Mapping):
        raise CutawayError(f"`rename` takes a dict, as in {{'head': 'Output'}}, not {quoted(names)}.")
    for path, name in names.items():
        if not isinstance(name, str) or not name.strip():
            raise CutawayError(
                f"The new name of {_checked_path(path)} must be some text, not {quoted(name)}."
            )
    return {_checked_path(path): name.strip() for path, name in names.items()}


class Options(TypedDict, total=False):
    detail: Annotated[Detail, Setting("How far groups are opened.", default="block")]
    open: Annotated[
        str | None,
        Setting("Show a box's inside in a panel, as in blocks.0.attn.", check=_checked_path, metavar="PATH"),
    ]
    only: Annotated[
        str | None, Setting("Draw one group alone, as in blocks.0.", check=_checked_path, metavar="PATH")
    ]
    one_head: Annotated[
        bool, Setting("Draw the attention of `open` or `only` as one head, in plain words.", default=False)
    ]
    fit: Annotated[Fit | None, Setting("Lay an SVG, PNG or PDF out for that size, with legible text.")]
    direction: Annotated[
        Direction | None, Setting("Which way the values flow. By default down, unless `fit` needs another.")
    ]
    labels: Annotated[Labels, Setting("With titles, a box has its name alone.", default="full")]
    rename: Annotated[
        dict[str, str] | None, Setting("Give a box another name.", check=_checked_names, metavar="PATH=TEXT")
    ]
    highlight: Annotated[
        list[str] | None, Setting("Make a box stand out.", check=_checked_paths, metavar="PATH")
    ]
    theme: Annotated[Theme, Setting("The colours of every format but text.", default="light")]
    batch: Annotated[int | None, Setting("Write shapes with this batch size.")]
    tokens: Annotated[int | None, Setting("Write shapes, and count costs, at this length.")]
    source_tokens: Annotated[
        int | None, Setting("The same for an encoder-decoder's source. By default, as many as the tokens.")
    ]
    unfold: Annotated[bool, Setting("Draw every copy of a repeated block.", default=False)]
    title: Annotated[str | None, Setting("By default, the model's name.", check=str, metavar="TEXT")]
    bare: Annotated[bool, Setting("Leave out the header, the legend and any costs.", default=False)]
