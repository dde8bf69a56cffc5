"""Saving a result in the format that its file's name asks for."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from cutaway.errors import CutawayError
from cutaway.io.files import paths_of, replacing

File = str | os.PathLike[str]
Forms = Mapping[str, Callable[[], str | bytes]]  # for each suffix, what gives the file's contents


def destination(path: File, suffixes: Collection[str] | None = None) -> Path:
    """Where to write. It is cheap, so that a mistake can be reported before the work is done."""
    file = paths_of([path])[0]
    if os.path.isdir(file):
        raise CutawayError(f"{file} is a folder. Name a file to write.")
    if suffixes is not None and file.suffix.lower() not in suffixes:
        *others, last = suffixes
        endings = f"{', '.join(others)} or {last}" if others else last
        raise CutawayError(f"This cannot be saved as {file}. End its name in {endings}.")
    if not os.path.isdir(file.parent):
        raise CutawayError(f"Cannot write {file}: there is no folder {file.parent}. Make it first.")
    return file


def save_as(path: File, forms: Forms) -> None:
    file = destination(path, forms)
    write(file, forms[file.suffix.lower()]())


def write(file: Path, contents: str | bytes) -> None:
    data = contents if isinstance(contents, bytes) else f"{contents}\n".encode(errors="backslashreplace")
    with replacing(file) as draft:
        draft.write_bytes(data)


def web_page(body: str) -> str:
    return f'<!doctype html><meta charset="utf-8"><body style="font-family:sans-serif">{body}'
