"""The sampling flags, which `generate` and `chat` share."""

import re
from collections.abc import Collection

from cutaway.cli.options import Decorator, flags
from cutaway.io.settings import settings_of
from cutaway.tasks.generation.options import Options


def _unescaped(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], "\\"), text)


def sampling_options(without: Collection[str] = ()) -> Decorator:
    stop = f"{settings_of(Options)['stop'].help} In it, \\n is a line end. May be repeated."
    return flags(
        Options, without, pass_defaults=False, stop={"multiple": True, "type": _unescaped, "help": stop}
    )
