"""The options that say how a model is run, which `load`, `create`, `cost` and most commands take."""

from typing import Annotated, Literal, TypedDict

from cutaway.io.settings import Setting

DEFAULT_PRECISION, DEFAULT_DEVICE, DEFAULT_DRAFT = "exact", "cpu", "auto"


class Options(TypedDict, total=False):
    precision: Annotated[
        Literal["exact", "int8", "int4"],
        Setting(
            "exact keeps the stored weights. int8 is smaller and faster. int4 is more so, and rougher.",
            default=DEFAULT_PRECISION,
        ),
    ]
    backend: Annotated[
        Literal["native", "torch"] | None, Setting("By default the native engine, unless a device is named.")
    ]
    device: Annotated[str, Setting("A PyTorch device, such as cuda.", default=DEFAULT_DEVICE, check=str)]
    threads: Annotated[int | None, Setting("By default, as many as this process may use.")]


class DraftOptions(TypedDict, total=False):
    draft: Annotated[
        str,
        Setting(
            "How to guess ahead, for speed alone: auto, none, or a smaller model with the same tokenizer.",
            default=DEFAULT_DRAFT,
            check=str,
        ),
    ]
