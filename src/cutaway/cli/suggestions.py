"""What Tab completion suggests for models, paths and choices."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

import cutaway
from cutaway.errors import CutawayError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]


def choices(metavar: str) -> Completer:
    """Suggests the lower-case words of a metavar such as char|bpe|MODEL."""
    return lambda context, parameter, start: _offered(filter(str.islower, metavar.split("|")), start)


def models(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
    """Suggests presets, or files if no preset begins with what was typed."""
    from click.shell_completion import CompletionItem

    from cutaway.architecture.presets import PRESETS

    return _offered(PRESETS, start) or [CompletionItem(start, type="file")]


def paths(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
    """Suggests the paths of a model's boxes, up to the next dot. It never downloads a model to do so."""
    from cutaway.architecture.presets import PRESETS

    # While a flag lacks its value, click leaves the arguments unparsed.
    names = [context.params.get("model"), context.params.get("new"), *context.args]
    for name in filter(None, names):
        if (base := name.partition(":")[0]) in PRESETS or os.path.exists(base):
            try:
                every = cutaway.describe(name).paths
            except CutawayError:
                continue
            return _offered((path for path in every if path.count(".") == start.count(".")), start)
    return []


def _offered(words: Iterable[str], start: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(word) for word in words if word.startswith(start)]
