"""The options that say how a model is run, which `load`, `create`, `cost` and most commands take."""

from typing import Annotated, Literal, TypedDict

from cutaway.io.settings import Setting

DEFAULT_PRECISION, DEFAULT_DEVICE = "exact", "cpu"


class Options(TypedDict, total=False):
    precision: Annotated[
        Literal["exact", "int8"],
        Setting("exact keeps the stored weights. int8 is smaller and faster.", default=DEFAULT_PRECISION),
    ]
    backend: Annotated[
        Literal["native", "torch"] | None, Setting("By default the native engine, unless a device is named.")
    ]
    device: Annotated[str, Setting("A PyTorch device, such as cuda.", default=DEFAULT_DEVICE, check=str)]
    threads: Annotated[int | None, Setting("By default, as many as this process may use.")]
