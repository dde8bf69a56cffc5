"""Reading small settings files, and writing any file so that it is either whole or absent."""

import glob
import json
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cutaway.errors import CutawayError
from cutaway.io.limits import MAX_HAND_WRITTEN, MAX_NESTING, MAX_SETTINGS
from cutaway.io.locks import try_lock

_ACCESS_LIST = "system.posix_acl_access"
_RANDOM_DIGITS = 8  # in a draft's name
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
    """Whether a text is the name of a file that exists and has an extension, so was meant as a path."""
    return bool(os.path.splitext(text)[1]) and os.path.isfile(text)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe or a device
            data = b"" if size > limit else file.read(size or limit + 1)
    except OSError as error:
        raise CutawayError(f"Cannot read {path}: {error.strerror or error}.") from None
    if max(size, len(data)) > limit:
        raise CutawayError(
            f"{path} has {f'{size:,}' if size else 'too many'} bytes, but such a file can have at most "
            f"{limit:,}. Check that it is the right file."
        )
    return data


def read_text(path: Path, limit: int = MAX_SETTINGS) -> str:
    """One of a checkpoint's text files, which are UTF-8 by their format, with its line ends as \\n."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise CutawayError(
            f"{path} is not UTF-8 text: byte {error.start:,} is invalid. Save it as UTF-8."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    """People write these by hand, so it may be in any encoding that an editor saves."""
    import tomllib  # slow to import

    from cutaway.io.encodings import Decoder

    decoder = Decoder(str(path), None, MAX_HAND_WRITTEN, advice="save it as UTF-8")
    try:
        text = "".join(decoder.decode(iter([read_bytes(path, MAX_HAND_WRITTEN)])))
        text.encode()  # fails if a byte was invalid
    except UnicodeError:
        raise CutawayError(f"{path} is not valid {decoder.encoding} text. Save it as UTF-8.") from None
    text = re.sub(r"\r\n?", "\n", text)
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
    return parse_json(read_bytes(path, MAX_SETTINGS), path, kind)


def parse_json(data: bytes, path: object, kind: type = dict) -> Any:
    """`path` is where the data came from, for errors."""
    try:
        value = json.loads(data)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise CutawayError(f"{path} is not valid JSON: {error}.") from None
    check_nesting(value, path)
    if not isinstance(value, kind):
        raise CutawayError(f"{path} should hold a JSON {'object' if kind is dict else 'array'}.")
    return value


def check_nesting(value: object, place: object) -> None:
    """Refuses deep nesting, which a parser may manage but which would overflow the stack in later code."""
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
def cleaning_up(clean: Callable[[], None]) -> Iterator[None]:
    """As `finally`, except that it calls `clean` again after Ctrl-C or SIGTERM, which may have cut it short.

    Those can strike between any two steps. So enter this before making anything, and let `clean` go by what
    is on the disk, not by how far the work got.
    """
    try:
        try:
            yield
        finally:
            clean()
    except (KeyboardInterrupt, SystemExit):
        clean()
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields the path of a draft to write, which takes the place of `path` only once it is complete.

    The draft lies in a hidden folder that only its owner can open, along with any temporary file that its
    writer makes. A lock in that folder tells other processes that it is still in use. A file that is replaced
    passes on its permissions. A symlink is itself replaced, since a model's files may be links into a cache
    that other models share. For a file that the user names, see `saving.open_output`.
    """
    remove_drafts(path)
    folder = hidden_beside(path, f"{os.urandom(_RANDOM_DIGITS // 2).hex()}.part")
    with cleaning_up(lambda: _remove_flat_folder(folder)), writing(path):
        folder.mkdir(mode=0o700)
        with (folder / "lock").open("xb", buffering=0) as lock:
            with suppress(OSError):
                try_lock(lock)
            lock.truncate(1)  # marks that the lock has been taken
            draft = folder / "draft"
            if replaces := path.is_file():
                draft.touch(mode=0o600)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if replaces:
                with suppress(FileNotFoundError):
                    copy_permissions(path, draft)
            draft.replace(path)


def _remove_flat_folder(folder: Path) -> None:
    """If `shutil.rmtree` is interrupted, it may close a file twice, and raise that error in its place."""
    with suppress(OSError):
        for name in os.listdir(folder):
            (folder / name).unlink()
        folder.rmdir()


def hidden_beside(path: Path, ending: str) -> Path:
    """A hidden name in the same folder. A long name is shortened, so that the file system still takes it."""
    name = path.name
    if len(spelt := os.fsencode(name)) > 200:
        import zlib

        name = f"{name[:40]}-{zlib.crc32(spelt):08x}"
    return path.with_name(f".{name}.{ending}")


def copy_permissions(old: Path, new: Path) -> None:
    """Gives `new` the owner, group, mode and access list of `old`, as far as this process may."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away
            os.chown(new, status.st_uid, -1)
        try:
            os.chown(new, -1, status.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # those rights were meant for another group
    if hasattr(os, "getxattr"):
        with suppress(OSError):  # most files have no access list
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    with suppress(PermissionError):  # some file systems have no modes
        new.chmod(mode)


def remove_drafts(path: Path) -> None:
    """Removes what `replacing` left of this file in processes that were killed."""
    start = glob.escape(hidden_beside(path, "").name)
    with suppress(OSError):
        for draft in path.parent.glob(f"{start}{'[0-9a-f]' * _RANDOM_DIGITS}.part"):
            _remove_if_abandoned(draft)


def _remove_if_abandoned(draft: Path) -> None:
    """Removes a draft's folder, unless the process that writes there is still alive."""
    with suppress(OSError):
        if draft.is_symlink() or not draft.is_dir():  # release 1.0 left plain files
            draft.unlink()
            return
        with (draft / "lock").open("r+b") as lock:
            abandoned = os.fstat(lock.fileno()).st_size and try_lock(lock)
        if abandoned:
            shutil.rmtree(draft)
