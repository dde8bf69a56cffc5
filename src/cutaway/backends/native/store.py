"""Packed weights kept on disk and memory-mapped, so that a second start has nothing to convert.

Everything here is safe to delete, and whatever is damaged is made again. If the folder cannot be written,
each start packs in memory. An entry gives away a model's weights, so only its owner may read it.

The folder holds three kinds of file, each named by a digest:

- KEY.weights, an entry: the packed block, then its checksum.
- KEY.seal, which says that the entry's checksum was right when it had a certain size and timestamps.
- KEY.digest, the SHA-256 of a checkpoint's file that had a certain size and timestamps.

Reading a whole file is slow, so the last two spare each start from reading one that has not changed.
"""

import hashlib
import mmap
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cutaway.backends.native.packing import FORMAT_VERSION, Packing
from cutaway.checkpoints.tensors import Array, OpenFile
from cutaway.checkpoints.weights import StoredWeights
from cutaway.io.machine import memory

SMALLEST_STORED = 16 << 20  # bytes; anything less packs in a moment
LARGEST_TOTAL = 20 * 10**9  # bytes; beyond it, the entries that were used longest ago are removed
_SETTLED = 2.0  # seconds after which a further write to a file must change its timestamps
_ABANDONED = 3600  # seconds after which a draft is taken for that of a process that was killed
_CHECKSUM = 4  # bytes, at the end of an entry
_KEY = "[0-9a-f]" * 32  # the folder may hold other programs' files too
_OURS = re.compile(r"\.?[0-9a-f]{32}\.(weights|seal|digest)(\.\w+\.part)?")
_FOR_OTHERS = 0o077  # the permissions of the group and of everyone else


def cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("CUTAWAY_CACHE") or os.path.join(shared, "cutaway")))


def entry_for(packing: Packing, weights: Mapping[str, Array]) -> Path | None:
    """Where these weights are kept once they are packed; None if they are not."""
    if not isinstance(weights, StoredWeights):
        return None
    _make_private(cache_folder())
    if packing.size < SMALLEST_STORED:
        return None
    # A model that is too large to pack here can still run if it was packed before, in which case its digests
    # are noted. If they are not, hashing its files would only delay the refusal.
    contents = [_content_digest(file, may_hash=packing.size <= memory()[0]) for file in weights.files.opened]
    if None in contents:
        return None
    key = _digest(
        FORMAT_VERSION, contents, weights.origins(), packing.matrices, packing.parts, *packing.settings
    )
    return cache_folder() / f"{key}.weights"


