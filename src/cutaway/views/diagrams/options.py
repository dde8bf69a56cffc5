"""The options that `draw` and `diff` share, and the formats of a picture."""

from typing import Annotated, Literal, TypedDict

from cutaway.errors import CutawayError, quoted
from cutaway.io.settings import Setting

Detail = Literal["overview", "block", "tensor"]
Direction = Literal["down", "right"]
Theme = Literal["light", "dark"]
Format = Literal["text", "ascii", "mermaid", "svg", "png", "pdf"]


def _checked_path(path: object) -> str:
    if not isinstance(path, str):
        raise CutawayError(f"Expected one path, such as 'blocks.0.attn', but got {quoted(path)}.")
    return path


class Options(TypedDict, total=False):
    detail: Annotated[Detail, Setting("How far groups are opened.", default="block")]
    open: Annotated[
        str | None,
        Setting("Show a box's inside in a panel, as in blocks.0.attn.", check=_checked_path, metavar="PATH"),
    ]
    only: Annotated[
        str | None, Setting("Draw one group alone, as in blocks.0.", check=_checked_path, metavar="PATH")
    ]
    direction: Annotated[Direction, Setting("Which way the values flow.", default="down")]
    theme: Annotated[Theme, Setting("The colours of every format but text.", default="light")]
    batch: Annotated[int | None, Setting("Write shapes with this batch size.")]
    tokens: Annotated[int | None, Setting("Write shapes, and count costs, at this length.")]
    source_tokens: Annotated[
        int | None, Setting("The same for an encoder-decoder's source. By default, as many as the tokens.")
    ]
    unfold: Annotated[bool, Setting("Draw every copy of a repeated block.", default=False)]
    title: Annotated[str | None, Setting("By default, the model's name.", check=str, metavar="TEXT")]
    bare: Annotated[
        bool, Setting("Leave out the header, the legend and any costs, as for a slide.", default=False)
    ]
