"""Reading small settings files, and writing any file so that it is either whole or absent."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cutaway.errors import CutawayError
from cutaway.io.limits import MAX_HAND_WRITTEN, MAX_NESTING, MAX_SETTINGS

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# A TOML key of too many dotted parts, which takes tomllib quadratic time and memory.
_DEEP_KEY = rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""


def paths_of(given: Iterable[object]) -> list[Path]:
    """Paths, and lists of them, as one list."""
    paths = []
    for item in given:
        if isinstance(item, str | os.PathLike) and os.fspath(item):
            paths.append(Path(os.path.expanduser(item)))
        elif isinstance(item, Iterable) and not isinstance(item, str | bytes):
            paths += paths_of(item)
        else:
            raise CutawayError(f"Expected the path of a file or folder, but got {item!r:.60}.")
    return paths


def names_a_file(text: str) -> bool:
    """Whether what was given as a text was surely meant as a path."""
    return bool(os.path.splitext(text)[1]) and os.path.isfile(text)


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte-order mark announces."""
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)


def read_text(path: Path, limit: int = MAX_SETTINGS) -> str:
    """A settings file's text, with its line ends as \\n."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe or a device
            data = b"" if size > limit else file.read(size or limit + 1)
        if max(size, len(data)) > limit:
            raise CutawayError(
                f"{path} has {f'{size:,}' if size else 'too many'} bytes, but such a file can have at most "
                f"{limit:,}. Check that it is the right file."
            )
        return data.decode(marked_encoding(data) or "utf-8").replace("\r\n", "\n")
    except OSError as error:
        raise CutawayError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        raise CutawayError(
            f"{path} is not {error.encoding} text: byte {error.start:,} is invalid. Save it as UTF-8."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib  # slow to import

    text = read_text(path, MAX_HAND_WRITTEN)
    if re.search(_DEEP_KEY, text):
        raise too_deep(path)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise CutawayError(f"{path} is not valid TOML: {error}. Text values need quotes.") from None
    check_nesting(table, path)
    return table


def read_json(path: Path, kind: type = dict) -> Any:
    try:
        value = json.loads(read_text(path))
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise CutawayError(f"{path} is not valid JSON: {error}.") from None
    check_nesting(value, path)
    if not isinstance(value, kind):
        raise CutawayError(f"{path} should hold a JSON {'object' if kind is dict else 'array'}.")
    return value


def check_nesting(value: object, place: object) -> None:
    """What a parser could just read is still too deep for the code that goes on to print or compare it."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nests = [
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        ]
        if not nests:
            return
        level = [item for nest in nests for item in nest]
    raise too_deep(place)


def too_deep(place: object) -> CutawayError:
    return CutawayError(f"{place} is nested more than {MAX_NESTING} levels deep. Flatten it.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk, or any other failure to write, into an error that names the place."""
    try:
        yield
    except OSError as error:
        raise CutawayError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only once it is complete."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        with writing(path):
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def remove_drafts(path: Path) -> None:
    """What `replacing` left of a file in a process that was killed."""
    for draft in path.parent.glob(f".{path.name}.{'?' * 8}.part"):
        draft.unlink(missing_ok=True)
