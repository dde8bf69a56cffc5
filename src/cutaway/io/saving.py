"""Saving a result in the format that its file's name asks for."""

import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cutaway.errors import CutawayError
from cutaway.io.files import paths_of, replacing, writing

File = str | os.PathLike[str]
Forms = Mapping[str, Callable[[], str | bytes]]  # for each suffix, what gives the file's contents


def destination(path: File, suffixes: Collection[str] | None = None) -> Path:
    """Checks that a file can be written there. Call it before the work, so that a mistake costs no time."""
    file = paths_of([path])[0]
    if os.path.isdir(file):
        raise CutawayError(f"{file} is a folder. Name a file to write.")
    if suffixes is not None and file.suffix.lower() not in suffixes:
        *others, last = suffixes
        endings = f"{', '.join(others)} or {last}" if others else last
        raise CutawayError(f"This cannot be saved as {file}. End its name in {endings}.")
    folder = link_target(file).parent
    if not is_stream(file) and not os.path.isdir(folder):
        raise CutawayError(f"Cannot write {file}: there is no folder {folder}. Make it first.")
    return file


def link_target(file: Path) -> Path:
    """The file that a symlink leads to, which need not exist yet. Any other path is returned as it is."""
    if not os.path.islink(file):
        return file
    if os.path.islink(target := os.path.realpath(file)):
        raise CutawayError(f"Cannot write {file}: it is one of a loop of symlinks. Name another file.")
    return Path(target)


def is_stream(file: Path) -> bool:
    """Whether it must be written to and not replaced: a FIFO, a device, or this process's own output."""
    with suppress(OSError, ValueError):
        status = file.stat()
        return not stat.S_ISREG(status.st_mode) or any(os.path.samestat(status, os.fstat(n)) for n in (1, 2))
    return False


@contextmanager
def open_output(file: Path) -> Iterator[BinaryIO]:
    """Opens a file that the user named. Unless it is a stream, it appears only once it is complete."""
    if is_stream(file):
        with writing(file), file.open("ab") as stream:
            yield stream
    else:
        with replacing(link_target(file)) as draft, draft.open("wb") as opened:
            yield opened


def save_as(path: File, forms: Forms) -> None:
    file = destination(path, forms)
    write(file, forms[file.suffix.lower()]())


def write(file: Path, contents: str | bytes) -> None:
    data = contents if isinstance(contents, bytes) else f"{contents}\n".encode(errors="backslashreplace")
    with open_output(file) as opened:
        opened.write(data)


def web_page(body: str) -> str:
    return f'<!doctype html><meta charset="utf-8"><body style="font-family:sans-serif">{body}'
