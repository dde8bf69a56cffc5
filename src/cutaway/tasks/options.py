"""The option that `embed` and `classify` share with their commands and with the server."""

from typing import Literal

from cutaway.io.settings import Setting

TooLong = Literal["chunk", "truncate", "error"]

TOO_LONG = Setting(
    "What to do with a text that is longer than the model takes.", "chunk", name="too_long", kind=TooLong
)