def stored_block(packing: Packing, entry: Path) -> Array | None:
    """The block that an earlier start packed, if it is still there and sound."""
    with suppress(OSError), entry.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size == packing.size + _CHECKSUM and _is_trusted(status):
            whole = _with_huge_pages(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            block, checksum = whole[:-_CHECKSUM], whole[-_CHECKSUM:].tobytes()
            if _is_sealed(entry, status):
                return block
            if _checksum(entry, block) == checksum:
                _seal(entry, status)
                return block
    return None


def packed_block(packing: Packing, fill: Callable[[Array], None], entry: Path | None) -> Array:
    """A new block, in memory, which `fill` writes. It is also stored for later starts."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        block = _with_huge_pages(mmap.mmap(-1, max(packing.size, 1), **private))
    except OSError:
        raise MemoryError from None
    fill(block)
    if entry:
        with suppress(OSError):
            _store(entry, block)
    return block


def _store(entry: Path, block: Array) -> None:
    entry.parent.mkdir(0o700, parents=True, exist_ok=True)
    _make_room(entry.parent, len(block))
    if shutil.disk_usage(entry.parent).free < len(block):  # trying would fill the disk for other programs
        return
    with _writing_privately(entry) as file:
        file.writelines([block.data, _checksum(entry, block)])
    earlier = time.time() - 2 * _SETTLED  # so that any further write changes the timestamp
    os.utime(entry, (earlier, earlier))
    _seal(entry, entry.stat())


@contextmanager
def _writing_privately(path: Path) -> Iterator[BinaryIO]:
    """A file that has mode 600 from its first byte, and takes the place of `path` once it is complete."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _make_private(folder: Path) -> None:
    """Close to other users what release 1.0 left open: its files, and the folder if it holds nothing else."""
    with suppress(OSError):
        paths = list(folder.iterdir())
        ours = [path for path in paths if _OURS.fullmatch(path.name) and not path.is_symlink()]
        is_shared = len(ours) < len(paths) or folder.stat().st_mode & stat.S_ISVTX  # the bit that /tmp has
        for path in ours if is_shared else [folder, *ours]:
            with suppress(OSError):  # it has just been removed, or is another user's
                if (mode := path.stat().st_mode) & _FOR_OTHERS and os.name == "posix":
                    path.chmod(mode & ~_FOR_OTHERS)


def _is_trusted(status: os.stat_result) -> bool:
    """In a folder that others can write to, their files could stand in for a model's weights."""
    return not hasattr(os, "geteuid") or status.st_uid in (0, os.geteuid())


def _make_room(folder: Path, size: int) -> None:
    with suppress(OSError):  # another process may be doing the same
        for draft in folder.glob(f".{_KEY}.*.part"):
            if time.time() - draft.stat().st_mtime > _ABANDONED:
                draft.unlink()
        for entry in sorted(folder.glob(f"{_KEY}.weights"), key=_last_used, reverse=True):
            size += entry.stat().st_size
            if size > LARGEST_TOTAL:
                with suppress(PermissionError):  # Windows removes no entry that a process has mapped
                    entry.unlink()
                    entry.with_suffix(".seal").unlink(missing_ok=True)


def _last_used(entry: Path) -> float:
    seal = entry.with_suffix(".seal")
    return (seal if seal.exists() else entry).stat().st_mtime


def _checksum(entry: Path, block: Array) -> bytes:
    """It covers the name too, so that no entry can stand in for another."""
    return zlib.crc32(block.data, zlib.crc32(entry.name.encode())).to_bytes(_CHECKSUM, "little")


def _seal(entry: Path, status: os.stat_result) -> None:
    if time.time() - status.st_mtime > _SETTLED:
        _note(entry.with_suffix(".seal"), _identity(status))


def _is_sealed(entry: Path, status: os.stat_result) -> bool:
    """Whether the entry is unchanged since it was checked. If so, the seal's time records this use."""
    seal = entry.with_suffix(".seal")
    if sealed := _noted(seal) == _identity(status):
        with suppress(OSError):
            os.utime(seal)
    return sealed


def _content_digest(file: OpenFile, may_hash: bool) -> str | None:
    """The digest of the file that is open, even if another has since been saved under its name."""
    status = file.status()
    note = cache_folder() / f"{_identity(status)}.digest"
    if (known := _noted(note)) or not may_hash:
        return known
    settled, digest = time.time() - status.st_ctime > _SETTLED, file.digest()
    if settled:
        _note(note, digest)
    return digest


def _identity(status: os.stat_result) -> str:
    return _digest(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _note(path: Path, fact: str) -> None:
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with _writing_privately(path) as file:
            file.write(f"{fact} {_digest(path.name, fact)}".encode())


def _noted(path: Path) -> str | None:
    """None unless the note is intact. Two digests that were damaged alike would give two models one entry."""
    with suppress(OSError), path.open("rb") as file:
        fact, _, check = file.read(256).decode("latin-1").partition(" ")
        if check == _digest(path.name, fact) and _is_trusted(os.fstat(file.fileno())):
            return fact
    return None


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _with_huge_pages(mapped: mmap.mmap) -> Array:
    """Decoding sweeps every weight for each token, which small pages slow down."""
    with suppress(AttributeError, OSError):
        mapped.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapped, np.uint8)
